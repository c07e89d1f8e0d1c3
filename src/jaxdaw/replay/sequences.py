"""Replay of runs of consecutive steps: whole episodes, or windows that may overlap. None crosses an episode's end.

Each copy of the environment writes to a ring of its own, a lane. A row is an observation with the action and reward
that led to it, so an episode of n steps takes n + 1 rows. A run becomes drawable when it is complete: its first row
gets a priority in a sum tree, and loses it just before the writer comes round to anything that the run needs.
Of a stack of images, a row keeps only the newest.
"""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxdaw.core.steps import RecurrentInput, Transition, repeated
from jaxdaw.replay.frames import frame_of, stacked
from jaxdaw.replay.sum_tree import SumTree, safe_priorities
from jaxdaw.replay.table import Table

PerCopy = Int[Array, " envs"]


@dataclass(frozen=True)
class Windows:
    """How episodes are cut into the runs that can be drawn."""

    steps: int | None
    """The steps of a full window, or `None` for whole episodes."""
    stride: int = 1
    """The steps from one window's start to the next one's."""
    burn_in: int = 0
    """The rows before a window that are read with it."""


class Row(NamedTuple):
    inputs: RecurrentInput
    terminated: Bool[Array, "*batch"]
    net_reward: Float[Array, "*batch"] | None = None
    """Under limits, what is learned from. The reward in `inputs` is the environment's own, as it is in play."""


class _Stored(NamedTuple):
    row: Row
    newest: Int[Array, "*batch"] | None
    """The place of the row's own image in its stack."""


class Batch(NamedTuple):
    """Rows by time and batch. The step from row t to row t + 1 is to be learned where `real` is true."""

    rows: Row
    real: Bool[Array, "steps batch"]


class SequenceBuffer(eqx.Module):
    """The lanes of all copies, end to end. The last row of each table is spare, and takes the unwanted writes."""

    table: Table
    priorities: SumTree
    lengths: Int[Array, " rows"]
    """At the first row of each drawable run, its steps."""
    states: tuple[Table, ...] | None
    """The actor's memory before each window's burn-in, its first step, and if it is full, its last step."""
    cursors: Int[Array, " envs"]
    """Each lane's latest row."""
    ages: Int[Array, " envs"]
    """The steps so far of the episodes in flight."""
    filled: Int[Array, " envs"]
    """How many rows of each lane have been written."""
    windows: Windows = eqx.field(static=True)
    stack: int = eqx.field(static=True)

    @staticmethod
    def empty(
        example: RecurrentInput,
        state: Any,
        *,
        capacity: int,
        envs: int,
        windows: Windows,
        stack: int = 1,
        limited: bool = False,
    ) -> "SequenceBuffer":
        """Returns a buffer for rows like `example`. `state` is one copy's memory, or `None` to store none."""
        lane = capacity // envs + stack - 1
        rows = lane * envs + 1
        zeros = jnp.zeros(envs, jnp.int32)
        blank = Row(example, jnp.array(False), example.percept.reward if limited else None)
        one_row = _stored(repeated(blank, 1), zeros[:1], stack)
        states = None
        if state is not None:
            blank_states = Table.empty(state, envs * math.ceil(lane / windows.stride) + 1)
            states = (blank_states, blank_states, blank_states)
        return SequenceBuffer(
            table=Table.of(one_row).blank(rows),
            priorities=SumTree.empty(rows),
            lengths=jnp.zeros(rows, jnp.int32),
            states=states,
            cursors=zeros - 1,
            ages=zeros,
            filled=zeros,
            windows=windows,
            stack=stack,
        )

    @property
    def lane(self) -> int:
        """The number of rows that each copy has."""
        return (self.table.rows - 1) // len(self.cursors)

    @property
    def _spare_row(self) -> int:
        return self.table.rows - 1

    def add(self, steps: Transition, state: Any = None) -> "SequenceBuffer":
        """Stores one step of each copy. `state` is the actor's memory before it saw `steps.before`."""
        first = steps.before.first
        # The step goes from the row `at` to the next. The first of an episode needs a new row to go from.
        at = self.cursors + first
        age = jnp.where(first, 0, self.ages)
        table = self._with_rows(steps, at, age)

        length, complete = self._completed(age + 1, steps.terminated | steps.truncated)
        starts = jnp.where(complete, self._indices(at + 1 - length), self._spare_row)
        states = self._with_states(state, first=first, at=at, age=age, length=length, starts=starts)

        dropped = self._expiring_starts(first, at)
        largest = self.priorities.largest
        fresh = jnp.where(complete, jnp.where(largest > 0, largest, 1), 0)
        # One write gives zeros to the runs that are dropped, and their values to those that are complete.
        changed = jnp.concatenate([dropped, starts])
        zeros_first = (len(dropped), 0)
        return SequenceBuffer(
            table=table,
            priorities=self.priorities.set(changed, jnp.pad(fresh, zeros_first)),
            lengths=self.lengths.at[changed].set(jnp.pad(length * complete, zeros_first)),
            states=states,
            cursors=(at + 1) % self.lane,
            ages=age + 1,
            filled=jnp.minimum(self.filled + first + 1, self.lane),
            windows=self.windows,
            stack=self.stack,
        )

    def _with_rows(self, steps: Transition, at: PerCopy, age: PerCopy) -> Table:
        """Writes the row that each step reached, after the opening row of any episode that it starts."""
        first = steps.before.first
        opening = Row(RecurrentInput(steps.before, jnp.zeros_like(steps.action)), terminated=jnp.zeros_like(first))
        reached = Row(RecurrentInput(steps.after, steps.action), terminated=steps.terminated)
        if steps.judged is not None:
            opening = opening._replace(net_reward=steps.before.reward)
            seen = RecurrentInput(steps.after._replace(reward=steps.judged.reward), steps.action)
            reached = reached._replace(inputs=seen, net_reward=steps.after.reward)
        opening_indices = jnp.where(first, self._indices(at), self._spare_row)
        table = self.table.write(opening_indices, _stored(opening, age, self.stack), unique=False)
        return table.write(self._indices(at + 1), _stored(reached, age + 1, self.stack))

    def _completed(self, age: PerCopy, ended: Bool[Array, " envs"]) -> tuple[PerCopy, Bool[Array, " envs"]]:
        """Returns the steps of the oldest run that is still open, and whether this step closes it."""
        steps = self.windows.steps
        stride = self.windows.stride
        if steps is None:
            return age, ended & (age < self.lane)
        earlier_windows = jnp.maximum(-((steps - age) // stride), 0)
        length = age - earlier_windows * stride
        return length, ended | (length == steps)

    def _with_states(
        self, state: Any, *, first: Bool[Array, " envs"], at: PerCopy, age: PerCopy, length: PerCopy, starts: PerCopy
    ) -> tuple[Table, ...] | None:
        """Keeps the actor's memory if this step is the first of a burn-in, or the first or last of a window."""
        if self.states is None:
            return None
        windows = self.windows
        here = self._state_indices(self._indices(at))
        spare = self.states[0].rows - 1
        indices = (
            jnp.where(((age + windows.burn_in) % windows.stride == 0) & ~first, here, spare),
            jnp.where((age % windows.stride == 0) & ~first, here, spare),
            jnp.where(length == windows.steps, self._state_indices(starts), spare),
        )
        return tuple(table.write(index, state, unique=False) for table, index in zip(self.states, indices, strict=True))

    def _expiring_starts(self, first: Bool[Array, " envs"], at: PerCopy) -> Int[Array, " 2*envs"]:
        """Returns the first rows of the runs that the writer has come too near, one for each row that it wrote."""
        # A window also needs the rows of its burn-in, its stored states, and the earlier frames of its first stack.
        margin = self.windows.burn_in
        if self.states is not None:
            margin += self.windows.stride
        if self.windows.steps is not None:
            margin += self.stack - 1
        for_opening = jnp.where(first, self._indices(at + margin), self._spare_row)
        return jnp.concatenate([for_opening, self._indices(at + 1 + margin)])

    def sample(
        self, key: PRNGKeyArray, count: int
    ) -> tuple["SequenceBuffer", Int[Array, " count"], Float[Array, " count"]]:
        """Draws the first rows of runs with replacement, and gives their priorities, which are 0 if none is stored."""
        indices = self.priorities.sample(key, count)
        tree, priorities = self.priorities.take(indices)
        return dataclasses.replace(self, priorities=tree), indices, priorities

    def update_priorities(self, indices: Int[Array, " count"], priorities: Float[Array, " count"]) -> "SequenceBuffer":
        priorities = jnp.where(self.lengths[indices] > 0, safe_priorities(priorities), 0)
        return dataclasses.replace(self, priorities=self.priorities.set(indices, priorities))

    def read(self, indices: Int[Array, " count"]) -> Batch:
        """Reads windows side by side, each after the rows of its burn-in.

        Where those reach back past the episode's start, they are whatever the lane holds. The reset hides them.
        """
        assert self.windows.steps is not None
        offsets = jnp.arange(-self.windows.burn_in, self.windows.steps + 1)[:, None]
        real = jnp.arange(self.windows.steps)[:, None] < self.lengths[indices]
        return Batch(self._rows(self._shifted(indices, offsets)), real)

    def stored_states(self, indices: Int[Array, " count"]) -> list[Any]:
        """Reads each window's three `states`. One that a reset follows, or that a short window lacks, is arbitrary."""
        assert self.states is not None
        rows = (self._shifted(indices, -self.windows.burn_in), indices, indices)
        return [table.read(self._state_indices(row)) for table, row in zip(self.states, rows, strict=True)]

    def tape(self, key: PRNGKeyArray, steps: int) -> Batch:
        """Draws runs with equal chances and lays them end to end, as a batch of one. The last loses its tail.

        A run that is a piece of a longer episode starts as if it were whole.
        """
        # An episode has two rows or more, so this many always fill the tape.
        indices = self.priorities.sample(key, steps // 2 + 1)
        lengths = self.lengths[indices]
        places = jnp.arange(steps + 1)
        ends = jnp.cumsum(jnp.maximum(lengths, 1) + 1)
        episode = jnp.searchsorted(ends, places, side="right")
        offsets = places - jnp.where(episode > 0, ends[episode - 1], 0)
        rows = self._rows(self._shifted(indices[episode], offsets)[:, None])
        if self.windows.steps is not None:
            percept = rows.inputs.percept._replace(first=offsets[:, None] == 0)
            rows = rows._replace(inputs=rows.inputs._replace(percept=percept))
        real = offsets < lengths[episode]
        return Batch(rows, real[:-1, None])

    def _rows(self, indices: Int[Array, "time batch"]) -> Row:
        """Reads rows, and rebuilds their stacks of images from the rows before them."""
        row, newest = self.table.read(indices)
        if newest is None:
            return row
        back = newest[..., None] - jnp.arange(self.stack)
        (frames,) = self.table.read(self._shifted(indices[..., None], -back)).row.inputs.percept.observation
        return _with_images(row, stacked(frames, back >= 0))

    def _indices(self, rows: PerCopy) -> PerCopy:
        """Turns a row of each lane into an index of the table."""
        return jnp.arange(len(rows)) * self.lane + rows % self.lane

    def _shifted(self, indices: Int[Array, "..."], offsets: Int[Array, "..."] | int) -> Int[Array, "..."]:
        """Moves indices round their own lanes."""
        lane_starts = indices - indices % self.lane
        return lane_starts + (indices % self.lane + offsets) % self.lane

    def _state_indices(self, indices: Int[Array, " count"]) -> Int[Array, " count"]:
        """Returns where these rows' states are kept. No two states that are needed lie within one stride."""
        states_per_lane = math.ceil(self.lane / self.windows.stride)
        return indices // self.lane * states_per_lane + indices % self.lane // self.windows.stride


def _stored(rows: Row, ages: PerCopy, stack: int) -> _Stored:
    """Returns rows as they are stored, with only the newest image of a stack."""
    if stack == 1:
        return _Stored(rows, None)
    newest = jnp.minimum(ages, stack - 1)
    return _Stored(_with_images(rows, frame_of(rows.inputs.percept.observation[0], newest)), newest)


def _with_images(rows: Row, images: Array) -> Row:
    percept = rows.inputs.percept._replace(observation=(images,))
    return rows._replace(inputs=rows.inputs._replace(percept=percept))
