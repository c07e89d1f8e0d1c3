"""Turns an observation of any supported space into one vector of features."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, Shaped

from jaxdaw.core.optimiser import parameter
from jaxdaw.core.spaces import Box, Choices, Observation, Space, Spaces, name_of
from jaxdaw.errors import InputError
from jaxdaw.networks.convolutions import Convolution
from jaxdaw.networks.layers import HIDDEN_GAIN, Dense, LayerNorm
from jaxdaw.networks.precision import in_precision, precision_field
from jaxdaw.settings.groups import Network

# Each layer's channels, kernel and stride. minatar is from Young and Tian (2019), and nature from Mnih et al. (2015).
_CNNS: dict[str, tuple[tuple[int, int, int], ...]] = {
    "minatar": ((16, 3, 1),),
    "small": ((16, 6, 3), (32, 3, 2)),
    "nature": ((32, 8, 4), (64, 4, 2), (64, 3, 1)),
}


class ImageEncoder(eqx.Module):
    """Scales an image by its upper bound, passes it through convolutions, and flattens the result."""

    layers: list[Convolution]
    norms: list[LayerNorm] | None
    space: Box = eqx.field(static=True)
    size: int = eqx.field(static=True)
    precision: str = precision_field()

    def __init__(self, space: Box, settings: Network, key: PRNGKeyArray) -> None:
        _, height, width, channels = _channels_last(space, np.empty((0, *space.shape))).shape
        cnn = _choose_cnn(settings, height, width)
        small = cnn == "small"
        shapes = _CNNS[cnn] if settings.convolutions else ()
        layers = []
        for index, (outputs, kernel, stride) in enumerate(shapes):
            layer_key = jax.random.fold_in(key, index)
            dense = Dense(kernel**2 * channels, outputs, settings.initialiser, gain=HIDDEN_GAIN, key=layer_key)
            layer = Convolution(dense, kernel, stride, by_patches=small, edges=small and index == 0)
            layers.append(layer)
            height = layer.output_side(height)
            width = layer.output_side(width)
            channels = outputs

        self.layers = layers
        # In the small network, norms would take a quarter of the time and teach it nothing sooner.
        normed = settings.layer_norm and not small
        self.norms = [LayerNorm(len(layer.dense.bias)) for layer in layers] if normed else None
        self.space = space
        self.size = height * width * channels
        self.precision = settings.precision

    def __call__(self, images: Shaped[Array, "batch ..."]) -> Float[Array, "batch features"]:
        features = _channels_last(self.space, images)
        # The first layer applies the scale. Without any layer, the last line does.
        scale = 1 / max(*self.space.high, 1)
        for index, layer in enumerate(in_precision(self.layers, self.precision)):
            features = layer(features, scale)
            scale = 1.0
            if self.norms is not None:
                features = self.norms[index](features)
            features = jax.nn.relu(features)
        return scale * features.astype(jnp.float32).reshape(len(images), -1)


class Encoder(eqx.Module):
    """Flattens boxes, one-hot encodes choices and convolves images. It may add Fourier features of the result."""

    images: list[ImageEncoder | None]
    """An encoder for each array of the observation that is an image, and `None` for the others."""
    frequencies: Float[Array, "features waves"] | None = parameter(frozen=True)
    spaces: tuple[Space, ...] = eqx.field(static=True, kw_only=True)
    size: int = eqx.field(static=True, kw_only=True)

    def __init__(self, spaces: tuple[Space, ...], settings: Network, key: PRNGKeyArray) -> None:
        wave_key, *image_keys = jax.random.split(key, len(spaces) + 1)
        images = []
        size = 0
        for space, image_key in zip(spaces, image_keys, strict=True):
            if isinstance(space, Box) and space.is_image:
                image = ImageEncoder(space, settings, image_key)
                images.append(image)
                size += image.size
            else:
                images.append(None)
                size += flat_width(space)
        waves = settings.fourier_features // 2
        self.images = images
        self.frequencies = settings.fourier_scale * jax.random.normal(wave_key, (size, waves)) if waves > 0 else None
        self.spaces = spaces
        self.size = size + 2 * waves

    def __call__(self, observation: Observation) -> Float[Array, "batch features"]:
        pieces = [
            flat_features(space, array) if image is None else image(array)
            for space, image, array in zip(self.spaces, self.images, observation, strict=True)
        ]
        features = jnp.concatenate(pieces, axis=1)
        if self.frequencies is None:
            return features
        phases = jax.lax.stop_gradient(features @ self.frequencies)
        return jnp.concatenate([features, jnp.sin(phases), jnp.cos(phases)], axis=1)


def flat_width(space: Space) -> int:
    """Returns how many numbers `flat_features` makes of one array."""
    return sum(space.sizes) if isinstance(space, Choices) else math.prod(space.shape)


def flat_features(space: Space, array: Array) -> Float[Array, "batch features"]:
    """Flattens a batch of arrays into floats, with each choice one-hot encoded."""
    array = array.reshape(len(array), -1)
    if isinstance(space, Choices):
        # Each feature says whether one of the choices has one of its values.
        values = np.concatenate([start + np.arange(n) for start, n in zip(space.starts, space.sizes, strict=True)])
        if len(space.sizes) > 1:
            choice_of_feature = np.repeat(np.arange(len(space.sizes)), space.sizes)
            array = array[:, choice_of_feature]
        array = array == values
    return array.astype(jnp.float32)


def describe_encoders(policy: Any, spaces: Spaces) -> list[str]:
    """Returns a sentence for each array with more than one axis, on how jaxdaw's networks in `policy` read it."""
    nodes = jax.tree.leaves(policy, is_leaf=lambda node: isinstance(node, Encoder))
    encoders = [node for node in nodes if isinstance(node, Encoder)]
    if not encoders:
        return []
    return [
        f"{name_of(path)} of shape {space.shape} is read {_how_read(space, image)}."
        for space, path, image in zip(spaces.observation, spaces.paths, encoders[0].images, strict=True)
        if len(space.shape) > 1
    ]


def _how_read(space: Space, image: ImageEncoder | None) -> str:
    if image is None or not image.layers:
        return f"as {flat_width(space):,} plain numbers, by an MLP"
    height, width = (space.shape[axis] for axis in image.space.image_axes)
    channels = math.prod(space.shape) // (height * width)
    noun = "channels" if channels > 1 else "channel"
    return f"as a {height}x{width} image of {channels} {noun}, by convolutions"


def _choose_cnn(settings: Network, height: int, width: int) -> str:
    """Returns the name of the network for images of this size, and refuses a named one that they are too small for."""
    side = min(height, width)
    if settings.cnn == "auto":
        return "nature" if side >= _least_side("nature") else "minatar"
    least = _least_side(settings.cnn)
    if settings.convolutions and side < least:
        raise InputError(
            f"The {settings.cnn} cnn needs images of at least {least}x{least}, but these are {height}x{width}. "
            "Set the network's cnn to auto, or make the images larger (on Atari, the options height and width)."
        )
    return settings.cnn


def _least_side(cnn: str) -> int:
    """Returns the side of the smallest image that leaves one pixel after all of the network's layers."""
    side = 1
    for _, kernel, stride in reversed(_CNNS[cnn]):
        side = (side - 1) * stride + kernel
    return side


def _channels_last(space: Box, images: Any) -> Any:
    """Gives a batch of images the axes batch, height, width and channel. All their other axes become channels."""
    height, width = (images.ndim + axis for axis in space.image_axes)
    others = [axis for axis in range(1, images.ndim) if axis not in (height, width)]
    moved = images.transpose(0, height, width, *others)
    return moved.reshape(*moved.shape[:3], math.prod(moved.shape[3:]))
