"""A ring of transitions, drawn uniformly or by priority (Schaul et al. 2016), with n-step returns."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, Shaped

from jaxdaw.core.clock import shared
from jaxdaw.core.returns import n_step_return
from jaxdaw.core.reward_units import RAW, RewardUnits
from jaxdaw.core.spaces import Observation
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
    """The weight of the value of `after`, which is 0 after a termination."""
    after: Percept

    def normalised(self, normalise: Callable[[Observation], Observation]) -> "NStepTransition":
        before = self.before._replace(observation=normalise(self.before.observation))
        after = self.after._replace(observation=normalise(self.after.observation))
        return self._replace(before=before, after=after)


class ReplayBuffer(eqx.Module):
    """The newest transitions of all copies of the environment, in the order of their ticks."""

    table: Table
    frames: Frames | None
    """Large images are kept here, and the table holds their indices."""
    priorities: SumTree | None
    cursor: Int[Array, ""]
    """The row that is written next."""
    size: Int[Array, ""]
    envs: int = eqx.field(static=True)

    @staticmethod
    def empty(
        example: Transition, *, capacity: int, envs: int, prioritised: bool, frames: Frames | None = None
    ) -> "ReplayBuffer":
        if frames is not None:
            blank = frames.with_indices(example.before, frames.showing[0])
            example = example._replace(before=blank, after=blank)
        return ReplayBuffer(
            table=Table.empty(example, capacity),
            frames=frames,
            priorities=SumTree.empty(capacity) if prioritised else None,
            cursor=jnp.int32(0),
            size=jnp.int32(0),
            envs=envs,
        )

    @property
    def capacity(self) -> int:
        return self.table.rows

    def add(self, transitions: Transition) -> "ReplayBuffer":
        """Stores one transition of each copy, at the largest priority that the buffer holds."""
        cursor = shared(self.cursor)
        indices = (cursor + jnp.arange(self.envs)) % self.capacity
        priorities = self.priorities
        if priorities is not None:
            largest = jnp.where(self.size == 0, 1.0, priorities.largest)
            priorities = priorities.set(indices, jnp.full(self.envs, largest))
        frames = self.frames
        if frames is not None:
            frames, transitions = frames.add(transitions)
        buffer = ReplayBuffer(
            table=self.table.write(indices, transitions),
            frames=frames,
            priorities=priorities,
            size=jnp.minimum(self.size + self.envs, self.capacity),
            cursor=(cursor + self.envs) % self.capacity,
            envs=self.envs,
        )
        return buffer._without_expiring()

    def _without_expiring(self) -> "ReplayBuffer":
        """Drops the oldest transitions before their frames are overwritten. A tick can cost two ticks' worth."""
        if self.frames is None:
            return self
        offsets = jnp.arange(2 * self.envs)
        oldest = (self.cursor - self.size + offsets) % self.capacity
        dropped = self.frames.expiring(self.table.read(oldest)) & (offsets < self.size)
        priorities = self.priorities
        if priorities is not None:
            priorities, held = priorities.take(oldest)
            priorities = priorities.set(oldest, jnp.where(dropped, 0, held))
        return dataclasses.replace(self, priorities=priorities, size=self.size - dropped.sum())

    def indices_back(self, ticks: Int[Array, "*#batch"], copies: Int[Array, "*#batch"]) -> Int[Array, "*batch"]:
        """Returns the rows of those copies' transitions, that many ticks before the newest."""
        return (self.cursor - (ticks + 1) * self.envs + copies) % self.capacity

    def sample(
        self, key: PRNGKeyArray, count: int, *, replacement: bool, importance: float | Array
    ) -> tuple["ReplayBuffer", Int[Array, " count"], Float[Array, " count"]]:
        """Returns the buffer, `count` indices, and their importance weights scaled to a largest of 1.

        Drawing without replacement may take priorities out, so `update_priorities` the indices afterwards.
        """
        if self.priorities is None:
            return self, self._sample_uniformly(key, count, replacement), jnp.ones(count)
        tree = self.priorities
        if replacement:
            indices = tree.sample(key, count)
        else:
            tree, indices = sample_distinct(tree, key, count, draw=SumTree.sample, remove=SumTree.set_aside)
        tree, priorities = tree.take(indices)
        weights = (priorities.min() / priorities) ** importance
        return dataclasses.replace(self, priorities=tree), indices, weights

    def _sample_uniformly(self, key: PRNGKeyArray, count: int, replacement: bool) -> Int[Array, " count"]:
        def draw(_pool: None, key: PRNGKeyArray, count: int) -> Int[Array, " count"]:
            def plainly() -> Int[Array, " count"]:
                return jax.random.randint(key, (count,), 0, self.size)

            # The branch keeps a CPU from drawing inside the read, where each row would wait for memory in turn.
            drawn = jax.lax.platform_dependent(
                cpu=lambda: jax.lax.cond(self.size > 0, plainly, lambda: jnp.zeros(count, int)), default=plainly
            )
            if self.frames is None:
                return drawn
            # Rows are dropped with their frames, so those in use need not start at row 0.
            return (self.cursor - self.size + drawn) % self.capacity

        if replacement:
            return draw(None, key, count)
        _, indices = sample_distinct(None, key, count, draw=draw, remove=lambda _pool, _chosen: None)
        return indices

    def update_priorities(self, indices: Int[Array, " count"], priorities: Float[Array, " count"]) -> "ReplayBuffer":
        if self.priorities is None:
            return self
        return dataclasses.replace(self, priorities=self.priorities.set(indices, safe_priorities(priorities)))

    def n_step_transitions(
        self, indices: Int[Array, " count"], *, n_step: int, gamma: float, units: RewardUnits = RAW
    ) -> NStepTransition:
        """Reads what followed each index, for `n_step` steps or to the end of its episode or of the data."""
        start: Transition = self.table.read(indices)
        if n_step == 1:
            end = start
            reward = units(start.after.reward)
            length = 1
        else:
            ahead = jnp.arange(n_step)[:, None] * self.envs
            window: Transition = self.table.read((indices + ahead) % self.capacity)
            written = ahead <= (self.cursor - 1 - indices) % self.capacity
            continues = written & ~window.before.first & ~jnp.roll(window.terminated, 1, axis=0)
            reward, length = n_step_return(rewards=units(window.after.reward), continues=continues, gamma=gamma)
            end = self.table.read((indices + (length - 1) * self.envs) % self.capacity)
        return NStepTransition(
            before=self._with_images(start.before),
            after=self._with_images(end.after),
            action=start.action,
            reward=reward,
            discount=jnp.where(end.terminated, 0, gamma**length),
        )

    def _with_images(self, percept: Percept) -> Percept:
        return percept if self.frames is None else self.frames.with_images(percept)
