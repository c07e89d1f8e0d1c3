"""A ring of transitions, drawn uniformly or by priority (Schaul et al. 2016), with n-step returns."""

import dataclasses
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, Shaped

from jaxdaw.core.clock import shared
from jaxdaw.core.returns import n_step_return
from jaxdaw.core.steps import Percept, Transition
from jaxdaw.replay.distinct import sample_distinct
from jaxdaw.replay.frames import Frames
from jaxdaw.replay.sum_tree import SumTree, safe_priorities
from jaxdaw.replay.table import Table


class NStepTransition(NamedTuple):
    """Up to n consecutive transitions of one episode, seen as one."""

    before: Percept
    action: Shaped[Array, "*batch size"]
    reward: Float[Array, "*batch"]
    discount: Float[Array, "*batch"]
    """What the value of `after` counts for: 0 after a termination."""
    after: Percept


class ReplayBuffer(eqx.Module):
    table: Table
    frames: Frames | None
    priorities: SumTree | None
    cursor: Int[Array, ""]
    size: Int[Array, ""]
    envs: int = eqx.field(static=True)

    @staticmethod
    def empty(
        example: Transition, *, capacity: int, envs: int, prioritised: bool, frames: Frames | None = None
    ) -> "ReplayBuffer":
        priorities = SumTree.empty(capacity) if prioritised else None
        if frames is not None:
            blank = frames.with_indices(example.before, frames.showing[0])
            example = example._replace(before=blank, after=blank)
        return ReplayBuffer(Table.empty(example, capacity), frames, priorities, jnp.int32(0), jnp.int32(0), envs)

    @property
    def capacity(self) -> int:
        return self.table.rows

    def add(self, transitions: Transition) -> "ReplayBuffer":
        """Stores one transition of each copy, at the largest priority now in the buffer."""
        cursor, tree = shared(self.cursor), self.priorities
        indices = (cursor + jnp.arange(self.envs)) % self.capacity
        if tree is not None:
            tree = tree.set(indices, jnp.full(self.envs, jnp.where(self.size == 0, 1.0, tree.largest)))
        frames, transitions = (None, transitions) if self.frames is None else self.frames.add(transitions)
        table, size = self.table.write(indices, transitions), jnp.minimum(self.size + self.envs, self.capacity)
        cursor = (cursor + self.envs) % self.capacity
        return ReplayBuffer(table, frames, tree, cursor, size, self.envs)._without_expiring()

    def _without_expiring(self) -> "ReplayBuffer":
        """Drops the oldest transitions before their frames are overwritten. A tick can cost two ticks' worth."""
        if self.frames is None:
            return self
        offsets = jnp.arange(2 * self.envs)
        indices, tree = (self.cursor - self.size + offsets) % self.capacity, self.priorities
        dropped = self.frames.expiring(self.table.read(indices)) & (offsets < self.size)
        if tree is not None:
            tree, held = tree.take(indices)
            tree = tree.set(indices, jnp.where(dropped, 0, held))
        return dataclasses.replace(self, priorities=tree, size=self.size - dropped.sum())

    def indices_back(self, ticks: Int[Array, "*#batch"], copies: Int[Array, "*#batch"]) -> Int[Array, "*batch"]:
        """Where those copies' transitions are, that many ticks before the newest."""
        return (self.cursor - (ticks + 1) * self.envs + copies) % self.capacity

    def sample(
        self, key: PRNGKeyArray, count: int, *, replacement: bool, importance: float | Array
    ) -> tuple["ReplayBuffer", Int[Array, " count"], Float[Array, " count"]]:
        """Indices, and their importance weights scaled to a largest of 1.

        Drawing without replacement may take priorities out, so `update_priorities` the indices afterwards.
        """
        if self.priorities is None:

            def uniform(_: None, key: PRNGKeyArray, count: int) -> Array:
                # The branch keeps XLA from drawing inside the read, where each row would wait for memory in turn.
                drawn = jax.lax.cond(
                    self.size > 0,
                    lambda: jax.random.randint(key, (count,), 0, self.size),
                    lambda: jnp.zeros(count, int),
                )
                return drawn if self.frames is None else (self.cursor - self.size + drawn) % self.capacity

            if replacement:
                return self, uniform(None, key, count), jnp.ones(count)
            return self, sample_distinct(None, key, count, uniform, lambda *_: None)[1], jnp.ones(count)

        if replacement:
            tree, indices = self.priorities, self.priorities.sample(key, count)
        else:
            tree, indices = sample_distinct(self.priorities, key, count, SumTree.sample, SumTree.set_aside)
        tree, drawn = tree.take(indices)
        return dataclasses.replace(self, priorities=tree), indices, (drawn.min() / drawn) ** importance

    def update_priorities(self, indices: Int[Array, " count"], priorities: Float[Array, " count"]) -> "ReplayBuffer":
        if self.priorities is None:
            return self
        return dataclasses.replace(self, priorities=self.priorities.set(indices, safe_priorities(priorities)))

    def n_step_transitions(self, indices: Int[Array, " count"], *, n_step: int, gamma: float) -> NStepTransition:
        """What followed each index, for `n_step` steps or to the end of its episode or of the data."""
        start: Transition = self.table.read(indices)
        end, reward, length = start, start.after.reward, 1
        if n_step > 1:
            ahead = jnp.arange(n_step)[:, None] * self.envs
            window: Transition = self.table.read((indices + ahead) % self.capacity)
            written = ahead <= (self.cursor - 1 - indices) % self.capacity
            continues = written & ~window.before.first & ~jnp.roll(window.terminated, 1, axis=0)
            reward, length = n_step_return(rewards=window.after.reward, continues=continues, gamma=gamma)
            end = self.table.read((indices + (length - 1) * self.envs) % self.capacity)
        before, after = (x if self.frames is None else self.frames.with_images(x) for x in (start.before, end.after))
        return NStepTransition(before, start.action, reward, jnp.where(end.terminated, 0, gamma**length), after)
