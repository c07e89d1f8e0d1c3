"""Unpadded convolutions as one matrix product: the gradient of XLA's own is very slow inside a loop on a CPU."""

import math

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, Real

from jaxdaw.networks.layers import Dense, product

Images = Real[Array, "batch height width in"]
Maps = Float[Array, "batch rows columns out"]


class Convolution(eqx.Module):
    """Both forms first make one pixel of each block of pixels that the kernel never splits."""

    dense: Dense
    """Its inputs run over the kernel's rows, then its columns, then the channels."""
    kernel: int = eqx.field(static=True)
    stride: int = eqx.field(static=True)
    by_patches: bool = eqx.field(static=True, default=False)
    """Faster where patches are small. Without it, the stride must divide the kernel."""

    def output_side(self, side: int) -> int:
        return (side - self.kernel) // self.stride + 1

    def __call__(self, images: Images, scale: float = 1.0) -> Maps:
        """Of `images` times `scale`. Bytes are a quarter of the work to rearrange, so they become floats late."""
        return self._of_patches(images, scale) if self.by_patches else self._of_strips(images, scale)

    def _of_patches(self, images: Images, scale: float) -> Maps:
        block, outputs = math.gcd(self.kernel, self.stride), len(self.dense.bias)
        span, step, blocks = self.kernel // block, self.stride // block, _in_blocks(images, block)
        blocks = blocks.reshape(*blocks.shape[:3], -1)
        height, width = ((self.output_side(side) - 1) * step + 1 for side in images.shape[1:3])
        shifts = [blocks[:, i : i + height : step, j : j + width : step] for i in range(span) for j in range(span)]
        weight = scale * self.dense.weight.reshape(span, block, span, -1, outputs).swapaxes(1, 2)
        return product(jnp.concatenate(shifts, axis=-1), weight.reshape(-1, outputs), exact=False) + self.dense.bias

    def _of_strips(self, images: Images, scale: float) -> Maps:
        """The kernel's columns are laid side by side before the product, and its rows are summed after."""
        stride, span, outputs = self.stride, self.kernel // self.stride, len(self.dense.bias)
        blocks = _in_blocks(images, stride)
        height, width = blocks.shape[1:3]
        strips = jnp.stack([blocks[:, :, j : j + width - span + 1] for j in range(span)], axis=3)
        strips = strips.reshape(*strips.shape[:3], -1)
        weight = scale * self.dense.weight.reshape(span, stride, span, -1, outputs).transpose(2, 1, 3, 0, 4)
        # Added here, the bias has a gradient that is a plain sum of columns, which is many times faster.
        bias = jnp.pad(self.dense.bias, (0, (span - 1) * outputs))
        terms = jnp.split(product(strips, weight.reshape(-1, span * outputs), exact=False) + bias, span, axis=-1)
        rows = [term[:, i : i + height - span + 1] for i, term in enumerate(terms)]
        return sum(rows[1:], rows[0])


def _in_blocks(images: Images, side: int) -> Real[Array, "batch rows columns side side in"]:
    height, width = (length // side for length in images.shape[1:3])
    return images[:, : height * side, : width * side].reshape(len(images), height, side, width, side, -1).swapaxes(2, 3)
