"""A Lagrange multiplier for each limit, which turns what an episode breaks into a cost that is taken off the reward.

The cost is on the excess, and not on the quantity, so a policy pays nothing for the room that it may use. The
multiplier follows the share of episodes that break the limit, and not their mean. It moves by factors, from the size of
a reward, so that neither has a unit to be tuned for.
"""

import os
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

_K = dict(allowed=0.01, rise=12.0, fall=3.0, most=6.0, least=-3.0, window=30, total=10.0) | eval(
    os.environ.get("K", "{}")
)
_ALLOWED_SHARE = _K["allowed"]
# Over a run's whole budget, the logarithm of a multiplier can rise or fall by this much.
_RISE = _K["rise"]
_FALL = _K["fall"]
_LOG_RANGE = (_K["least"], _K["most"])
_RECENT_EPISODES = _K["window"]
_RECENT_STEPS = 1000
# A total is broken once in an episode, and a limit at every step for many steps.
_TOTAL_WEIGHT = _K["total"]


class Multipliers(NamedTuple):
    log_strength: Float[Array, " limits"]
    broken_share: Float[Array, " limits"]
    """That of the recent episodes."""
    usual_excess: Float[Array, " limits"]
    """The mean of the recent steps that had any, or 0."""
    reward_size: Float[Array, ""]
    """The root mean square of the run's rewards."""

    @staticmethod
    def initial(are_totals: list[bool]) -> "Multipliers":
        zeros = jnp.zeros(len(are_totals))
        return Multipliers(zeros, broken_share=zeros, usual_excess=zeros, reward_size=jnp.float32(0))

    def values(self, are_totals: list[bool]) -> Float[Array, " limits"]:
        unit = jnp.where(self.reward_size > 0, self.reward_size, 1)
        return unit * jnp.exp(self.log_strength) * jnp.where(jnp.array(are_totals), _TOTAL_WEIGHT, 1.0)

    def severity(self, excess: Float[Array, "envs limits"]) -> Float[Array, "envs limits"]:
        """Any excess costs a half, so that a small one is not worth its reward. A usual one costs about 1."""
        relative = excess.clip(min=0) / jnp.where(self.usual_excess > 0, self.usual_excess, 1)
        return jnp.where(excess > 0, 0.5 + jnp.log1p(relative.clip(max=1e6)), 0)

    def with_sizes(
        self, rewards: Float[Array, " envs"], excess: Float[Array, "envs limits"], ticks: Array
    ) -> "Multipliers":
        square = self.reward_size**2 + (jnp.mean(rewards**2) - self.reward_size**2) / ticks.astype(jnp.float32)
        memory = jnp.where(self.usual_excess > 0, _RECENT_STEPS, 0)
        usual_excess = _blended(self.usual_excess, excess, (excess > 0) & (excess < 1e29), memory)
        return self._replace(reward_size=jnp.sqrt(square), usual_excess=usual_excess)

    def with_episodes(
        self, excess: Float[Array, "envs limits"], ended: Bool[Array, " envs"], horizon: Array
    ) -> "Multipliers":
        broken = (excess > 0).astype(jnp.float32)
        memory = max(_RECENT_EPISODES, len(ended))
        share = _blended(self.broken_share, broken, jnp.broadcast_to(ended[:, None], broken.shape), memory)
        error = (share - _ALLOWED_SHARE) / (share + _ALLOWED_SHARE)
        change = error * jnp.where(error > 0, _RISE, _FALL) / jnp.float32(horizon)
        return self._replace(broken_share=share, log_strength=(self.log_strength + change).clip(*_LOG_RANGE))


def _blended(mean, values, counts, memory):
    """A running mean, in which the past weighs as much as `memory` values."""
    count = counts.sum(axis=0, dtype=jnp.float32)
    return mean + jnp.where(counts, values - mean, 0).sum(axis=0) / jnp.maximum(count + memory, 1)
