"""Turns an observation of any supported space into one vector of features."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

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
    layers: list[Convolution]
    norms: list[LayerNorm] | None
    space: Box = eqx.field(static=True)
    size: int = eqx.field(static=True)
    precision: str = precision_field()

    def __init__(self, space: Box, settings: Network, key: PRNGKeyArray) -> None:
        self.space, self.layers, self.precision = space, [], settings.precision
        *sides, channels = _channels_last(space, np.empty((0, *space.shape))).shape[1:]
        name = settings.cnn
        if name == "auto":
            name = "nature" if min(sides) >= _least_side("nature") else "minatar"
        elif settings.convolutions and min(sides) < (least := _least_side(name)):
            raise InputError(
                f"The {name} cnn needs images of at least {least}x{least}, but these are {sides[0]}x{sides[1]}. "
                "Set the network's cnn to auto, or make the images larger (on Atari, the options height and width)."
            )
        small = name == "small"
        for index, (outputs, kernel, stride) in enumerate(_CNNS[name] if settings.convolutions else ()):
            own_key = jax.random.fold_in(key, index)
            dense = Dense(kernel**2 * channels, outputs, settings.initialiser, HIDDEN_GAIN, own_key)
            self.layers.append(Convolution(dense, kernel, stride, by_patches=small, edges=small and not index))
            sides, channels = [self.layers[-1].output_side(side) for side in sides], outputs
        self.size = math.prod(sides) * channels
        # In the small one, they would take a quarter of the time and teach it nothing sooner.
        normed = settings.layer_norm and not small
        self.norms = [LayerNorm(len(layer.dense.bias)) for layer in self.layers] if normed else None

    def __call__(self, images: Array) -> Float[Array, "batch features"]:
        features, scale = _channels_last(self.space, images), 1 / max(*self.space.high, 1)
        for index, layer in enumerate(in_precision(self.layers, self.precision)):
            features, scale = layer(features, scale), 1.0
            features = jax.nn.relu(self.norms[index](features) if self.norms else features)
        return scale * features.astype(jnp.float32).reshape(len(images), -1)


class Encoder(eqx.Module):
    """Flattens boxes, one-hot encodes choices and convolves images."""

    images: list[ImageEncoder | None]
    frequencies: Float[Array, "features waves"] | None = parameter(frozen=True)
    spaces: tuple[Space, ...] = eqx.field(static=True, kw_only=True)
    size: int = eqx.field(static=True, kw_only=True)

    def __init__(self, spaces: tuple[Space, ...], settings: Network, key: PRNGKeyArray) -> None:
        wave_key, *keys = jax.random.split(key, len(spaces) + 1)
        self.spaces = spaces
        self.images = [
            ImageEncoder(space, settings, key) if isinstance(space, Box) and space.is_image else None
            for space, key in zip(spaces, keys, strict=True)
        ]
        size = sum(image.size if image else flat_width(s) for s, image in zip(spaces, self.images, strict=True))
        waves = settings.fourier_features // 2
        self.frequencies = settings.fourier_scale * jax.random.normal(wave_key, (size, waves)) if waves else None
        self.size = size + 2 * waves

    def __call__(self, observation: Observation) -> Float[Array, "batch features"]:
        pieces = zip(self.spaces, self.images, observation, strict=True)
        features = jnp.concatenate([image(x) if image else flat_features(space, x) for space, image, x in pieces], 1)
        if self.frequencies is None:
            return features
        phases = jax.lax.stop_gradient(features @ self.frequencies)
        return jnp.concatenate([features, jnp.sin(phases), jnp.cos(phases)], axis=1)


def _least_side(cnn: str) -> int:
    side = 1
    for _, kernel, stride in reversed(_CNNS[cnn]):
        side = (side - 1) * stride + kernel
    return side


def _channels_last(space: Box, images: Any) -> Any:
    height, width = (images.ndim + axis for axis in space.image_axes)
    others = [axis for axis in range(1, images.ndim) if axis not in (height, width)]
    moved = images.transpose(0, height, width, *others)
    return moved.reshape(*moved.shape[:3], math.prod(moved.shape[3:]))


def describe_encoders(policy: Any, spaces: Spaces) -> list[str]:
    """How our networks in `policy` read each array that has more than one axis."""
    nodes = jax.tree.leaves(policy, is_leaf=lambda node: isinstance(node, Encoder))
    lines = []
    for encoder in [node for node in nodes if isinstance(node, Encoder)][:1]:
        for space, path, image in zip(spaces.observation, spaces.paths, encoder.images, strict=True):
            how = f"as {flat_width(space):,} plain numbers, by an MLP"
            if image and image.layers:
                height, width = (space.shape[axis] for axis in image.space.image_axes)
                channels = math.prod(space.shape) // (height * width)
                how = f"as a {height}x{width} image of {channels} channel{'s' * (channels > 1)}, by convolutions"
            lines += [f"{name_of(path)} of shape {space.shape} is read {how}."] * (len(space.shape) > 1)
    return lines


def flat_width(space: Space) -> int:
    return sum(space.sizes) if isinstance(space, Choices) else math.prod(space.shape)


def flat_features(space: Space, array: Array) -> Float[Array, "batch features"]:
    array = array.reshape(len(array), -1)
    if isinstance(space, Choices):
        owner = np.repeat(np.arange(len(space.sizes)), space.sizes)
        value = np.concatenate([start + np.arange(n) for start, n in zip(space.starts, space.sizes, strict=True)])
        array = (array if len(space.sizes) == 1 else array[:, owner]) == value
    return array.astype(jnp.float32)
