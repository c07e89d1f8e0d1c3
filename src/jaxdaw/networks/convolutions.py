"""Unpadded convolutions. On a CPU they are one matrix product, since XLA's own has a very slow gradient in a loop."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Real

from jaxdaw.networks.layers import Dense
from jaxdaw.networks.products import product

Images = Real[Array, "batch height width in"]
Patches = Real[Array, "batch rows columns patch"]
Maps = Float[Array, "batch rows columns out"]

# Edges are faint beside a whole image.
_EDGE_GAIN = 4


class Convolution(eqx.Module):
    """A square convolution of images whose channels come last."""

    dense: Dense
    """This layer's inputs run over the kernel's rows, then its columns, then the channels."""
    kernel: int = eqx.field(static=True)
    stride: int = eqx.field(static=True)
    by_patches: bool = eqx.field(static=True, default=False)
    """Cutting out patches is faster where they are small. Without it, the stride must divide the kernel."""
    edges: bool = eqx.field(static=True, default=False)
    """With this, each channel's kernel sums to zero, so that a plain background does not drown a small object."""

    @property
    def weight(self) -> Float[Array, "patch out"]:
        if not self.edges:
            return self.dense.weight
        by_pixel = self.dense.weight.reshape(self.kernel**2, -1)
        return _EDGE_GAIN * (by_pixel - by_pixel.mean(axis=0)).reshape(self.dense.weight.shape)

    def output_side(self, side: int) -> int:
        return (side - self.kernel) // self.stride + 1

    def __call__(self, images: Images, scale: float = 1.0) -> Maps:
        """Convolves `images` times `scale`."""
        return jax.lax.platform_dependent(
            cpu=lambda: self._as_product(images, scale), default=lambda: self._as_convolution(images, scale)
        )

    def _as_convolution(self, images: Images, scale: float) -> Maps:
        """An accelerator's own library runs this form, in the precision of the weights."""
        weight = scale * self.weight.reshape(self.kernel, self.kernel, images.shape[-1], -1)
        strides = (self.stride, self.stride)
        layout = ("NHWC", "HWIO", "NHWC")
        maps = jax.lax.conv_general_dilated(
            images.astype(weight.dtype), weight, strides, "VALID", dimension_numbers=layout
        )
        return maps.astype(jnp.float32) + self.dense.bias

    def _as_product(self, images: Images, scale: float) -> Maps:
        """Bytes are a quarter of the work to rearrange, so they turn float late."""
        if not self.by_patches:
            return self._by_strips(images, scale)
        patches = self._patches_of_bytes(images) if images.dtype == jnp.uint8 else self._patches(images)
        return product(patches, scale * self.weight, exact=False) + self.dense.bias

    def _patches(self, images: Images) -> Patches:
        """Cuts out every patch. Neighbouring pixels that the kernel never splits are copied together, as a group."""
        batch, image_height, image_width, channels = images.shape
        height = self.output_side(image_height)
        width = self.output_side(image_width)
        group = math.gcd(self.kernel, self.stride)
        groups = images[:, :, : image_width // group * group].reshape(batch, image_height, -1, group * channels)
        rows = [groups[:, top :: self.stride][:, :height] for top in range(self.kernel)]
        pieces = []
        for row in rows:
            for left in range(self.kernel // group):
                pieces.append(row[:, :, left :: self.stride // group][:, :, :width])
        return jnp.concatenate(pieces, axis=-1)

    def _patches_of_bytes(self, images: Images) -> Patches:
        """Cuts out a column of patches at a time, which XLA copies in whole runs.

        The gradient of this form would be slow, but bytes have none.
        """
        batch, image_height, image_width, channels = images.shape
        height = self.output_side(image_height)
        width = self.output_side(image_width)
        rows = [
            images.reshape(batch, image_height, -1)[:, top :: self.stride][:, :height] for top in range(self.kernel)
        ]

        def column(left: int) -> Real[Array, "batch rows patch"]:
            runs = [row[..., left * channels : (left + self.kernel) * channels] for row in rows]
            return jnp.stack(runs, axis=2).reshape(batch, height, -1)

        return jnp.stack([column(self.stride * index) for index in range(width)], axis=2)

    def _by_strips(self, images: Images, scale: float) -> Maps:
        """Convolves without ever making a whole patch.

        Each block of `stride` pixels a side becomes one pixel, which leaves a kernel of side `span` and stride 1.
        Its columns are laid side by side before the product, and its rows are summed after.
        """
        stride = self.stride
        span = self.kernel // stride
        outputs = len(self.dense.bias)
        height = images.shape[1] // stride
        width = images.shape[2] // stride
        blocks = images[:, : height * stride, : width * stride].reshape(len(images), height, stride, width, stride, -1)
        columns = [blocks.swapaxes(2, 3)[:, :, left : left + width - span + 1] for left in range(span)]
        strips = jnp.stack(columns, axis=3)
        strips = strips.reshape(*strips.shape[:3], -1)
        weight = scale * self.weight.reshape(span, stride, span, -1, outputs).transpose(2, 1, 3, 0, 4)
        # Added here, the bias has a gradient that is a plain sum of columns, which is many times faster.
        bias = jnp.pad(self.dense.bias, (0, (span - 1) * outputs))
        products = product(strips, weight.reshape(-1, span * outputs), exact=False) + bias
        terms = jnp.split(products, span, axis=-1)
        rows = [term[:, top : top + height - span + 1] for top, term in enumerate(terms)]
        return sum(rows[1:], start=rows[0])
