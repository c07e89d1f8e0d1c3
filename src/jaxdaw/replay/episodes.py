"""Replay whose transitions can be drawn only once their episode has ended, with the return that followed each."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, Shaped

from jaxdaw.core.clock import shared
from jaxdaw.core.scans import linear_scan
from jaxdaw.core.steps import Transition
from jaxdaw.replay.buffer import NStepTransition, ReplayBuffer

# Returns are filled in backwards, this many steps at a time.
_STRIDE = 64


class Experience(NamedTuple):
    transition: NStepTransition
    outcome: Float[Array, " batch"]
    """The discounted sum of this reward and all later ones, with no bootstrap at a time limit."""
    next_action: Shaped[Array, "batch size"]
    followed: Bool[Array, " batch"]
    """Whether the episode went on, so that there was a next action."""


class FinishedEpisodes(eqx.Module):
    buffer: ReplayBuffer
    outcomes: Float[Array, " capacity"]
    waiting: Int[Array, " envs"]
    """Each copy's newest steps, whose episode has not ended."""
    overran: Bool[Array, ""]
    """Whether an episode has ever been closed early."""
    longest: int = eqx.field(static=True)
    """An episode is closed after this many steps, as at a time limit."""

    @staticmethod
    def of(buffer: ReplayBuffer, longest: int) -> "FinishedEpisodes":
        """`buffer` needs room for each copy's `longest` waiting steps, beside those that can be drawn."""
        waiting = jnp.zeros(buffer.envs, jnp.int32)
        return FinishedEpisodes(buffer, jnp.zeros(buffer.capacity), waiting, jnp.array(False), longest)

    def add(self, steps: Transition, ended: Bool[Array, " envs"], gamma: Any) -> "FinishedEpisodes":
        buffer, waiting = self.buffer.add(steps), self.waiting + 1
        # A resumed run may have dropped an episode with no flag. The next one's start closes it, like a time limit.
        age = jnp.where(steps.before.first, 1, waiting)
        overrun = ~ended & (age >= self.longest)
        kept = jnp.where(ended | overrun, 0, age)
        closing = jnp.where(kept < waiting, waiting, 0)

        def fill(stride: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            (outcomes, later), ages = carry, stride * _STRIDE + jnp.arange(_STRIDE)[:, None]
            indices = buffer.indices_back(ages, jnp.arange(buffer.envs))
            rows: Transition = buffer.table.read(indices)
            restarted = buffer.table.read((indices + buffer.envs) % buffer.capacity).before.first
            sums = linear_scan(decay=gamma, inputs=rows.after.reward, resets=rows.terminated | restarted, start=later)
            return outcomes.at[jnp.where(ages < closing, indices, buffer.capacity)].set(sums, mode="drop"), sums[-1]

        strides = shared(-(-closing.max() // _STRIDE))
        outcomes, _ = jax.lax.fori_loop(0, strides, fill, (self.outcomes, jnp.zeros(buffer.envs)))
        return FinishedEpisodes(buffer, outcomes, kept, self.overran | overrun.any(), self.longest)

    def counts(self, newest: int) -> Int[Array, " envs"]:
        """How many of each copy's steps can be drawn, when the copies have equal shares of `newest`."""
        envs, copies = self.buffer.envs, jnp.arange(self.buffer.envs)
        return jnp.clip((self.buffer.size + copies) // envs - self.waiting, 0, (newest + copies) // envs)

    def sample(self, key: PRNGKeyArray, count: int, *, newest: int, gamma: Any, n_step: int = 1) -> Experience:
        """Uniformly, with replacement. It means nothing while `counts` are all 0."""
        buffer, counts = self.buffer, self.counts(newest)
        ends = jnp.cumsum(counts)
        drawn = jax.random.randint(key, (count,), 0, ends[-1])
        copies = jnp.searchsorted(ends[:-1], drawn, side="right") if buffer.envs > 1 else jnp.zeros_like(drawn)
        ages = self.waiting[copies] + drawn - (ends - counts)[copies]
        indices = buffer.indices_back(ages, copies)
        following: Transition = buffer.table.read((indices + buffer.envs) % buffer.capacity)
        transitions = buffer.n_step_transitions(indices, n_step=n_step, gamma=gamma)
        return Experience(transitions, self.outcomes[indices], following.action, (ages > 0) & ~following.before.first)
