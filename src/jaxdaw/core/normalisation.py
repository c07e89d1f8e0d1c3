"""Running means and variances, and the observation normaliser built on them."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Real

from jaxdaw.core.returns import returns_so_far
from jaxdaw.core.spaces import RULES, Box, Observation, Spaces
from jaxdaw.core.steps import select
from jaxdaw.errors import InputError

CLIP = 10.0
VARIANCE_FLOOR = 1e-8
# Statistics that are this many times wider than all of a rollout owe that to outliers which are past.
_STALE_RETURNS, _STALE_OBSERVATIONS = 3000, 1e4
# For rewards that must hold through two episodes of each copy, where this many ticks count as one too.
_LONG_EPISODE = 2500
# An observation this many standard deviations away is an outlier, once there are enough samples to tell.
_OUTLIER, _LEAST_SAMPLES = 1e4, 16
# SYMPOL's limit on the bounds that observations are scaled by.
_WIDEST_BOUND = 10


class Mean(NamedTuple):
    """The mean of `size` pytrees. At size 0 the value counts for nothing."""

    value: Any
    size: Int[Array, ""]

    def including(self, tree: Any) -> "Mean":
        share = 1 / (self.size + 1)

        def blend(old: Array, new: Array) -> Array:
            return jnp.where(self.size == 0, new, old + share * (new - old))

        return Mean(jax.tree.map(blend, self.value, tree), self.size + 1)


class RunningMeanStd(eqx.Module):
    samples: Float[Array, ""]
    mean: Float[Array, "*shape"]
    variance: Float[Array, "*shape"]
    rules: int = eqx.field(static=True, default=RULES)

    @staticmethod
    def empty(shape: tuple[int, ...] = (), rules: int = RULES) -> "RunningMeanStd":
        return RunningMeanStd(jnp.float32(0), jnp.zeros(shape), jnp.ones(shape), rules)

    def including(self, batch: Real[Array, "batch *shape"]) -> "RunningMeanStd":
        """The moments of all data so far (the pairwise formula of Chan, Golub and LeVeque)."""
        batch = batch.astype(jnp.float32)
        count = self.samples + len(batch)
        share, shift = len(batch) / count, batch.mean(0) - self.mean
        variance = (1 - share) * (self.variance + share * shift**2) + share * batch.var(0)
        return RunningMeanStd(count, self.mean + share * shift, variance, self.rules)

    def including_robustly(self, batch: Real[Array, "batch *shape"], *, whole_rollout: bool) -> "RunningMeanStd":
        """An outlier counts as what the network sees of it. One that came before there was a scale is forgotten."""
        if self.rules == 1:
            return self.including(batch)
        deviation = batch - self.mean
        outlier = self.varies & (self.samples >= _LEAST_SAMPLES) & (jnp.abs(deviation) > _OUTLIER * self.std)
        new = self.including(jnp.where(outlier, self.mean + CLIP * jnp.sign(deviation) * self.std, batch))
        if not whole_rollout:
            return new
        own, size = RunningMeanStd.empty(self.mean.shape).including(batch), jnp.abs(batch.astype(float)).max(0)
        stale = own.varies & (self.samples > 0) & (self.std > _STALE_OBSERVATIONS * size)
        mean, variance = jnp.where(stale, own.mean, new.mean), jnp.where(stale, own.variance, new.variance)
        return RunningMeanStd(new.samples, mean, variance)

    @property
    def varies(self) -> Bool[Array, "*shape"]:
        """By more than rounding would make a constant seem to."""
        return self.variance > (1e-6 * self.mean) ** 2

    @property
    def std(self) -> Float[Array, "*shape"]:
        """The floor keeps a constant from being divided by zero, and gives way to data that is really that small."""
        if self.rules == 1:
            return jnp.sqrt(self.variance + VARIANCE_FLOOR)
        floor = jnp.where(self.varies, jnp.minimum(self.variance, VARIANCE_FLOOR), VARIANCE_FLOOR)
        return jnp.sqrt(self.variance + floor)


class RewardScale(NamedTuple):
    moments: RunningMeanStd
    returns: Float[Array, " envs"]
    unit: Float[Array, ""] | None
    """The others count in this power of two. It is 1, unless the squares of returns would leave float32."""
    calm: Any
    """Episodes for each copy since the last reward that bore the scale out."""

    @staticmethod
    def start(envs: int, rules: int = RULES) -> "RewardScale":
        unit, calm = (None, None) if rules == 1 else (jnp.float32(1), jnp.float32(0))
        return RewardScale(RunningMeanStd.empty((), rules), jnp.zeros(envs), unit, calm)

    def normalise(
        self, rewards: Float[Array, "time envs"], first: Bool[Array, "time envs"], gamma: float
    ) -> tuple["RewardScale", Float[Array, "time envs"]]:
        """Divides rewards by the running spread of discounted returns, these included."""
        old = self if self.unit is None else self._suited_to(rewards, first, self.unit)
        rewards = rewards if old.unit is None else rewards / old.unit
        returns = returns_so_far(carried=old.returns, rewards=rewards, first=first, gamma=gamma)
        moments = old.moments.including(returns.ravel())
        return old._replace(moments=moments, returns=returns[-1]), jnp.clip(rewards / moments.std, -CLIP, CLIP)

    def _suited_to(self, rewards: Array, first: Array, unit: Array) -> "RewardScale":
        """Starts afresh once rewards have long been nothing beside the scale, or are beyond its unit."""
        largest, moments = jnp.abs(rewards).max(), self.moments
        stale = (moments.samples > 0) & (moments.std > _STALE_RETURNS * largest / unit)
        calm = jnp.where(stale, self.calm + first.sum(axis=0).mean() + len(first) / _LONG_EPISODE, 0)
        blank = (moments.samples == 0) | ((moments.variance == 0) & (moments.mean == 0))
        exponent = jnp.frexp(largest)[1]
        own_unit = jnp.where(jnp.abs(exponent) > 30, jnp.ldexp(1.0, exponent - 1), 1)
        restart = (stale & (self.calm >= 2) & ~blank) | (largest / unit > 2.0**40) | (blank & (own_unit != unit))
        fresh = RewardScale.start(len(self.returns))._replace(unit=own_unit)
        return select(restart & (largest > 0), fresh, self._replace(calm=calm))


class Normaliser(NamedTuple):
    """Standardises the Box arrays of an observation, but not images or choices."""

    moments: tuple[RunningMeanStd | None, ...]

    @staticmethod
    def of(spaces: Spaces, enabled: bool) -> "Normaliser":
        return Normaliser(
            tuple(
                RunningMeanStd.empty(space.shape, spaces.rules)
                if enabled and isinstance(space, Box) and not space.is_image
                else None
                for space in spaces.observation
            )
        )

    @staticmethod
    def of_settings(spaces: Spaces, settings: Any) -> "Normaliser":
        """For an agent that offers a fixed scale in place of running statistics."""
        if settings.scales_observations:
            return Normaliser.fixed(spaces, settings.observation_centres, settings.observation_widths)
        return Normaliser.of(spaces, settings.normalise_observations)

    @staticmethod
    def fixed(spaces: Spaces, centres: Sequence[float], widths: Sequence[float]) -> "Normaliser":
        """Subtracts `centres` and divides by `widths`. Where none are given, they are those of the bounds."""
        empty = Normaliser.of(spaces, True).moments
        boxes = [space for space, moments in zip(spaces.observation, empty, strict=True) if moments]
        ends = np.cumsum([0, *(math.prod(box.shape) for box in boxes)])
        for name, values in {"observation_centres": centres, "observation_widths": widths}.items():
            if values and len(values) != ends[-1]:
                raise InputError(f"agent.{name} has {len(values)} numbers, but there are {ends[-1]} to scale.")

        def moments(box: Any, start: int, end: int) -> RunningMeanStd:
            low, high = (np.clip(bound, -_WIDEST_BOUND, _WIDEST_BOUND) for bound in (box.low, box.high))
            pair = centres[start:end] or (low + high) / 2, widths[start:end] or np.where(high > low, high - low, 1)
            centre, width = (jnp.float32(np.broadcast_to(x, end - start).reshape(box.shape)) for x in pair)
            return RunningMeanStd(jnp.float32(0), centre, width**2, spaces.rules)

        filled = map(moments, boxes, ends, ends[1:])
        return Normaliser(tuple(each and next(filled) for each in empty))

    def including(self, batch: Observation, *, whole_rollout: bool = False) -> "Normaliser":
        pairs = zip(self.moments, batch, strict=True)
        return Normaliser(tuple(m and m.including_robustly(x, whole_rollout=whole_rollout) for m, x in pairs))

    def __call__(self, observation: Observation) -> Observation:
        return tuple(
            array if moments is None else jnp.clip((array - moments.mean) / moments.std, -CLIP, CLIP)
            for moments, array in zip(self.moments, observation, strict=True)
        )
