"""Running means and variances, and the observation normaliser built on them."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxdaw.core.returns import returns_so_far
from jaxdaw.core.spaces import Box, Observation, Spaces
from jaxdaw.errors import InputError

CLIP = 10.0
VARIANCE_FLOOR = 1e-8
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


class RunningMeanStd(NamedTuple):
    samples: Float[Array, ""]
    mean: Float[Array, "*shape"]
    variance: Float[Array, "*shape"]

    @staticmethod
    def empty(shape: tuple[int, ...] = ()) -> "RunningMeanStd":
        return RunningMeanStd(jnp.float32(0), jnp.zeros(shape), jnp.ones(shape))

    def including(self, batch: Float[Array, "batch *shape"]) -> "RunningMeanStd":
        """The moments of all data so far (the pairwise formula of Chan, Golub and LeVeque)."""
        batch = batch.astype(jnp.float32)
        count = self.samples + len(batch)
        share, shift = len(batch) / count, batch.mean(0) - self.mean
        variance = (1 - share) * (self.variance + share * shift**2) + share * batch.var(0)
        return RunningMeanStd(count, self.mean + share * shift, variance)

    @property
    def std(self) -> Float[Array, "*shape"]:
        return jnp.sqrt(self.variance + VARIANCE_FLOOR)


class RewardScale(NamedTuple):
    moments: RunningMeanStd
    returns: Float[Array, " envs"]

    @staticmethod
    def start(envs: int) -> "RewardScale":
        return RewardScale(RunningMeanStd.empty(), jnp.zeros(envs))

    def normalise(
        self, rewards: Float[Array, "time envs"], first: Bool[Array, "time envs"], gamma: float
    ) -> tuple["RewardScale", Float[Array, "time envs"]]:
        """Divides rewards by the running spread of discounted returns, these included."""
        returns = returns_so_far(carried=self.returns, rewards=rewards, first=first, gamma=gamma)
        moments = self.moments.including(returns.ravel())
        return RewardScale(moments, returns[-1]), jnp.clip(rewards / moments.std, -CLIP, CLIP)


class Normaliser(NamedTuple):
    """Standardises the Box arrays of an observation, but not images or choices."""

    moments: tuple[RunningMeanStd | None, ...]

    @staticmethod
    def of(spaces: Spaces, enabled: bool) -> "Normaliser":
        return Normaliser(
            tuple(
                RunningMeanStd.empty(space.shape) if enabled and isinstance(space, Box) and not space.is_image else None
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
            return RunningMeanStd(jnp.float32(0), centre, width**2)

        filled = map(moments, boxes, ends, ends[1:])
        return Normaliser(tuple(each and next(filled) for each in empty))

    def including(self, batch: Observation) -> "Normaliser":
        return Normaliser(tuple(m and m.including(x) for m, x in zip(self.moments, batch, strict=True)))

    def __call__(self, observation: Observation) -> Observation:
        return tuple(
            array if moments is None else jnp.clip((array - moments.mean) / moments.std, -CLIP, CLIP)
            for moments, array in zip(self.moments, observation, strict=True)
        )
