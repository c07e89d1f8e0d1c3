"""Running means and variances, and the observation normaliser built on them."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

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


class Moments(NamedTuple):
    samples: Float[Array, ""]
    mean: Float[Array, "*shape"]
    variance: Float[Array, "*shape"]

    @staticmethod
    def empty(shape: tuple[int, ...] = ()) -> "Moments":
        return Moments(jnp.float32(0), jnp.zeros(shape), jnp.ones(shape))

    def including(self, batch: Float[Array, "batch *shape"]) -> "Moments":
        """The moments of all data so far (the pairwise formula of Chan, Golub and LeVeque)."""
        batch = batch.astype(jnp.float32)
        count = self.samples + len(batch)
        share, shift = len(batch) / count, batch.mean(0) - self.mean
        variance = (1 - share) * (self.variance + share * shift**2) + share * batch.var(0)
        return Moments(count, self.mean + share * shift, variance)

    @property
    def std(self) -> Float[Array, "*shape"]:
        return jnp.sqrt(self.variance + VARIANCE_FLOOR)


class Normaliser(NamedTuple):
    """Standardises the Box arrays of an observation, but not images or choices."""

    moments: tuple[Moments | None, ...]

    @staticmethod
    def of(spaces: Spaces, enabled: bool) -> "Normaliser":
        return Normaliser(
            tuple(
                Moments.empty(space.shape) if enabled and isinstance(space, Box) and not space.is_image else None
                for space in spaces.observation
            )
        )

    @staticmethod
    def fixed(spaces: Spaces, centres: Sequence[float], widths: Sequence[float]) -> "Normaliser":
        """Subtracts `centres` and divides by `widths`. Where none are given, they are those of the bounds."""
        empty = Normaliser.of(spaces, True).moments
        boxes = [space for space, moments in zip(spaces.observation, empty, strict=True) if moments]
        ends = np.cumsum([0, *(math.prod(box.shape) for box in boxes)])
        for name, values in {"observation_centres": centres, "observation_widths": widths}.items():
            if values and len(values) != ends[-1]:
                raise InputError(
                    f"agent.{name} has {len(values)} numbers, but the observation has {ends[-1]} to scale."
                )

        def moments(box: Any, start: int, end: int) -> Moments:
            low, high = (np.clip(bound, -_WIDEST_BOUND, _WIDEST_BOUND) for bound in (box.low, box.high))
            pair = centres[start:end] or (low + high) / 2, widths[start:end] or np.where(high > low, high - low, 1)
            centre, width = (jnp.float32(np.broadcast_to(x, end - start).reshape(box.shape)) for x in pair)
            return Moments(jnp.float32(0), centre, width**2)

        filled = map(moments, boxes, ends, ends[1:])
        return Normaliser(tuple(each and next(filled) for each in empty))

    def including(self, batch: Observation) -> "Normaliser":
        return Normaliser(tuple(m and m.including(x) for m, x in zip(self.moments, batch, strict=True)))

    def __call__(self, observation: Observation) -> Observation:
        return tuple(
            array if moments is None else jnp.clip((array - moments.mean) / moments.std, -CLIP, CLIP)
            for moments, array in zip(self.moments, observation, strict=True)
        )
