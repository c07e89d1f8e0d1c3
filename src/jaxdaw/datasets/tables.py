"""A table with a row for each step, as `eval --trace` writes it, made into a dataset."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from jaxdaw.core.spaces import Box, Choices, Space, Spaces
from jaxdaw.datasets.cells import read_cells
from jaxdaw.datasets.dataset import Dataset
from jaxdaw.datasets.roles import Roles, expected_names, find_roles
from jaxdaw.datasets.table_file import TableFile, folded
from jaxdaw.errors import InputError
from jaxdaw.settings.config import Config

# Whole numbers that span more are taken to be amounts.
_MOST_CHOICES = 32
Flags = Bool[np.ndarray, " rows"]


def read_table(path: Path, config: Config, spaces: Spaces | None, feature_names: Sequence[str] | None) -> Dataset:
    """Without `spaces`, they are taken from the table."""
    file = TableFile(path, expected_names(config.columns))
    table = _Table(file, roles := find_roles(file, config.columns, feature_names))
    first, followed = table.first(), table.followed()
    terminated, notes, warnings = table.terminations(np.roll(first, -1), config.data_ends)
    if gaps := int((~followed & ~np.roll(first, -1)).sum()):
        warnings.append(f"{gaps:,} rows of {path.name} lack the step after them, and are not learned from.")
    if roles.step is None and (np.diff(table.order) < 0).any():
        warnings.append(
            f"Episodes of {path.name} come back after others, and are joined. Give separate ones their own names."
        )
    if spaces is None:
        observation, names = (
            Box((len(roles.features),), "float32", (-math.inf,), (math.inf,)),
            table.names(roles.features),
        )
        action = table.action_space(config.data_actions)
        spaces = Spaces((observation,), ((),), action, feature_names=names)
    elif len(roles.action) != (size := math.prod(spaces.action.shape)):
        raise InputError(f"{path} has {len(roles.action)} columns for the action, but the action has {size} numbers.")
    if unused := [x for i, x in enumerate(file.names) if x.strip() and i not in (*roles.labels, *roles.numbers)]:
        notes.append(f"Columns that are not used: {', '.join(unused):.400}.")

    ends = np.cumsum([0, *(math.prod(space.shape) for space in spaces.observation)])
    observation = tuple(
        table.within(space, roles.features[start:end], bounded=False).reshape(-1, *space.shape)
        for space, start, end in zip(spaces.observation, ends, ends[1:], strict=False)
    )
    # With no environment, a range of actions is only what an earlier log happened to reach.
    action: Any = table.within(spaces.action, roles.action, bounded=config.has_env)
    if isinstance(spaces.action, Choices):
        action = action - np.array(spaces.action.starts, np.int32)
    else:
        action = np.asarray(spaces.action.to_agent(action), np.float32)
        if not config.has_env and (beyond := int((np.abs(action) > 1.001).any(axis=1).sum())):
            notes.append(f"{beyond:,} actions lie beyond the range that the policy can take.")
    flags = terminated, first, np.ones_like(first), followed | terminated
    return Dataset(path.name, spaces, observation, action, table[roles.reward], *flags, tuple(notes), tuple(warnings))


class _Table:
    """Its rows are sorted by episode and step."""

    def __init__(self, file: TableFile, roles: Roles) -> None:
        self.file, self.roles = file, roles
        episode, self.numbers = read_cells(file, roles.labels, list(dict.fromkeys(roles.numbers)), roles.step)
        self.order = np.lexsort((episode,) if roles.step is None else (self.numbers[roles.step], episode))
        self.episode = episode[self.order]

    def __getitem__(self, column: int) -> Float[np.ndarray, " rows"]:
        return self.numbers[column][self.order]

    def names(self, columns: Sequence[int]) -> tuple[str, ...]:
        return tuple(folded(self.file.names[column]) for column in columns)

    def refuse_any(self, wrong: Flags, column: int, problem: str) -> None:
        if wrong.any():
            row = int(self.order[wrong].min())
            self.file.refuse(row, column, f"{self.numbers[column][row]:g} {problem}.")

    def first(self) -> Flags:
        return np.diff(self.episode, prepend=-1) != 0

    def followed(self) -> Flags:
        """Whether the next row is the next step. Steps are as far apart as most of them are."""
        same = np.append(np.diff(self.episode) == 0, False)
        if self.roles.step is None or not same.any():
            return same
        strides = np.diff(self[self.roles.step], append=0)
        self.refuse_any(np.roll(same & (strides == 0), 1), self.roles.step, "comes twice in this episode")
        return same & (strides < 1.5 * np.median(strides[same]))

    def terminations(self, last: Flags, ends: str) -> tuple[Flags, list[str], list[str]]:
        """Where the task ended, and what to say of that: notes, and warnings."""
        flags = {}
        for role in ("terminated", "truncated"):
            if (column := getattr(self.roles, role)) is not None:
                self.refuse_any(~np.isin(values := self[column], (0, 1)), column, "is not 0, 1, true or false")
                self.refuse_any((values == 1) & ~last, column, "ends an episode that has more rows")
                flags[role] = values == 1
        if "terminated" in flags:
            return flags["terminated"], [], []
        if flags:
            return last & ~flags["truncated"], ["Episodes that are not truncated are taken to terminate."], []
        if ends != "auto":
            return last & (ends == "terminated"), [], []
        lengths = np.bincount(self.episode)
        early = lengths < lengths.max()
        doubt = (
            f"{self.file.path.name} does not say how episodes ended. The {(~early).sum():,} of {lengths.max():,} "
            f"steps are taken to be cut off, and the {early.sum():,} shorter ones to terminate. If that is wrong, add "
            "a terminated column or set --data-ends."
        )
        return last & early[self.episode], [], [doubt]

    def action_space(self, kind: str) -> Space:
        values = np.stack([self[column] for column in self.roles.action], axis=1)
        low, high, size = values.min(axis=0).astype(float), values.max(axis=0).astype(float), values.shape[1]
        few = (values == values.round()).all() and (high - low < _MOST_CHOICES).all()
        if kind == "continuous" or (kind == "auto" and not few):
            least, most = (tuple((x[:1] if (x == x[0]).all() else x).tolist()) for x in (low, high))
            return Box((size,), "float32", least, most)
        if (high - low).max() >= 10_000 or np.abs(values).max() > 2**24:
            raise InputError(f"data_actions is discrete, but the actions run from {low.min():g} to {high.max():g}.")
        sizes, starts = (tuple(map(int, each)) for each in (high - low + 1, low))
        return Choices((size,) * (size > 1), "int64", sizes, starts)

    def within(self, space: Space, columns: Sequence[int], *, bounded: bool) -> np.ndarray:
        """Those columns side by side, in the space's type. A Box's bounds count only if it is `bounded`."""
        result = np.empty((len(self.order), len(columns)), space.stored_dtype)
        for index, column in enumerate(columns):
            values = self[column]
            if isinstance(space, Choices):
                low, high = space.starts[index], space.starts[index] + space.sizes[index] - 1
                wrong = (values != values.round()) | (values < low) | (values > high)
                self.refuse_any(wrong, column, f"is outside the space, which has the whole numbers {low} to {high}")
            elif bounded or result.dtype.kind != "f":
                low, high = (bound[index % len(bound)] for bound in (space.low, space.high))
                # A bound may have been rounded when it was written.
                wrong = (values < low - 1e-5 * abs(low)) | (values > high + 1e-5 * abs(high))
                self.refuse_any(wrong, column, f"is outside the space, which runs from {low:g} to {high:g}")
            result[:, index] = values
            if column != self.roles.step:
                del self.numbers[column]
        return result
