"""Running means and variances, and the observation normaliser built on them."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeGuard, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Real

from jaxdaw.core.centring import RewardCentre
from jaxdaw.core.returns import returns_so_far
from jaxdaw.core.spaces import RULES, Box, Observation, Spaces
from jaxdaw.core.steps import Transition, select
from jaxdaw.core.unvaried import Unvaried
from jaxdaw.errors import InputError

T = TypeVar("T")

CLIP = 10.0
VARIANCE_FLOOR = 1e-8
# Statistics that are this many times wider than all of a rollout owe that to outliers which are past.
_STALE_RETURNS = 3000
_STALE_OBSERVATIONS = 1e4
# The scale of rewards starts afresh once it has been stale for this many episodes of each copy.
_STALE_EPISODES = 2
# This many ticks count as an episode too, since some episodes never end.
_LONG_EPISODE = 2500
# Rewards get a unit of their own when their binary exponent is further than this from zero.
_MOST_EXPONENT = 30
# A reward of more units than this needs a new unit.
_MOST_UNITS = 2.0**40
# An observation this many standard deviations away is an outlier, once there are enough samples to tell.
_OUTLIER = 1e4
_LEAST_SAMPLES = 16
# SYMPOL's limit on the bounds that observations are scaled by.
_WIDEST_BOUND = 10
# Nothing that is divided by the root of this variance makes a difference.
_BOUNDLESS_VARIANCE = 1e36


class Mean(NamedTuple):
    """A running mean of `size` pytrees. At size 0 its value counts for nothing."""

    value: Any
    size: Int[Array, ""]

    def including(self, tree: Any) -> "Mean":
        share = 1 / (self.size + 1)

        def blend(old: Array, new: Array) -> Array:
            return jnp.where(self.size == 0, new, old + share * (new - old))

        return Mean(jax.tree.map(blend, self.value, tree), self.size + 1)


class RunningMeanStd(eqx.Module):
    """The mean and variance of all samples so far. `rules` is the version of the scaling rules that a run keeps."""

    samples: Float[Array, ""]
    mean: Float[Array, "*shape"]
    variance: Float[Array, "*shape"]
    rules: int = eqx.field(static=True, default=RULES)

    @staticmethod
    def empty(shape: tuple[int, ...] = (), rules: int = RULES) -> "RunningMeanStd":
        return RunningMeanStd(jnp.float32(0), jnp.zeros(shape), jnp.ones(shape), rules)

    def including(self, batch: Real[Array, "batch *shape"]) -> "RunningMeanStd":
        """Returns the moments with `batch` taken in, by the pairwise formula of Chan, Golub and LeVeque."""
        batch = batch.astype(jnp.float32)
        count = self.samples + len(batch)
        share = len(batch) / count
        shift = batch.mean(0) - self.mean
        variance = (1 - share) * (self.variance + share * shift**2) + share * batch.var(0)
        return RunningMeanStd(count, self.mean + share * shift, variance, self.rules)

    def including_robustly(self, batch: Real[Array, "batch *shape"], *, whole_rollout: bool) -> "RunningMeanStd":
        """Returns the moments with `batch` taken in, where an outlier counts as the clipped value that a network sees.

        An outlier that came before there was a scale to judge it by is forgotten, once a whole rollout shows it up.
        """
        if self.rules == 1:
            return self.including(batch)
        deviation = batch - self.mean
        outlier = self.varies & (self.samples >= _LEAST_SAMPLES) & (jnp.abs(deviation) > _OUTLIER * self.std)
        clipped = jnp.where(outlier, self.mean + CLIP * jnp.sign(deviation) * self.std, batch)
        updated = self.including(clipped)
        if not whole_rollout:
            return updated
        of_batch = RunningMeanStd.empty(self.mean.shape).including(batch)
        largest = jnp.abs(batch.astype(float)).max(0)
        stale = of_batch.varies & (self.samples > 0) & (self.std > _STALE_OBSERVATIONS * largest)
        mean = jnp.where(stale, of_batch.mean, updated.mean)
        variance = jnp.where(stale, of_batch.variance, updated.variance)
        return RunningMeanStd(updated.samples, mean, variance, self.rules)

    @property
    def varies(self) -> Bool[Array, "*shape"]:
        """Whether the data varies by more than rounding would make a constant seem to."""
        return self.variance > (1e-6 * self.mean) ** 2

    @property
    def std(self) -> Float[Array, "*shape"]:
        """The standard deviation, with a floor against dividing by zero that gives way to data that is really tiny."""
        if self.rules == 1:
            return jnp.sqrt(self.variance + VARIANCE_FLOOR)
        floor = jnp.where(self.varies, jnp.minimum(self.variance, VARIANCE_FLOOR), VARIANCE_FLOOR)
        return jnp.sqrt(self.variance + floor)


class RewardScale(NamedTuple):
    """The running spread of discounted returns, which rewards are divided by."""

    moments: RunningMeanStd
    returns: Float[Array, " envs"]
    """The discounted return so far of each copy's episode."""
    unit: Float[Array, ""] | None
    """The power of two that `moments` and `returns` count in: 1, unless squared returns would leave float32."""
    calm: Any
    """The episodes of each copy since the last reward that was large enough to bear the scale out."""
    has_forgotten: Bool[Array, ""] | None = None
    """Whether a huge reward has been taken for an outlier. If another comes, they are part of the task."""
    centre: RewardCentre | None = None

    @staticmethod
    def start(envs: int, rules: int = RULES, *, centred: bool = False) -> "RewardScale":
        return RewardScale(
            moments=RunningMeanStd.empty((), rules),
            returns=jnp.zeros(envs),
            unit=None if rules == 1 else jnp.float32(1),
            calm=None if rules == 1 else jnp.float32(0),
            has_forgotten=None if rules < 3 else jnp.array(False),
            centre=RewardCentre.start(envs) if centred else None,
        )

    def starting_from(self, source: "RewardScale") -> "RewardScale":
        """Returns the statistics of `source`, for this scale's own episodes."""
        if self.centre is None or source.centre is None:
            return source._replace(returns=self.returns, centre=self.centre)
        return source._replace(returns=self.returns, centre=source.centre.in_other_episodes(len(self.returns)))

    def normalise(self, steps: Transition, gamma: float) -> tuple["RewardScale", Float[Array, "time envs"]]:
        """Takes in `steps`, whose axes are time and copy. Returns the new scale, and their rewards on it."""
        rewards = steps.after.reward
        first = steps.before.first
        scale = self if self.unit is None else self._restarted_if_due(rewards, first, self.unit)
        if scale.unit is not None:
            rewards = rewards / scale.unit
        if scale.centre is not None:
            centre = scale.centre.including(rewards, first=first, terminated=steps.terminated)
            rewards = rewards - centre.offset
            scale = scale._replace(centre=centre)
        returns = returns_so_far(carried=scale.returns, rewards=rewards, first=first, gamma=gamma)
        moments = scale.moments.including(returns.ravel())
        scale = scale._replace(moments=moments, returns=returns[-1])
        return scale, rewards / moments.std

    def _restarted_if_due(self, rewards: Array, first: Array, unit: Array) -> "RewardScale":
        """Starts the scale afresh if rewards have long been tiny beside it, or if they need another unit."""
        moments = self.moments
        largest = jnp.abs(rewards).max()
        stale = (moments.samples > 0) & (moments.std > _STALE_RETURNS * largest / unit)
        calm = jnp.where(stale, self.calm + first.sum(axis=0).mean() + len(first) / _LONG_EPISODE, 0)
        blank = (moments.samples == 0) | ((moments.variance == 0) & (moments.mean == 0))
        _, exponent = jnp.frexp(largest)
        fitting_unit = jnp.where(jnp.abs(exponent) > _MOST_EXPONENT, jnp.ldexp(1.0, exponent - 1), 1)

        long_stale = stale & (self.calm >= _STALE_EPISODES) & ~blank
        fresh = RewardScale.start(len(self.returns), moments.rules, centred=self.centre is not None)
        if self.has_forgotten is not None:
            long_stale &= ~self.has_forgotten
            fresh = fresh._replace(has_forgotten=self.has_forgotten | long_stale)
        beyond_unit = largest / unit > _MOST_UNITS
        restart = long_stale | beyond_unit | (blank & (fitting_unit != unit))
        return select(restart & (largest > 0), fresh._replace(unit=fitting_unit), self._replace(calm=calm))


class Constants(NamedTuple):
    """Which numbers of an array have only ever had one value. Moments are rounded, so they cannot tell."""

    latest: Float[Array, "*shape"]
    constant: Bool[Array, "*shape"]

    def including(self, batch: Real[Array, "batch *shape"], *, is_first: Bool[Array, ""]) -> "Constants":
        batch = batch.astype(jnp.float32)
        expected = jnp.where(is_first, batch[0], self.latest)
        return Constants(batch[-1], (is_first | self.constant) & (batch == expected).all(axis=0))

    def ignored_in(self, moments: RunningMeanStd) -> RunningMeanStd:
        """Returns moments under which a constant is standardised as it always was, whatever its value is now."""
        standardised = jnp.clip((self.latest - moments.mean) / moments.std, -CLIP, CLIP)
        mean = jnp.where(self.constant, self.latest - standardised * _BOUNDLESS_VARIANCE**0.5, moments.mean)
        variance = jnp.where(self.constant, _BOUNDLESS_VARIANCE, moments.variance)
        return RunningMeanStd(moments.samples, mean, variance, moments.rules)


class Normaliser(NamedTuple):
    """A normaliser standardises the Box arrays of an observation, and leaves images and choices as they are."""

    moments: tuple[RunningMeanStd | None, ...]
    """One entry for each array of the observation, which is `None` if that array is left alone."""
    constants: tuple[Constants | None, ...] | None = None
    """These are kept beside running moments, from the third version of the rules on."""
    unvaried: tuple[Unvaried | None, ...] | None = None
    """The same for choices and images, which have no moments."""
    hidden: tuple[Unvaried | None, ...] | None = None
    """What `unvaried` has become in a finished policy."""

    @staticmethod
    def of(spaces: Spaces, enabled: bool) -> "Normaliser":
        """Returns a normaliser that has seen nothing yet. Unless `enabled`, it leaves every array alone."""
        moments = []
        for space in spaces.observation:
            if enabled and _is_scaled(space):
                moments.append(RunningMeanStd.empty(space.shape, spaces.rules))
            else:
                moments.append(None)
        if spaces.rules < 3:
            return Normaliser(tuple(moments))
        constants = (
            None if each is None else Constants(jnp.zeros_like(each.mean), jnp.zeros_like(each.mean, bool))
            for each in moments
        )
        return Normaliser(tuple(moments), tuple(constants), tuple(map(Unvaried.of, spaces.observation)))

    @staticmethod
    def of_settings(spaces: Spaces, settings: Any) -> "Normaliser":
        """Returns the normaliser of an agent whose settings offer a fixed scale in place of running statistics."""
        if settings.scales_observations:
            return Normaliser.fixed(spaces, settings.observation_centres, settings.observation_widths)
        return Normaliser.of(spaces, settings.normalise_observations)

    @staticmethod
    def fixed(spaces: Spaces, centres: Sequence[float], widths: Sequence[float]) -> "Normaliser":
        """Returns a normaliser that subtracts `centres` and divides by `widths`, by default those of the bounds."""
        total = sum(math.prod(space.shape) for space in spaces.observation if _is_scaled(space))
        for name, values in {"observation_centres": centres, "observation_widths": widths}.items():
            if values and len(values) != total:
                raise InputError(f"agent.{name} has {len(values)} numbers, but there are {total} to scale.")

        moments = []
        start = 0
        for space in spaces.observation:
            if _is_scaled(space):
                end = start + math.prod(space.shape)
                moments.append(_fixed_moments(space, centres[start:end], widths[start:end], spaces.rules))
                start = end
            else:
                moments.append(None)
        return Normaliser(tuple(moments))

    def including(self, batch: Observation, *, whole_rollout: bool = False) -> "Normaliser":
        """Returns the normaliser with a batch of observations taken into its statistics."""
        moments = tuple(
            None if old is None else old.including_robustly(array, whole_rollout=whole_rollout)
            for old, array in zip(self.moments, batch, strict=True)
        )
        if self.constants is None or self.unvaried is None:
            return Normaliser(moments)
        constants = tuple(
            None if each is None or old is None else each.including(array, is_first=old.samples == 0)
            for each, old, array in zip(self.constants, self.moments, batch, strict=True)
        )
        unvaried = tuple(
            None if each is None else each.including(array) for each, array in zip(self.unvaried, batch, strict=True)
        )
        return Normaliser(moments, constants, unvaried)

    def ignoring_constants(self) -> "Normaliser":
        """Returns the normaliser of a finished policy, on which a number that never varied has no effect.

        Nothing was learned about such a number, and its tiny deviation would magnify any change in it.
        """
        if self.constants is None:
            return self
        return Normaliser(
            tuple(
                moments if moments is None or constants is None else constants.ignored_in(moments)
                for moments, constants in zip(self.moments, self.constants, strict=True)
            ),
            hidden=self.unvaried,
        )

    def __call__(self, observation: Observation) -> Observation:
        if self.hidden is not None:
            pairs = zip(self.hidden, observation, strict=True)
            observation = tuple(array if each is None else each.restored_in(array) for each, array in pairs)
        return tuple(
            array if moments is None else jnp.clip((array - moments.mean) / moments.std, -CLIP, CLIP)
            for moments, array in zip(self.moments, observation, strict=True)
        )


def ignoring_constants(policies: T) -> T:
    """Returns `policies` with each of their normalisers ignoring the numbers that never varied."""

    def is_normaliser(node: Any) -> bool:
        return isinstance(node, Normaliser)

    return jax.tree.map(
        lambda node: node.ignoring_constants() if is_normaliser(node) else node, policies, is_leaf=is_normaliser
    )


def _is_scaled(space: Any) -> TypeGuard[Box]:
    return isinstance(space, Box) and not space.is_image


def _fixed_moments(box: Box, centres: Sequence[float], widths: Sequence[float], rules: int) -> RunningMeanStd:
    """Returns the moments that scale one Box. Where `centres` or `widths` is empty, its bounds give them."""

    def shaped(values: Any) -> Array:
        return jnp.float32(np.broadcast_to(values, math.prod(box.shape)).reshape(box.shape))

    low = np.clip(box.low, -_WIDEST_BOUND, _WIDEST_BOUND)
    high = np.clip(box.high, -_WIDEST_BOUND, _WIDEST_BOUND)
    centre = shaped(centres if centres else (low + high) / 2)
    width = shaped(widths if widths else np.where(high > low, high - low, 1))
    return RunningMeanStd(samples=jnp.float32(0), mean=centre, variance=width**2, rules=rules)
