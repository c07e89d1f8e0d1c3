"""Unpadded convolutions as one matrix product: the gradient of XLA's own is very slow inside a loop on a CPU."""

import math

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, Real

from jaxdaw.networks.layers import Dense, product

Images = Real[Array, "batch height width in"]
Patches = Real[Array, "batch rows columns patch"]
Maps = Float[Array, "batch rows columns out"]

# Edges are faint beside a whole image.
_EDGE_GAIN = 4


class Convolution(eqx.Module):
    dense: Dense
    """Its inputs run over the kernel's rows, then its columns, then the channels."""
    kernel: int = eqx.field(static=True)
    stride: int = eqx.field(static=True)
    by_patches: bool = eqx.field(static=True, default=False)
    """Faster where patches are small. Without it, the stride must divide the kernel."""
    edges: bool = eqx.field(static=True, default=False)
    """Each channel's kernel sums to zero, so that a plain background does not drown a small object."""

    @property
    def weight(self) -> Float[Array, "patch out"]:
        if not self.edges:
            return self.dense.weight
        by_pixel = self.dense.weight.reshape(self.kernel**2, -1)
        return _EDGE_GAIN * (by_pixel - by_pixel.mean(axis=0)).reshape(self.dense.weight.shape)

    def output_side(self, side: int) -> int:
        return (side - self.kernel) // self.stride + 1

    def __call__(self, images: Images, scale: float = 1.0) -> Maps:
        """Of `images` times `scale`. Bytes are a quarter of the work to rearrange, so they become floats late."""
        if not self.by_patches:
            return self._of_strips(images, scale)
        patches = self._patches_of_bytes(images) if images.dtype == jnp.uint8 else self._patches(images)
        return product(patches, scale * self.weight, exact=False) + self.dense.bias

    def _patches(self, images: Images) -> Patches:
        """Pixels that the kernel never splits are copied together."""
        group, (height, width) = math.gcd(self.kernel, self.stride), map(self.output_side, images.shape[1:3])
        groups = images[:, :, : images.shape[2] // group * group].reshape(
            *images.shape[:2], -1, group * images.shape[3]
        )
        rows = [groups[:, i :: self.stride][:, :height] for i in range(self.kernel)]
        shifts = [
            row[:, :, j :: self.stride // group][:, :, :width] for row in rows for j in range(self.kernel // group)
        ]
        return jnp.concatenate(shifts, axis=-1)

    def _patches_of_bytes(self, images: Images) -> Patches:
        """A column of patches at a time, which XLA copies in whole runs. Its gradient would be slow, but has no use."""
        (height, width), channels = map(self.output_side, images.shape[1:3]), images.shape[3]
        rows = [images.reshape(*images.shape[:2], -1)[:, i :: self.stride][:, :height] for i in range(self.kernel)]

        def column(start: int) -> Real[Array, "batch rows patch"]:
            runs = [row[..., start * channels : (start + self.kernel) * channels] for row in rows]
            return jnp.stack(runs, axis=2).reshape(len(images), height, -1)

        return jnp.stack([column(self.stride * j) for j in range(width)], axis=2)

    def _of_strips(self, images: Images, scale: float) -> Maps:
        """Each block of `stride` pixels a side becomes one pixel, which leaves a small kernel of stride 1.

        Its columns are laid side by side before the product and its rows are summed after, so no whole patch is made.
        """
        stride, span, outputs = self.stride, self.kernel // self.stride, len(self.dense.bias)
        height, width = (side // stride for side in images.shape[1:3])
        blocks = images[:, : height * stride, : width * stride].reshape(len(images), height, stride, width, stride, -1)
        strips = jnp.stack([blocks.swapaxes(2, 3)[:, :, j : j + width - span + 1] for j in range(span)], axis=3)
        strips = strips.reshape(*strips.shape[:3], -1)
        weight = scale * self.weight.reshape(span, stride, span, -1, outputs).transpose(2, 1, 3, 0, 4)
        # Added here, the bias has a gradient that is a plain sum of columns, which is many times faster.
        bias = jnp.pad(self.dense.bias, (0, (span - 1) * outputs))
        terms = jnp.split(product(strips, weight.reshape(-1, span * outputs), exact=False) + bias, span, axis=-1)
        rows = [term[:, i : i + height - span + 1] for i, term in enumerate(terms)]
        return sum(rows[1:], rows[0])
