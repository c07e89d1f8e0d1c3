"""The layers of Morad et al. (2024), which the memory models and the recurrent Q-network are made of."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxdaw.core.optimiser import parameter
from jaxdaw.networks.layers import Dense, LayerNorm, standardise

Features = Float[Array, "*batch _features"]


def affine(inputs: int, outputs: int, key: PRNGKeyArray, gain: float = 1.0) -> Dense:
    """Returns a dense layer whose weights and biases are drawn uniformly, as PyTorch's are."""
    return Dense(inputs, outputs, initialiser="uniform", gain=gain, key=key)


def uniform_matrix(inputs: int, outputs: int, key: PRNGKeyArray) -> Float[Array, "inputs outputs"]:
    """Returns the weights of such a layer, for a product with no bias."""
    return jax.random.uniform(key, (inputs, outputs), minval=-1) * inputs**-0.5


def split_key(key: PRNGKeyArray | None, count: int) -> list[PRNGKeyArray | None]:
    """Splits a key that is there only while learning."""
    if key is None:
        return [None] * count
    return list(jax.random.split(key, count))


class Block(eqx.Module):
    """A block applies an affine map, layer normalisation, dropout while learning, and a leaky ReLU."""

    dense: Dense
    norm: LayerNorm | None = None
    dropout_rate: Float[Array, ""] | None = parameter(frozen=True, default=None)

    def __call__(self, features: Features, key: PRNGKeyArray | None = None) -> Features:
        features = self.dense(features)
        features = standardise(features) if self.norm is None else self.norm(features)
        if key is not None and self.dropout_rate is not None:
            kept = 1 - jax.lax.stop_gradient(self.dropout_rate)
            features = jnp.where(jax.random.uniform(key, features.shape) < kept, features / kept, 0)
        return jax.nn.leaky_relu(features)


def as_rate(dropout: float | None) -> Float[Array, ""] | None:
    """Returns a dropout rate as the array that a `Block` holds."""
    return None if dropout is None else jnp.float32(dropout)
