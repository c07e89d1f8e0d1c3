"""Linear attention (Katharopoulos et al. 2020). Its state is a sum, so it does not know the order of events."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxdaw.core.scans import linear_scan
from jaxdaw.networks.blocks import affine, uniform_matrix
from jaxdaw.networks.layers import Dense, LayerNorm, standardise
from jaxdaw.networks.memory.protocol import Firsts, Inputs, Outputs
from jaxdaw.networks.products import product
from jaxdaw.settings import memory as settings_of

_Settings = settings_of.LinearAttention | settings_of.StackedLinearAttention


class LinearAttention(eqx.Module):
    """Sums the outer products of values and keys, and reads that sum with a query."""

    keys_and_queries: Float[Array, "width 2*keys"]
    values: Dense
    read: list[Dense]
    skip: Dense
    norm: LayerNorm

    def __init__(self, settings: _Settings, width: int, key: PRNGKeyArray) -> None:
        outputs = settings.keys * settings.values
        keys = jax.random.split(key, 6)
        self.keys_and_queries = uniform_matrix(width, 2 * settings.keys, keys[0])
        self.values = affine(width, settings.values, keys[1])
        self.skip = affine(width, outputs, keys[2])
        self.read = [
            affine(settings.values, outputs, keys[3]),
            affine(outputs, outputs, keys[4]),
            affine(outputs, outputs, keys[5]),
        ]
        self.norm = LayerNorm(outputs)

    def blank(self, batch: int) -> Float[Array, "batch sums keys"]:
        return jnp.zeros((batch, self.values.bias.size + 1, self.keys_and_queries.shape[1] // 2))

    def __call__(self, state: Array, inputs: Inputs, first: Firsts, key: PRNGKeyArray | None) -> tuple[Array, Outputs]:
        positive = 1 + jax.nn.elu(product(inputs, self.keys_and_queries))
        keys, queries = jnp.split(positive, 2, axis=-1)
        # A last value of 1 makes the same sums give the normaliser.
        values = jnp.pad(self.values(inputs), ((0, 0), (0, 0), (0, 1)), constant_values=1)
        states = linear_scan(decay=1, inputs=values[..., None] * keys[..., None, :], resets=first, start=state)
        recalled = (states * queries[..., None, :]).sum(axis=-1)
        hidden = recalled[..., :-1] / jnp.maximum(recalled[..., -1:], 1e-6)
        for dense in self.read[:-1]:
            hidden = jax.nn.leaky_relu(dense(hidden))
        return states[-1], self.norm(self.read[-1](hidden) + self.skip(inputs))


class StackedLinearAttention(eqx.Module):
    """Layers of linear attention, each of which adds to a normalised stream. The output is the last layer's alone."""

    projection: Dense
    layers: list[LinearAttention]

    def __init__(self, settings: settings_of.StackedLinearAttention, width: int, key: PRNGKeyArray) -> None:
        stream_width = settings.keys * settings.values
        keys = jax.random.split(key, settings.layers + 1)
        self.projection = affine(width, stream_width, keys[0])
        self.layers = [LinearAttention(settings, stream_width, layer_key) for layer_key in keys[1:]]

    def blank(self, batch: int) -> list[Array]:
        return [layer.blank(batch) for layer in self.layers]

    def __call__(self, state: list, inputs: Inputs, first: Firsts, key: PRNGKeyArray | None) -> tuple[list, Outputs]:
        states = []
        stream = self.projection(inputs)
        outputs = inputs
        for layer, layer_state in zip(self.layers, state, strict=True):
            layer_state, outputs = layer(layer_state, stream, first, None)
            states.append(layer_state)
            stream = standardise(stream + outputs)
        return states, outputs
