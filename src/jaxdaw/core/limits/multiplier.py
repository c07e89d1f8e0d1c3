"""A Lagrange multiplier for each limit, which turns what a step breaks into a cost that is taken off the reward.

The cost is on the excess, and not on the quantity, so a policy pays nothing for the room that it may use. A multiplier
follows the share of episodes that break its limit, and not their mean. It moves by factors, and costs are counted in
usual excesses, so neither the reward's unit nor the limit's needs a setting.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxdaw.core.limits.bound import ENDLESS
from jaxdaw.core.limits.evidence import limit_column

_ALLOWED_SHARE = 0.005
# Below this share a multiplier slows down, since exploring alone breaks a limit now and then.
_LARGE_SHARE = 0.05
# Over a run's whole budget, the logarithm of a multiplier can rise by this much.
_SPEED = 12.0
_LOG_RANGE = (-3.0, 5.0)
_RECENT_EPISODES = 30
_RECENT_STEPS = 1000
# Breaking a limit is fined, so that a small excess is not worth its reward. A total is fined only as it is passed.
_FINE = 0.5
_FINE_OF_TOTAL = 3.0
# The most usual excesses that a step is charged for.
_MOST_OF_STEP = 1e6
_MOST_OF_TOTAL = 100.0
# Rewards are taken to vary by at least this share of their size.
_LEAST_SPREAD = 0.1
# A margin is this many usual excesses for each factor of e in the multiplier, but at most a share of the usual room.
_MARGIN = 2.0
_MOST_ROOM_TAKEN = 0.25

Excess = Float[Array, "copies limits"]


class Multipliers(NamedTuple):
    log_strength: Float[Array, " limits"]
    broken_share: Float[Array, " limits"]
    """That of the recent episodes."""
    usual_excess: Float[Array, " limits"]
    """The mean size of what recent steps were charged for, or 0."""
    usual_room: Float[Array, " limits"]
    """The mean of what the recent steps within the limit had left."""
    reward_moments: Float[Array, "2"]
    """The mean and the mean square of the run's rewards."""

    @staticmethod
    def initial(limits: int) -> "Multipliers":
        zeros = jnp.zeros(limits)
        return Multipliers(zeros, zeros, zeros, zeros, reward_moments=jnp.zeros(2))

    @property
    def values(self) -> Float[Array, " limits"]:
        """They start at the spread of the rewards, since breaking a limit does not win their constant part."""
        mean, square = self.reward_moments
        size = jnp.sqrt(square)
        unit = jnp.clip(2 * jnp.sqrt(jnp.abs(square - mean**2)), _LEAST_SPREAD * size, size)
        return jnp.where(unit > 0, unit, 1) * jnp.exp(self.log_strength)

    @property
    def gauges(self) -> dict[str, Float[Array, ""]]:
        columns = {"multiplier": self.values, "broken_share": self.broken_share}
        return {limit_column(index, name): value for name, row in columns.items() for index, value in enumerate(row)}

    def charged(self, excess: Excess) -> Excess:
        """A stronger multiplier also starts to charge a little before the limit.

        Many small costs are learned from steadily, where a rare large one can throw a policy off for good. A value
        that is exactly on its bound is a whole number or a clipped one, which needs no margin.
        """
        wanted = _MARGIN * self.usual_excess * self.log_strength.clip(min=0)
        margin = jnp.minimum(wanted, _MOST_ROOM_TAKEN * self.usual_room)
        return jnp.where(excess == 0, 0, (excess + margin).clip(min=0))

    def cost(self, charged: Excess, breaks: Excess, are_totals: Bool[Array, " limits"]) -> Float[Array, " copies"]:
        """At a step, a logarithm keeps a runaway from drowning all else that is learned.

        What a total is charged must add up, or a policy would gain by passing it in one step and returning in many.
        """
        relative = charged / jnp.where(self.usual_excess > 0, self.usual_excess, 1)
        of_total = _FINE_OF_TOTAL * breaks + relative.clip(-_MOST_OF_TOTAL, _MOST_OF_TOTAL)
        of_step = _FINE * breaks + jnp.log1p(relative.clip(0, _MOST_OF_STEP))
        return jnp.where(are_totals, of_total, of_step) @ self.values

    def with_rewards(self, rewards: Float[Array, " copies"], tick: Int[Array, ""]) -> "Multipliers":
        latest = jnp.stack([rewards, rewards**2]).mean(axis=1)
        change = (latest - self.reward_moments) / tick.astype(jnp.float32)
        return self._replace(reward_moments=self.reward_moments + change)

    def with_steps(self, excess: Excess, charged: Excess) -> "Multipliers":
        size = jnp.abs(charged)
        past_steps = jnp.where(self.usual_excess > 0, _RECENT_STEPS, 0.0)
        return self._replace(
            usual_excess=_blended(self.usual_excess, past_steps, size, (size > 0) & (size < ENDLESS / 2)),
            usual_room=_blended(self.usual_room, _RECENT_STEPS, -excess, (excess <= 0) & (excess > -ENDLESS / 2)),
        )

    def with_episodes(self, excess: Excess, ended: Bool[Array, " copies"], horizon: Int[Array, ""]) -> "Multipliers":
        broken = (excess > 0).astype(jnp.float32)
        share = _blended(self.broken_share, max(_RECENT_EPISODES, len(ended)), broken, ended[:, None])
        error = (share - _ALLOWED_SHARE) / (share + _LARGE_SHARE)
        log_strength = self.log_strength + _SPEED * error / horizon.astype(jnp.float32)
        return self._replace(broken_share=share, log_strength=log_strength.clip(*_LOG_RANGE))


def _blended(mean: Array, weight: Array | int, values: Array, counts: Array) -> Array:
    """Joins a `mean` of `weight` values with the rows of `values` that count."""
    count = counts.sum(axis=0, dtype=jnp.float32)
    return mean + jnp.where(counts, values - mean, 0).sum(axis=0) / jnp.maximum(count + weight, 1)
