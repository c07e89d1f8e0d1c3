"""Running means and variances, and the observation normaliser built on them."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxdaw.core.spaces import Box, Observation, Spaces

CLIP = 10.0
VARIANCE_FLOOR = 1e-8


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

    def including(self, batch: Observation) -> "Normaliser":
        return Normaliser(tuple(m and m.including(x) for m, x in zip(self.moments, batch, strict=True)))

    def __call__(self, observation: Observation) -> Observation:
        return tuple(
            array if moments is None else jnp.clip((array - moments.mean) / moments.std, -CLIP, CLIP)
            for moments, array in zip(self.moments, observation, strict=True)
        )
