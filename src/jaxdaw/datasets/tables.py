"""Makes a dataset from a table with a row for each step, such as `eval --trace` writes."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Shaped

from jaxdaw.core.resolution import TOO_FINE, is_too_fine
from jaxdaw.core.spaces import Box, Choices, Space, Spaces
from jaxdaw.datasets.action_space import infer_action_space
from jaxdaw.datasets.cells import Cells, read_cells
from jaxdaw.datasets.dataset import Dataset
from jaxdaw.datasets.episodes import arrange, by_first_date, readings_among_groups
from jaxdaw.datasets.outcomes import without_outcomes
from jaxdaw.datasets.roles import Roles, action_names, expected_names, feature_names, find_roles
from jaxdaw.datasets.successors import with_last_steps
from jaxdaw.datasets.table_file import TableFile
from jaxdaw.errors import InputError
from jaxdaw.settings.config import Config

# A day has 23 or 25 hours when the clocks change.
_LENGTH_SLACK = 1 / 23
Flags = Bool[np.ndarray, " rows"]


def read_table(path: Path, config: Config, spaces: Spaces | None, *, earlier: bool) -> Dataset:
    """Reads a CSV or Parquet file as a dataset. If `spaces` is `None`, the spaces are inferred from the table.

    `earlier` reads it as it was read for a stored run whose spaces have rules 1 or 2.
    """
    file = TableFile(path, expected_names(config.columns))
    table = _Table(file, config, spaces, earlier=earlier)
    roles = table.roles
    followed = table.followed()
    terminated = table.terminations("shorter" if earlier and config.data_ends == "auto" else config.data_ends)

    if spaces is None:
        spaces = table.infer_spaces(config.data_actions)
    action_size = math.prod(spaces.action.shape)
    if len(roles.action) != action_size:
        raise InputError(
            f"{path} has {len(roles.action)} columns for the action, but the action has {action_size} numbers."
        )
    table.note_unused_columns()

    if not earlier:
        if not (followed | table.last).all():
            table.notes.append("Steps differ in length. Each row is one step, and is discounted once.")
        table.require_features_told_apart()
    observation = table.take_observation(spaces)
    action = table.take_action(spaces.action, has_env=config.has_env)
    dataset = Dataset(
        name=path.name,
        spaces=spaces,
        observation=observation,
        action=action,
        reward=table[roles.reward],
        terminated=terminated,
        first=table.first,
        acted=np.ones_like(table.first),
        whole=followed | terminated if earlier else np.ones_like(table.first),
        notes=tuple(table.notes),
    )
    return dataset if earlier else with_last_steps(dataset)


def _read(file: TableFile, config: Config, spaces: Spaces | None, *, earlier: bool) -> tuple[Roles, Cells]:
    """The roles and the cells. The header suggests the roles, and the cells may correct them."""

    def read(readings: Sequence[int]) -> tuple[Roles, Cells]:
        roles = find_roles(file, config, spaces, earlier=earlier, readings=readings)
        exact = () if earlier else set(roles.features)
        return roles, read_cells(file, roles.labels, roles.numbers, step=roles.clock, exact=exact)

    roles, cells = read(readings=())
    if not earlier and (readings := readings_among_groups(file, roles, cells)):
        roles, cells = read(readings)
    if spaces is None and not config.columns.features:
        roles = without_outcomes(file, roles, cells)
    return roles, cells


class _Table:
    """A table's numbers, with the rows sorted by episode and step. It collects what the user should be told."""

    def __init__(self, file: TableFile, config: Config, spaces: Spaces | None, *, earlier: bool) -> None:
        self.file = file
        self.earlier = earlier
        self.notes: list[str] = []
        self.roles, cells = _read(file, config, spaces, earlier=earlier)
        self.numbers = cells.numbers
        arrangement = arrange(file, self.roles, cells, may_lack_time=earlier or not config.columns.step)
        self.order, self.first, self.times = arrangement if earlier else by_first_date(arrangement)
        self.last = np.roll(self.first, -1)

    def __getitem__(self, column: int) -> Float[np.ndarray, " rows"]:
        return self.numbers[column][self.order]

    def followed(self) -> Flags:
        """Whether the next row of the episode comes as soon as most do."""
        continues = ~self.last
        clock = self.roles.clock
        if self.times is None or clock is None or not continues.any():
            return continues
        strides = np.diff(self.times, append=0)
        usual = np.median(strides[continues])
        if self.roles.step is None:
            self.notes.append(f"The rows are ordered by {self.file.names[clock].strip()}.")
            if usual == 0:
                return continues
        if self.roles.step is not None or self.roles.episode is None:
            self._refuse_any(np.roll(continues & (strides == 0), 1), clock, "comes twice in this episode")
        return continues & (strides < 1.5 * usual)

    def terminations(self, ends: str) -> Flags:
        """Whether the task ended at each row. If no column says, `ends` does, which is the setting `data_ends`."""
        terminated = self._end_flags(self.roles.terminated)
        truncated = self._end_flags(self.roles.truncated)
        if terminated is not None:
            return terminated
        if truncated is not None:
            terminated = self.last & ~truncated
            # If no other episode terminates, the last one has no flag because the log stops.
            if not self.earlier and not terminated[:-1].any() and truncated.any():
                terminated[-1] = False
            if terminated.any():
                self.notes.append("Episodes that are not truncated are taken to terminate.")
            return terminated
        if ends == "terminated":
            return self.last.copy()
        terminated = np.zeros_like(self.last)
        lengths = np.diff(np.flatnonzero(self.first), append=len(self.first))
        if ends == "shorter":
            terminated[self.last] = lengths < lengths.max()
        elif ends == "auto":
            self._require_one_length(lengths)
            self.notes.append("No column says how episodes ended. All are about one length, so they count as cut.")
        return terminated

    def _require_one_length(self, lengths: Shaped[np.ndarray, " episodes"]) -> None:
        usual = np.median(lengths)
        differs = np.abs(lengths - usual) > _LENGTH_SLACK * usual
        if len(lengths) > 4:
            # A log may start and stop in the middle of an episode.
            differs[[0, -1]] &= lengths[[0, -1]] > usual
        if differs.any():
            raise InputError(
                f"{self.file.path} does not say how its episodes ended, and they have from {lengths.min():,} to "
                f"{lengths.max():,} steps. Name a column with --columns.terminated, or set --data-ends: truncated if "
                "all were cut off, terminated if all ended for good, or shorter if only the longest were cut off."
            )

    def note_unused_columns(self) -> None:
        used = {*self.roles.labels, *self.roles.numbers}
        unused = [name for column, name in enumerate(self.file.names) if name.strip() and column not in used]
        if unused:
            self.notes.append(f"Columns that are not used: {', '.join(unused):.400}.")

    def infer_spaces(self, action_kind: str) -> Spaces:
        """The spaces that the table suggests. `action_kind` is the setting `data_actions`."""
        features = self.roles.features
        action = self.roles.action
        names = [self.file.names[column].strip() for column in action]
        observation = Box((len(features),), "float32", low=(-math.inf,), high=(math.inf,))
        return Spaces(
            observation=(observation,),
            paths=((),),
            action=infer_action_space([self.numbers[column] for column in action], names, action_kind),
            feature_names=feature_names(self.file, self.roles),
            action_names=action_names(self.file, self.roles),
        )

    def require_features_told_apart(self) -> None:
        for column in self.roles.features:
            if is_too_fine(self[column]):
                raise InputError(
                    f"The column {self.file.names[column]!r} of {self.file.path.name} {TOO_FINE}. Subtract a value "
                    "near it in the log, or leave it out of --columns.features."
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
        remedy = ". If the rows are not in order, name the column that orders them with --columns.step"
        self._refuse_any(flags & ~self.last, column, "ends an episode that has more rows" + remedy)
        return flags

    def _take(self, space: Space, columns: Sequence[int], *, bounded: bool) -> Shaped[np.ndarray, "rows columns"]:
        """Moves columns out of the table, into one array of the space's type, so that they are not held twice.

        The bounds of a Box of floats are enforced only if it is `bounded`.
        """
        result = np.empty((len(self.order), len(columns)), space.stored_dtype)
        for index, column in enumerate(columns):
            values = self[column]
            if isinstance(space, Choices) and space.levels:
                levels = np.array(space.levels[index], np.float32)
                listed = ", ".join(f"{level:g}" for level in levels)
                self._refuse_any(~np.isin(values, levels), column, f"is none of the choices, which are {listed:.200}")
                values = np.searchsorted(levels, values)
            elif isinstance(space, Choices):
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
            del self.numbers[column]
        return result

    def _refuse_any(self, wrong: Flags, column: int, problem: str) -> None:
        if wrong.any():
            row = int(self.order[wrong].min())
            self.file.refuse(row, column, f"{self.numbers[column][row]:g} {problem}.")
