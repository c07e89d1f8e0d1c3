"""Gives a learner with a replay the same rewards, whatever their unit and whatever fixed part every step has.

Nothing here clips a reward or changes which policy is best. Replay keeps raw rewards, and scales them when read.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxdaw.core.clock import shared, when
from jaxdaw.core.steps import Transition, select

# The fixed part is judged from this many of a run's first rewards, less the rarest at each end.
_SAMPLE = 256
_RARE = 12


class RewardUnits(NamedTuple):
    """Rewards are measured from `zero`, in multiples of `unit`."""

    zero: Float[Array, ""] | float = 0.0
    unit: Float[Array, ""] | float = 1.0

    def __call__(self, rewards: Float[Array, "*batch"]) -> Float[Array, "*batch"]:
        return (rewards - self.zero) / self.unit


RAW = RewardUnits()


class TypicalSize(NamedTuple):
    """The mean size of the numbers that are not zero.

    Beside a root mean square, a rare large loss hardly raises it, so ordinary rewards stay above a network's noise.
    """

    mean: Float[Array, ""]
    samples: Float[Array, ""]

    def including(self, numbers: Float[Array, " batch"]) -> "TypicalSize":
        added = jnp.count_nonzero(numbers)
        samples = self.samples + added
        excess = jnp.abs(numbers).sum() - added * self.mean
        return TypicalSize(self.mean + excess / jnp.maximum(samples, 1), samples)


class Endings(NamedTuple):
    """The steps into an episode at which terminations have come."""

    ages: Int[Array, " copies"]
    earliest: Int[Array, ""]
    longest_survived: Int[Array, ""]

    def including(self, first: Bool[Array, " copies"], terminated: Bool[Array, " copies"]) -> "Endings":
        ages = jnp.where(first, 1, self.ages + 1)
        return Endings(
            ages=ages,
            earliest=jnp.where(terminated, ages, self.earliest).min(initial=self.earliest),
            longest_survived=jnp.where(terminated, 0, ages).max(initial=self.longest_survived),
        )

    @property
    def vary(self) -> Bool[Array, ""]:
        """Whether an episode has outlived another. A fixed part of the reward is then a reason to end, or not to."""
        return self.longest_survived >= self.earliest


class RewardStatistics(NamedTuple):
    """What a run's rewards so far say about their units."""

    sample: Float[Array, " sample"]
    sampled: Int[Array, ""]
    fixed_part: Float[Array, ""]
    size: TypicalSize
    varying_size: TypicalSize
    """The size of the rewards less their fixed part."""
    endings: Endings

    @staticmethod
    def empty(copies: int) -> "RewardStatistics":
        no_size = TypicalSize(mean=jnp.float32(0), samples=jnp.float32(0))
        never = jnp.int32(jnp.iinfo(jnp.int32).max)
        return RewardStatistics(
            sample=jnp.zeros(_SAMPLE),
            sampled=jnp.int32(0),
            fixed_part=jnp.float32(0),
            size=no_size,
            varying_size=no_size,
            endings=Endings(ages=jnp.zeros(copies, jnp.int32), earliest=never, longest_survived=jnp.int32(0)),
        )

    def including(self, steps: Transition) -> "RewardStatistics":
        rewards = steps.after.reward
        updated = self._replace(
            size=self.size.including(rewards),
            varying_size=self.varying_size.including(rewards - self.fixed_part),
            endings=self.endings.including(steps.before.first, steps.terminated),
        )
        return when(shared(self.sampled) < _SAMPLE, lambda statistics: statistics._sampling(rewards), updated)

    def _sampling(self, rewards: Float[Array, " copies"]) -> "RewardStatistics":
        """Adds to the sample. Once that is full, its median is the fixed part if it outweighs the spread."""
        sample = self.sample.at[self.sampled + jnp.arange(len(rewards))].set(rewards, mode="drop")
        sampled = self.sampled + len(rewards)
        ranked = jnp.sort(sample)
        median = ranked[_SAMPLE // 2]
        spread = ranked[-1 - _RARE] - ranked[_RARE]
        fixed_part = jnp.where((sampled >= _SAMPLE) & (jnp.abs(median) > spread), median, 0)
        varying_size = TypicalSize(mean=jnp.float32(0), samples=jnp.float32(0)).including(sample - fixed_part)
        return self._replace(sample=sample, sampled=sampled, fixed_part=fixed_part, varying_size=varying_size)

    def units(self) -> RewardUnits:
        """The fixed part is left out while it is the same for every policy, and something else is left to learn."""
        whole = RewardUnits(jnp.float32(0), jnp.where(self.size.mean > 0, self.size.mean, 1))
        varying = RewardUnits(self.fixed_part, self.varying_size.mean)
        is_idle = (self.fixed_part != 0) & ~self.endings.vary
        return select(is_idle & (varying.unit > 0), varying, whole)


class RewardNormaliser(NamedTuple):
    """Keeps the statistics of rewards, and the units that a learner's weights are in. Disabled, it holds nothing."""

    statistics: RewardStatistics | None = None
    settled: RewardUnits | None = None

    @staticmethod
    def of(copies: int, enabled: bool) -> "RewardNormaliser":
        if not enabled:
            return RewardNormaliser()
        return RewardNormaliser(RewardStatistics.empty(copies)).refreshed()

    @property
    def units(self) -> RewardUnits:
        return RAW if self.settled is None else self.settled

    def including(self, steps: Transition) -> "RewardNormaliser":
        """Takes one step of each copy into the statistics. The units stay as they are until they are `refreshed`."""
        if self.statistics is None:
            return self
        return self._replace(statistics=self.statistics.including(steps))

    def refreshed(self, typical_reward: float = 1.0) -> "RewardNormaliser":
        """Settles on the units in which a reward's typical size is `typical_reward`."""
        if self.statistics is None:
            return self
        zero, size = self.statistics.units()
        return self._replace(settled=RewardUnits(zero, size / typical_reward))

    def starting_from(self, source: "RewardNormaliser") -> "RewardNormaliser":
        """Takes the source's units but not its statistics, since a changed task may pay in others."""
        if self.statistics is None or source.settled is None:
            return self
        return self._replace(settled=source.settled)
