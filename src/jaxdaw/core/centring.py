"""Takes the mean out of rewards wherever that leaves the best policy as it is."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxdaw.core.returns import returns_so_far

Flags = Bool[Array, "time envs"]

# The age of an episode whose start was not seen stays below zero.
_UNKNOWN_AGE = -1e30
_NO_END = 1e30


class RewardCentre(NamedTuple):
    """The running mean of the rewards, and what is known of how episodes end.

    While no episode terminates before another, every policy collects the mean equally often, so it can be taken out.
    After that it is part of what it is worth to end an episode early.
    """

    samples: Float[Array, ""]
    mean: Float[Array, ""]
    ages: Float[Array, " envs"]
    """The steps so far of each copy's episode."""
    longest: Float[Array, ""]
    earliest_end: Float[Array, ""]
    """The fewest steps after which an episode has terminated."""

    @staticmethod
    def start(envs: int) -> "RewardCentre":
        zero = jnp.float32(0)
        return RewardCentre(zero, zero, jnp.full(envs, _UNKNOWN_AGE), zero, jnp.float32(_NO_END))

    def in_other_episodes(self, envs: int) -> "RewardCentre":
        return self._replace(ages=jnp.full(envs, _UNKNOWN_AGE))

    def including(self, rewards: Float[Array, "time envs"], *, first: Flags, terminated: Flags) -> "RewardCentre":
        samples = self.samples + rewards.size
        share = rewards.size / samples
        ages = returns_so_far(carried=self.ages, rewards=jnp.ones_like(rewards), first=first, gamma=1)
        return RewardCentre(
            samples=samples,
            mean=self.mean + share * (rewards - self.mean).mean(),
            ages=ages[-1],
            longest=jnp.maximum(self.longest, ages.max()),
            earliest_end=jnp.minimum(self.earliest_end, jnp.where(terminated & (ages > 0), ages, _NO_END).min()),
        )

    @property
    def offset(self) -> Float[Array, ""]:
        """What may be subtracted from every reward."""
        lengths_differ = self.earliest_end < self.longest
        return jnp.where(lengths_differ, 0, self.mean)
