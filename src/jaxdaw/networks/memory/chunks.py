"""What the chunked forms share. Steps within a chunk meet in matrix products, and a state passes between chunks."""

import math
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Shaped

from jaxdaw.networks.memory.protocol import Firsts


def to_chunks(
    steps: Shaped[Array, "time batch heads *rest"], size: int
) -> Shaped[Array, "chunks batch heads size *rest"]:
    """The last is filled with zeros, which stand for steps that write nothing and forget nothing."""
    steps = jnp.pad(steps, [(0, -len(steps) % size)] + [(0, 0)] * (steps.ndim - 1))
    return jnp.moveaxis(steps.reshape(-1, size, *steps.shape[1:]), 1, 3)


def from_chunks(chunks: Float[Array, "chunks batch heads size n"], time: int) -> Float[Array, "time batch heads n"]:
    steps = jnp.moveaxis(chunks, 3, 1)
    return steps.reshape(-1, *steps.shape[2:])[:time]


def times(
    left: Float[Array, "*#batch rows inner"], right: Float[Array, "*#batch inner n"]
) -> Float[Array, "*batch rows n"]:
    return jnp.matmul(left, right, precision="highest")


class Fading(NamedTuple):
    """The share of something that is left at each step of a chunk. It is zero once an episode has started since."""

    of_step: Float[Array, "chunks batch heads size size"]
    """Of what the column's step wrote, at the row's."""
    of_state: Float[Array, "chunks batch heads size 1"]
    """Of the state that the chunk began with."""

    @staticmethod
    def within_chunks(log_decay: Float[Array, "time batch heads"], first: Firsts, size: int) -> "Fading":
        episode = to_chunks(first[..., None], size).cumsum(axis=-1)
        reaches = (episode[..., None] == episode[..., None, :]) & np.tri(size, dtype=bool)
        # Summed within episodes alone: across them, gradients would cancel only up to rounding.
        total = jnp.where(reaches, to_chunks(log_decay, size)[..., None, :], 0).sum(axis=-1, keepdims=True)
        of_step = jnp.exp(jnp.where(reaches, total - total.mT, -jnp.inf))
        return Fading(of_step, jnp.where(episode[..., None] == 0, jnp.exp(total), 0))

    @property
    def at_end(self) -> Float[Array, "chunks batch heads size 1"]:
        """Of what each step wrote."""
        return self.of_step[..., -1, :, None]


class Forgetting(eqx.Module):
    """Mamba-2's decay: each head has a rate, and the input says how much time passes."""

    log_rate: Float[Array, " heads"]

    def __init__(self, heads: int, longest: int) -> None:
        """Heads first remember for 2 up to `longest` steps, so some suit the task whatever its length."""
        self.log_rate = -jnp.linspace(math.log(longest), math.log(2), heads)

    def __call__(self, gate: Float[Array, "time batch heads"]) -> tuple[Array, Array]:
        """The time that passes, and the logarithm of the share that is kept."""
        passed = jax.nn.softplus(gate) / math.log(2)
        return passed, -passed * jnp.exp(self.log_rate)


def unit(vectors: Float[Array, "*batch n"]) -> Float[Array, "*batch n"]:
    return vectors * jax.lax.rsqrt((vectors**2).sum(axis=-1, keepdims=True) + 1e-6)
