"""Makes a dataset from a table with a row for each step, such as `eval --trace` writes."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Shaped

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
    """Reads a CSV or Parquet file as a dataset. If `spaces` is `None`, the spaces are inferred from the table."""
    file = TableFile(path, expected_names(config.columns))
    roles = find_roles(file, config.columns, feature_names)
    table = _Table(file, roles)
    followed = table.followed()
    terminated = table.terminations(config.data_ends)
    table.warn_of_broken_episodes(followed)

    if spaces is None:
        spaces = table.infer_spaces(config.data_actions)
    action_size = math.prod(spaces.action.shape)
    if len(roles.action) != action_size:
        raise InputError(
            f"{path} has {len(roles.action)} columns for the action, but the action has {action_size} numbers."
        )
    table.note_unused_columns()

    observation = table.take_observation(spaces)
    action = table.take_action(spaces.action, has_env=config.has_env)
    return Dataset(
        name=path.name,
        spaces=spaces,
        observation=observation,
        action=action,
        reward=table[roles.reward],
        terminated=terminated,
        first=table.first,
        acted=np.ones_like(table.first),
        whole=followed | terminated,
        notes=tuple(table.notes),
        warnings=tuple(table.warnings),
    )


class _Table:
    """A table's numbers, with the rows sorted by episode and step. It collects what the user should be told."""

    def __init__(self, file: TableFile, roles: Roles) -> None:
        self.file = file
        self.roles = roles
        self.notes: list[str] = []
        self.warnings: list[str] = []
        cells = read_cells(file, roles.labels, numbers=list(dict.fromkeys(roles.numbers)), step=roles.step)
        self.numbers = cells.numbers
        # The last key is the one that sorts first.
        sort_keys = [cells.episode] if roles.step is None else [self.numbers[roles.step], cells.episode]
        self.order = np.lexsort(sort_keys)
        self.episode = cells.episode[self.order]
        self.first = np.diff(self.episode, prepend=-1) != 0
        self.last = np.roll(self.first, -1)

    def __getitem__(self, column: int) -> Float[np.ndarray, " rows"]:
        return self.numbers[column][self.order]

    def followed(self) -> Flags:
        """Whether each row is followed by the next step. Steps are taken to be as far apart as most of them are."""
        continues = ~self.last
        step = self.roles.step
        if step is None or not continues.any():
            return continues
        strides = np.diff(self[step], append=0)
        self._refuse_any(np.roll(continues & (strides == 0), 1), step, "comes twice in this episode")
        return continues & (strides < 1.5 * np.median(strides[continues]))

    def terminations(self, ends: str) -> Flags:
        """Whether the task ended at each row. If no column says, `ends` does, which is the setting `data_ends`."""
        terminated = self._end_flags(self.roles.terminated)
        truncated = self._end_flags(self.roles.truncated)
        if terminated is not None:
            return terminated
        if truncated is not None:
            self.notes.append("Episodes that are not truncated are taken to terminate.")
            return self.last & ~truncated
        if ends == "terminated":
            return self.last.copy()
        if ends != "auto":
            return np.zeros_like(self.last)
        lengths = np.bincount(self.episode)
        early = lengths < lengths.max()
        self.warnings.append(
            f"{self.file.path.name} does not say how episodes ended. The {(~early).sum():,} of {lengths.max():,} "
            f"steps are taken to be cut off, and the {early.sum():,} shorter ones to terminate. If that is wrong, add "
            "a terminated column or set --data-ends."
        )
        return self.last & early[self.episode]

    def warn_of_broken_episodes(self, followed: Flags) -> None:
        name = self.file.path.name
        gaps = int((~followed & ~self.last).sum())
        if gaps:
            self.warnings.append(f"{gaps:,} rows of {name} lack the step after them, and are not learned from.")
        if self.roles.step is None and (np.diff(self.order) < 0).any():
            self.warnings.append(
                f"Episodes of {name} come back after others, and are joined. Give separate ones their own names."
            )

    def note_unused_columns(self) -> None:
        used = {*self.roles.labels, *self.roles.numbers}
        unused = [name for column, name in enumerate(self.file.names) if name.strip() and column not in used]
        if unused:
            self.notes.append(f"Columns that are not used: {', '.join(unused):.400}.")

    def infer_spaces(self, action_kind: str) -> Spaces:
        """The spaces that the table suggests. `action_kind` is the setting `data_actions`."""
        features = self.roles.features
        observation = Box((len(features),), "float32", low=(-math.inf,), high=(math.inf,))
        return Spaces(
            observation=(observation,),
            paths=((),),
            action=self._infer_action_space(action_kind),
            feature_names=tuple(folded(self.file.names[column]) for column in features),
        )

    def take_observation(self, spaces: Spaces) -> tuple[np.ndarray, ...]:
        arrays = []
        start = 0
        for space in spaces.observation:
            end = start + math.prod(space.shape)
            flat = self._take(space, self.roles.features[start:end], bounded=False)
            arrays.append(flat.reshape(-1, *space.shape))
            start = end
        return tuple(arrays)

    def take_action(self, space: Space, *, has_env: bool) -> Shaped[np.ndarray, "rows size"]:
        """The actions, as an agent gives them."""
        # With no environment, a range of actions is only what an earlier dataset happened to reach.
        action: Any = self._take(space, self.roles.action, bounded=has_env)
        if isinstance(space, Choices):
            return action - np.array(space.starts, np.int32)
        action = np.asarray(space.to_agent(action), np.float32)
        if not has_env:
            beyond = int((np.abs(action) > 1.001).any(axis=1).sum())
            if beyond:
                self.notes.append(f"{beyond:,} actions lie beyond the range that the policy can take.")
        return action

    def _end_flags(self, column: int | None) -> Flags | None:
        if column is None:
            return None
        values = self[column]
        self._refuse_any(~np.isin(values, (0, 1)), column, "is not 0, 1, true or false")
        flags = values == 1
        self._refuse_any(flags & ~self.last, column, "ends an episode that has more rows")
        return flags

    def _infer_action_space(self, kind: str) -> Space:
        values = np.stack([self[column] for column in self.roles.action], axis=1)
        size = values.shape[1]
        low = values.min(axis=0).astype(float)
        high = values.max(axis=0).astype(float)
        looks_discrete = (values == values.round()).all() and (high - low < _MOST_CHOICES).all()
        if kind == "continuous" or (kind == "auto" and not looks_discrete):
            return Box((size,), "float32", _as_bound(low), _as_bound(high))
        if (high - low).max() >= 10_000 or np.abs(values).max() > 2**24:
            raise InputError(f"data_actions is discrete, but the actions run from {low.min():g} to {high.max():g}.")
        shape = (size,) if size > 1 else ()
        return Choices(shape, "int64", sizes=tuple(map(int, high - low + 1)), starts=tuple(map(int, low)))

    def _take(self, space: Space, columns: Sequence[int], *, bounded: bool) -> Shaped[np.ndarray, "rows columns"]:
        """Moves columns out of the table, into one array of the space's type, so that they are not held twice.

        The bounds of a Box of floats are enforced only if it is `bounded`.
        """
        result = np.empty((len(self.order), len(columns)), space.stored_dtype)
        for index, column in enumerate(columns):
            values = self[column]
            if isinstance(space, Choices):
                low = space.starts[index]
                high = low + space.sizes[index] - 1
                wrong = (values != values.round()) | (values < low) | (values > high)
                self._refuse_any(wrong, column, f"is outside the space, which has the whole numbers {low} to {high}")
            elif bounded or result.dtype.kind != "f":
                # A Box has one bound for all its elements, or one for each.
                low = space.low[index % len(space.low)]
                high = space.high[index % len(space.high)]
                # A bound may have been rounded when it was written.
                wrong = (values < low - 1e-5 * abs(low)) | (values > high + 1e-5 * abs(high))
                self._refuse_any(wrong, column, f"is outside the space, which runs from {low:g} to {high:g}")
            result[:, index] = values
            if column != self.roles.step:
                del self.numbers[column]
        return result

    def _refuse_any(self, wrong: Flags, column: int, problem: str) -> None:
        if wrong.any():
            row = int(self.order[wrong].min())
            self.file.refuse(row, column, f"{self.numbers[column][row]:g} {problem}.")


def _as_bound(values: Float[np.ndarray, " size"]) -> tuple[float, ...]:
    """A bound for each element, or just one if they are all equal."""
    if (values == values[0]).all():
        values = values[:1]
    return tuple(values.tolist())
