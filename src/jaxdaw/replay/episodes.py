"""Replay whose transitions can be drawn only once their episode has ended, with the return that followed each."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, Shaped

from jaxdaw.core.clock import shared
from jaxdaw.core.reward_units import RAW, RewardUnits
from jaxdaw.core.scans import linear_scan
from jaxdaw.core.steps import Transition
from jaxdaw.replay.buffer import NStepTransition, ReplayBuffer

# Returns are filled in backwards, this many steps at a time.
_STRIDE = 64


class Experience(NamedTuple):
    """A batch of transitions, with what is known of each once its episode has ended."""

    transition: NStepTransition
    mc_return: Float[Array, " batch"]
    """The discounted sum of this reward and all later ones, with no bootstrap at a time limit."""
    next_action: Shaped[Array, "batch size"]
    has_next_action: Bool[Array, " batch"]
    """Whether the episode went on, so that `next_action` means something."""


class FinishedEpisodes(eqx.Module):
    """A replay buffer that works out each step's Monte-Carlo return when its episode ends."""

    buffer: ReplayBuffer
    outcomes: Float[Array, " capacity"]
    """The Monte-Carlo return of each row of the buffer."""
    durations: Float[Array, " capacity"] | None
    """What each row's return would be if every reward were 1. With it, a fixed part can be taken out of a return."""
    waiting: Int[Array, " envs"]
    """How many of each copy's newest steps belong to an episode that has not ended."""
    overran: Bool[Array, ""]
    """Whether an episode has ever been closed early."""
    longest: int = eqx.field(static=True)
    """An episode is closed after this many steps, as at a time limit."""

    @staticmethod
    def of(buffer: ReplayBuffer, longest: int, *, with_durations: bool = False) -> "FinishedEpisodes":
        """Wraps an empty `buffer`, which needs room for `longest` waiting steps a copy beside the drawable ones."""
        return FinishedEpisodes(
            buffer=buffer,
            outcomes=jnp.zeros(buffer.capacity),
            durations=jnp.zeros(buffer.capacity) if with_durations else None,
            waiting=jnp.zeros(buffer.envs, jnp.int32),
            overran=jnp.array(False),
            longest=longest,
        )

    def add(self, steps: Transition, ended: Bool[Array, " envs"], gamma: Any) -> "FinishedEpisodes":
        """Stores one step of each copy, and fills in the returns of the episodes that this closes."""
        buffer = self.buffer.add(steps)
        waiting = self.waiting + 1
        # A resumed run may have dropped an episode with no flag. The next one's start closes it, like a time limit.
        age = jnp.where(steps.before.first, 1, waiting)
        overrun = ~ended & (age >= self.longest)
        still_waiting = jnp.where(ended | overrun, 0, age)
        closing = jnp.where(still_waiting < waiting, waiting, 0)
        durations = self.durations
        if durations is not None:
            durations = _with_returns(durations, buffer, closing, gamma, paid=jnp.ones_like)
        return FinishedEpisodes(
            buffer=buffer,
            outcomes=_with_returns(self.outcomes, buffer, closing, gamma),
            durations=durations,
            waiting=still_waiting,
            overran=self.overran | overrun.any(),
            longest=self.longest,
        )

    def counts(self, newest: int) -> Int[Array, " envs"]:
        """Returns how many of each copy's steps can be drawn, when the copies have equal shares of `newest`."""
        envs = self.buffer.envs
        copies = jnp.arange(envs)
        finished = (self.buffer.size + copies) // envs - self.waiting
        return jnp.clip(finished, 0, (newest + copies) // envs)

    def sample(
        self, key: PRNGKeyArray, count: int, *, newest: int, gamma: Any, n_step: int = 1, units: RewardUnits = RAW
    ) -> Experience:
        """Draws uniformly, with replacement. The result means nothing while `counts` are all 0."""
        buffer = self.buffer
        counts = self.counts(newest)
        ends = jnp.cumsum(counts)
        drawn = jax.random.randint(key, (count,), 0, ends[-1])
        copies = jnp.searchsorted(ends[:-1], drawn, side="right") if buffer.envs > 1 else jnp.zeros_like(drawn)
        ages = self.waiting[copies] + drawn - (ends - counts)[copies]
        indices = buffer.indices_back(ages, copies)
        following: Transition = buffer.table.read((indices + buffer.envs) % buffer.capacity)
        mc_return = self.outcomes[indices]
        if self.durations is not None:
            mc_return -= units.zero * self.durations[indices]
        return Experience(
            transition=buffer.n_step_transitions(indices, n_step=n_step, gamma=gamma, units=units),
            mc_return=mc_return / units.unit,
            next_action=following.action,
            has_next_action=(ages > 0) & ~following.before.first,
        )


def _with_returns(
    returns: Float[Array, " capacity"],
    buffer: ReplayBuffer,
    closing: Int[Array, " envs"],
    gamma: Any,
    paid: Callable[[Array], Array] = RAW,
) -> Float[Array, " capacity"]:
    """Fills in the `returns` of each copy's newest `closing` steps, from the newest backwards."""

    def fill(stride: Int[Array, ""], carry: tuple[Array, Array]) -> tuple[Array, Array]:
        returns, later = carry
        ages = stride * _STRIDE + jnp.arange(_STRIDE)[:, None]
        indices = buffer.indices_back(ages, jnp.arange(buffer.envs))
        rows: Transition = buffer.table.read(indices)
        restarted = buffer.table.read((indices + buffer.envs) % buffer.capacity).before.first
        sums = linear_scan(decay=gamma, inputs=paid(rows.after.reward), resets=rows.terminated | restarted, start=later)
        # An index past the end drops its write.
        written = jnp.where(ages < closing, indices, buffer.capacity)
        return returns.at[written].set(sums, mode="drop"), sums[-1]

    strides = shared(-(-closing.max() // _STRIDE))
    returns, _ = jax.lax.fori_loop(0, strides, fill, (returns, jnp.zeros(buffer.envs)))
    return returns
