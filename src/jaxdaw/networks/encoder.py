"""Turns an observation of any supported space into one vector of features."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxdaw.core.optimiser import parameter
from jaxdaw.core.spaces import Box, Choices, Observation, Space
from jaxdaw.networks.layers import HIDDEN_GAIN, Convolution, Dense
from jaxdaw.networks.precision import in_precision, precision_field
from jaxdaw.settings.groups import Network

# Channels, kernel and stride: MinAtar's layer (Young and Tian 2019), and DQN's three (Mnih et al. 2015).
_SMALL_IMAGE = ((16, 3, 1),)
_LARGE_IMAGE = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
_SMALLEST_LARGE_SIDE = 36


class ImageEncoder(eqx.Module):
    layers: list[Convolution]
    space: Box = eqx.field(static=True)
    size: int = eqx.field(static=True)
    precision: str = precision_field()

    def __init__(self, space: Box, settings: Network, key: PRNGKeyArray) -> None:
        self.space, self.layers, self.precision = space, [], settings.precision
        *sides, channels = _channels_last(jnp.empty((0, *space.shape))).shape[1:]
        plan = _LARGE_IMAGE if min(sides) >= _SMALLEST_LARGE_SIDE else _SMALL_IMAGE
        for index, (outputs, kernel, stride) in enumerate(plan if settings.convolutions else ()):
            own_key = jax.random.fold_in(key, index)
            dense = Dense(kernel**2 * channels, outputs, settings.initialiser, HIDDEN_GAIN, own_key)
            self.layers.append(Convolution(dense, kernel, stride))
            sides, channels = [self.layers[-1].output_side(side) for side in sides], outputs
        self.size = math.prod(sides) * channels

    def __call__(self, images: Array) -> Float[Array, "batch features"]:
        features, scale = _channels_last(images), 1 / max(*self.space.high, 1)
        for layer in in_precision(self.layers, self.precision):
            features, scale = jax.nn.relu(layer(features, scale)), 1.0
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


def _channels_last(images: Array) -> Array:
    """Of the two layouts, takes the one whose sides are equal, or else whose channels are fewer."""
    if images.ndim == 3:
        return images[..., None]
    first, middle, last = images.shape[1:]
    channels_first = first != middle and (middle == last or first < last)
    return images.transpose(0, 2, 3, 1) if channels_first else images


def flat_width(space: Space) -> int:
    return sum(space.sizes) if isinstance(space, Choices) else math.prod(space.shape)


def flat_features(space: Space, array: Array) -> Float[Array, "batch features"]:
    array = array.reshape(len(array), -1)
    if isinstance(space, Choices):
        owner = np.repeat(np.arange(len(space.sizes)), space.sizes)
        value = np.concatenate([start + np.arange(n) for start, n in zip(space.starts, space.sizes, strict=True)])
        array = (array if len(space.sizes) == 1 else array[:, owner]) == value
    return array.astype(jnp.float32)
