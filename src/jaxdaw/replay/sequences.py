"""Replay of runs of consecutive steps: whole episodes, or windows that may overlap. None crosses an episode's end.

Each copy of the environment writes to a ring of its own, a lane. A row is an observation with the action and reward
that led to it, so an episode of n steps takes n + 1 rows. A run becomes drawable when it is complete: its first row
gets a priority in a sum tree, and loses it just before the writer comes round to anything that the run needs.
Of a stack of images, a row keeps only the newest.
"""

import dataclasses
from dataclasses import dataclass
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxdaw.core.steps import RecurrentInput, Transition, repeated
from jaxdaw.replay.frames import frame_of, stacked
from jaxdaw.replay.sum_tree import SumTree, safe_priorities
from jaxdaw.replay.table import Table


@dataclass(frozen=True)
class Windows:
    steps: int | None
    """Unset for whole episodes."""
    stride: int = 1
    burn_in: int = 0


class Row(NamedTuple):
    inputs: RecurrentInput
    terminated: Bool[Array, "*batch"]


class _Stored(NamedTuple):
    row: Row
    newest: Int[Array, "*batch"] | None
    """The place of the row's own image in its stack."""


class Batch(NamedTuple):
    """Rows by time and batch. The step from row t to row t + 1 is to be learned where `real` is true."""

    rows: Row
    real: Bool[Array, "steps batch"]


class SequenceBuffer(eqx.Module):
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
    windows: Windows = eqx.field(static=True)
    stack: int = eqx.field(static=True)

    @staticmethod
    def empty(
        example: RecurrentInput, state: Any, *, capacity: int, envs: int, windows: Windows, stack: int = 1
    ) -> "SequenceBuffer":
        """`state` is one copy's memory, or `None` to store none."""
        lane = capacity // envs + stack - 1
        rows, zeros = lane * envs, jnp.zeros(envs, jnp.int32)
        # The last row of each table takes the writes that are not wanted.
        table = Table.of(_stored(repeated(Row(example, jnp.array(False)), 1), zeros[:1], stack)).blank(rows + 1)
        states = None if state is None else (Table.empty(state, envs * -(-lane // windows.stride) + 1),) * 3
        lengths = jnp.zeros(rows + 1, jnp.int32)
        return SequenceBuffer(table, SumTree.empty(rows + 1), lengths, states, zeros - 1, zeros, zeros, windows, stack)

    @property
    def lane(self) -> int:
        return (self.table.rows - 1) // len(self.cursors)

    def add(self, steps: Transition, state: Any = None) -> "SequenceBuffer":
        """Stores one step of each copy. `state` is the actor's memory before it saw `steps.before`."""
        windows, first, spare = self.windows, steps.before.first, self.table.rows - 1
        at, age = self.cursors + first, jnp.where(first, 0, self.ages)
        opening = Row(RecurrentInput(steps.before, jnp.zeros_like(steps.action)), jnp.zeros_like(first))
        opened = jnp.where(first, self._indices(at), spare)
        table = self.table.write(opened, _stored(opening, age, self.stack), unique=False)
        reached = Row(RecurrentInput(steps.after, steps.action), steps.terminated)
        table = table.write(self._indices(at + 1), _stored(reached, age + 1, self.stack))

        length, complete = self._completed(age + 1, steps.terminated | steps.truncated)
        starts, states = jnp.where(complete, self._indices(at + 1 - length), spare), self.states
        if states is not None:
            here, unwanted = self._state_indices(self._indices(at)), states[0].rows - 1
            indices = (
                jnp.where(((age + windows.burn_in) % windows.stride == 0) & ~first, here, unwanted),
                jnp.where((age % windows.stride == 0) & ~first, here, unwanted),
                jnp.where(length == windows.steps, self._state_indices(starts), unwanted),
            )
            states = tuple(kept.write(index, state, unique=False) for kept, index in zip(states, indices, strict=True))

        clear = windows.burn_in + (0 if states is None else windows.stride) + (self.stack - 1) * bool(windows.steps)
        dropped = jnp.concatenate([jnp.where(first, self._indices(at + clear), spare), self._indices(at + 1 + clear)])
        fresh = jnp.where(complete, jnp.where(self.priorities.largest > 0, self.priorities.largest, 1), 0)
        changed = jnp.concatenate([dropped, starts])
        priorities = self.priorities.set(changed, jnp.pad(fresh, (len(dropped), 0)))
        lengths = self.lengths.at[changed].set(jnp.pad(length * complete, (len(dropped), 0)))
        counts = (at + 1) % self.lane, age + 1, jnp.minimum(self.filled + first + 1, self.lane)
        return SequenceBuffer(table, priorities, lengths, states, *counts, windows, self.stack)

    def sample(
        self, key: PRNGKeyArray, count: int
    ) -> tuple["SequenceBuffer", Int[Array, " count"], Float[Array, " count"]]:
        """The first rows of runs, drawn with replacement, and their priorities. With none stored, those are 0."""
        indices = self.priorities.sample(key, count)
        tree, priorities = self.priorities.take(indices)
        return dataclasses.replace(self, priorities=tree), indices, priorities

    def update_priorities(self, indices: Int[Array, " count"], priorities: Float[Array, " count"]) -> "SequenceBuffer":
        priorities = jnp.where(self.lengths[indices] > 0, safe_priorities(priorities), 0)
        return dataclasses.replace(self, priorities=self.priorities.set(indices, priorities))

    def read(self, indices: Int[Array, " count"]) -> Batch:
        """Windows side by side, each after the rows of its burn-in.

        Where those reach back past the episode's start, they are whatever the lane holds. The reset hides them.
        """
        assert self.windows.steps is not None
        offsets = jnp.arange(-self.windows.burn_in, self.windows.steps + 1)[:, None]
        real = jnp.arange(self.windows.steps)[:, None] < self.lengths[indices]
        return Batch(self._rows(self._shifted(indices, offsets)), real)

    def stored_states(self, indices: Int[Array, " count"]) -> list[Any]:
        """The three of `states`. Where a reset follows, or the window is not full, they may be any others."""
        assert self.states is not None
        rows = self._shifted(indices, -self.windows.burn_in), indices, indices
        return [kept.read(self._state_indices(row)) for kept, row in zip(self.states, rows, strict=True)]

    def tape(self, key: PRNGKeyArray, steps: int) -> Batch:
        """Episodes end to end, drawn with equal chances, as a batch of one. Only the last loses its tail."""
        indices = self.priorities.sample(key, steps // 2 + 1)
        lengths, places = self.lengths[indices], jnp.arange(steps + 1)
        ends = jnp.cumsum(jnp.maximum(lengths, 1) + 1)
        episode = jnp.searchsorted(ends, places, side="right")
        offsets = places - jnp.where(episode > 0, ends[episode - 1], 0)
        rows = self._rows(self._shifted(indices[episode], offsets)[:, None])
        return Batch(rows, (offsets < lengths[episode])[:-1, None])

    def _rows(self, indices: Int[Array, "time batch"]) -> Row:
        row, newest = self.table.read(indices)
        if newest is None:
            return row
        back = newest[..., None] - jnp.arange(self.stack)
        (frames,) = self.table.read(self._shifted(indices[..., None], -back)).row.inputs.percept.observation
        return _showing(row, stacked(frames, back >= 0))

    def _completed(self, age: Array, ended: Array) -> tuple[Int[Array, " envs"], Bool[Array, " envs"]]:
        """The steps of the oldest run that is still open, and whether this step closes it."""
        steps, stride = self.windows.steps, self.windows.stride
        if steps is None:
            return age, ended & (age < self.lane)
        length = age - jnp.maximum(-((steps - age) // stride), 0) * stride
        return length, ended | (length == steps)

    def _indices(self, rows: Int[Array, " envs"]) -> Int[Array, " envs"]:
        return jnp.arange(len(rows)) * self.lane + rows % self.lane

    def _shifted(self, indices: Array, offsets: Array | int) -> Array:
        return indices - indices % self.lane + (indices % self.lane + offsets) % self.lane

    def _state_indices(self, indices: Array) -> Array:
        """Two states that windows need are never within one stride of each other, so each gets its own index."""
        return indices // self.lane * -(-self.lane // self.windows.stride) + indices % self.lane // self.windows.stride


def _stored(rows: Row, ages: Int[Array, " envs"], stack: int) -> _Stored:
    if stack == 1:
        return _Stored(rows, None)
    newest = jnp.minimum(ages, stack - 1)
    return _Stored(_showing(rows, frame_of(rows.inputs.percept.observation[0], newest)), newest)


def _showing(rows: Row, images: Array) -> Row:
    return rows._replace(inputs=rows.inputs._replace(percept=rows.inputs.percept._replace(observation=(images,))))
