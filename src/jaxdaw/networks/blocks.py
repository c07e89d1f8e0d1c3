"""The layers of Morad et al. (2024), which the memory models and the recurrent Q-network are made of."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxdaw.core.optimiser import parameter
from jaxdaw.networks.layers import Dense, LayerNorm, standardise

Features = Float[Array, "*batch _features"]


def affine(inputs: int, outputs: int, key: PRNGKeyArray, gain: float = 1.0) -> Dense:
    return Dense(inputs, outputs, "uniform", gain, key)


def uniform_matrix(inputs: int, outputs: int, key: PRNGKeyArray) -> Float[Array, "inputs outputs"]:
    return jax.random.uniform(key, (inputs, outputs), minval=-1) * inputs**-0.5


def split_key(key: PRNGKeyArray | None, count: int) -> list[PRNGKeyArray | None]:
    return [None] * count if key is None else list(jax.random.split(key, count))


class Block(eqx.Module):
    """An affine map, layer normalisation, dropout while learning, and a leaky ReLU."""

    dense: Dense
    norm: LayerNorm | None = None
    dropout_rate: Float[Array, ""] | None = parameter(frozen=True, default=None)

    def __call__(self, features: Features, key: PRNGKeyArray | None = None) -> Features:
        features = (self.norm or standardise)(self.dense(features))
        if key is not None and self.dropout_rate is not None:
            kept = 1 - jax.lax.stop_gradient(self.dropout_rate)
            features = jnp.where(jax.random.uniform(key, features.shape) < kept, features / kept, 0)
        return jax.nn.leaky_relu(features)


def as_rate(dropout: float | None) -> Float[Array, ""] | None:
    return None if dropout is None else jnp.float32(dropout)
