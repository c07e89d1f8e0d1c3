"""Dense layers, layer normalisation, and the multi-layer perceptron that is made of them."""

import math
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxdaw.networks.products import product

ACTIVATIONS = {"relu": jax.nn.relu, "tanh": jnp.tanh}
HIDDEN_GAIN = math.sqrt(2)


# For each initialiser that scales by variance, what it divides by and the distribution that it draws from.
_VARIANCE_SCALING: dict[str, tuple[Any, Any]] = {
    "lecun": ("fan_in", "truncated_normal"),
    "glorot": ("fan_avg", "uniform"),
}


def _initial_weight(
    initialiser: str, gain: float, shape: tuple[int, int], key: PRNGKeyArray
) -> Float[Array, "inputs outputs"]:
    if initialiser == "orthogonal":
        draw = jax.nn.initializers.orthogonal(gain)
        # Seeds take turns, because large batches of QR decompositions can deadlock XLA's CPU threads.
        return jax.custom_batching.sequential_vmap(lambda key: draw(key, shape, jnp.float32))(key)
    mode, distribution = _VARIANCE_SCALING[initialiser]
    return jax.nn.initializers.variance_scaling(min(gain, 1) ** 2, mode, distribution)(key, shape, jnp.float32)


class Dense(eqx.Module):
    """An affine map of the last axis."""

    weight: Float[Array, "inputs outputs"]
    bias: Float[Array, " #outputs"]

    def __init__(self, inputs: int, outputs: int, initialiser: str, gain: float, key: PRNGKeyArray) -> None:
        """Draws the weights. `gain` scales orthogonal weights, and can only shrink the others."""
        if initialiser == "uniform":
            drawn = jax.random.uniform(key, (inputs + 1, outputs), minval=-1) * inputs**-0.5
            self.weight = min(gain, 1) * drawn[1:]
            self.bias = drawn[0]
        else:
            self.weight = _initial_weight(initialiser, gain, (inputs, outputs), key)
            self.bias = jnp.zeros(outputs)

    def __call__(self, inputs: Float[Array, "*batch inputs"], exact: bool = True) -> Float[Array, "*batch outputs"]:
        return product(inputs, self.weight, exact) + self.bias


def standardise(features: Float[Array, "*batch features"]) -> Float[Array, "*batch features"]:
    """Applies layer normalisation, with nothing learned."""
    centred = features - features.mean(axis=-1, keepdims=True)
    return centred * jax.lax.rsqrt((centred**2).mean(axis=-1, keepdims=True) + 1e-5)


class LayerNorm(eqx.Module):
    gain: Float[Array, " features"]
    bias: Float[Array, " features"]

    def __init__(self, size: int) -> None:
        self.gain = jnp.ones(size)
        self.bias = jnp.zeros(size)

    def __call__(self, features: Float[Array, "*batch features"]) -> Float[Array, "*batch features"]:
        return standardise(features) * self.gain + self.bias


class MLP(eqx.Module):
    """A multi-layer perceptron, whose `widths` include those of its input and its output."""

    layers: list[Dense]
    norms: list[LayerNorm] | None
    activation: str = eqx.field(static=True)

    def __init__(
        self,
        widths: Sequence[int],
        activation: str,
        initialiser: str,
        output_gain: float,
        key: PRNGKeyArray,
        layer_norm: bool = False,
    ) -> None:
        gains = [HIDDEN_GAIN] * (len(widths) - 2) + [output_gain]
        self.layers = [
            Dense(widths[index], widths[index + 1], initialiser, gain=gain, key=jax.random.fold_in(key, index))
            for index, gain in enumerate(gains)
        ]
        self.norms = [LayerNorm(width) for width in widths[1:-1]] if layer_norm else None
        self.activation = activation

    def __call__(self, features: Float[Array, "*batch inputs"]) -> Float[Array, "*batch outputs"]:
        return self.layers[-1](self.hidden(features), exact=False)

    def hidden(self, features: Float[Array, "*batch inputs"]) -> Float[Array, "*batch width"]:
        """Returns the activations of the last hidden layer."""
        for index, layer in enumerate(self.layers[:-1]):
            features = layer(features, exact=False)
            if self.norms is not None:
                features = self.norms[index](features)
            features = ACTIVATIONS[self.activation](features)
        return features
