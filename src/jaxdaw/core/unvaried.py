"""Finds the choices, and the channels of images, that never varied in training, and hides any later change in them."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Shaped

from jaxdaw.core.spaces import Box, Space


class Unvaried(NamedTuple):
    """What has only ever had one value, in an array that is not standardised.

    A convolution shares its weights among the pixels, so an image has one entry for each channel.
    """

    value: Shaped[Array, "*shape"]
    """It is 0 wherever there has been another."""
    constant: Bool[Array, "*shape"]
    is_blank: Bool[Array, ""]

    @staticmethod
    def of(space: Space) -> "Unvaried | None":
        shape = list(space.shape)
        if isinstance(space, Box):
            if not space.is_image:
                return None
            for axis in space.image_axes:
                shape[axis] = 1
        return Unvaried(jnp.zeros(shape, space.stored_dtype), jnp.zeros(shape, bool), jnp.array(True))

    def including(self, batch: Shaped[Array, "batch ..."]) -> "Unvaried":
        shape = self.value.shape
        first = batch[0][tuple(map(slice, shape))].astype(self.value.dtype)
        expected = jnp.where(self.is_blank, first, self.value)
        shared_axes = [axis + 1 for axis, size in enumerate(shape) if size == 1]
        agrees = (batch == expected[None]).all(axis=(0, *shared_axes)).reshape(shape)
        constant = (self.is_blank | self.constant) & agrees
        return Unvaried(jnp.where(constant, expected, jnp.zeros_like(expected)), constant, jnp.array(False))

    def restored_in(self, array: Shaped[Array, "..."]) -> Shaped[Array, "..."]:
        """Returns `array`, which may be a batch, with each constant at the value that was learned from."""
        constant = jnp.broadcast_to(self.constant, array.shape)
        return jnp.where(constant, jnp.broadcast_to(self.value.astype(array.dtype), array.shape), array)
