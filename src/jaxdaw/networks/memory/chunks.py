"""Mamba-2, Gated DeltaNet and attention cut a sequence into chunks, and share these tools for that.

Steps within a chunk meet in matrix products, and a state passes from each chunk to the next.
"""

import math
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Shaped

from jaxdaw.networks.memory.protocol import Firsts

PerHead = Float[Array, "time batch heads"]


def pad_time(steps: Shaped[Array, "time *rest"], *, before: int = 0, after: int = 0) -> Shaped[Array, "padded *rest"]:
    """Adds steps of zeros along the first axis."""
    other_axes = [(0, 0)] * (steps.ndim - 1)
    return jnp.pad(steps, [(before, after), *other_axes])


def to_chunks(
    steps: Shaped[Array, "time batch heads *rest"], size: int
) -> Shaped[Array, "chunks batch heads size *rest"]:
    """Cuts time into chunks. The last is filled with zeros, which are steps that neither write nor forget."""
    steps = pad_time(steps, after=-len(steps) % size)
    return jnp.moveaxis(steps.reshape(-1, size, *steps.shape[1:]), 1, 3)


def from_chunks(chunks: Float[Array, "chunks batch heads size n"], time: int) -> Float[Array, "time batch heads n"]:
    """Joins chunks into their first `time` steps."""
    steps = jnp.moveaxis(chunks, 3, 1)
    return steps.reshape(-1, *steps.shape[2:])[:time]


def matmul(
    left: Float[Array, "*#batch rows inner"], right: Float[Array, "*#batch inner n"]
) -> Float[Array, "*batch rows n"]:
    """Multiplies matrices in full float32, even on a GPU, since a memory would add up the rounding."""
    return jnp.matmul(left, right, precision="highest")


class Fading(NamedTuple):
    """The share of something that is left at each step of a chunk. It is zero once an episode has started since."""

    of_step: Float[Array, "chunks batch heads size size"]
    """The share of what the column's step wrote that is left at the row's step."""
    of_state: Float[Array, "chunks batch heads size 1"]
    """The share that is left of the state that the chunk began with."""

    @staticmethod
    def within_chunks(log_decay: PerHead, first: Firsts, size: int) -> "Fading":
        episode = to_chunks(first[..., None], size).cumsum(axis=-1)
        reaches = (episode[..., None] == episode[..., None, :]) & np.tri(size, dtype=bool)
        # The sums stay within episodes, since across them gradients would cancel only up to rounding.
        total = jnp.where(reaches, to_chunks(log_decay, size)[..., None, :], 0).sum(axis=-1, keepdims=True)
        of_step = jnp.exp(jnp.where(reaches, total - total.mT, -jnp.inf))
        of_state = jnp.where(episode[..., None] == 0, jnp.exp(total), 0)
        return Fading(of_step, of_state)

    @property
    def at_end(self) -> Float[Array, "chunks batch heads size 1"]:
        """The share of what each step wrote that is left at the end of its chunk."""
        return self.of_step[..., -1, :, None]


class Forgetting(eqx.Module):
    """Mamba-2's decay: each head has a rate, and the input says how much time passes."""

    log_rate: Float[Array, " heads"]

    def __init__(self, heads: int, longest: int) -> None:
        """Heads first remember for 2 up to `longest` steps, so some suit the task whatever its length."""
        self.log_rate = -jnp.linspace(math.log(longest), math.log(2), heads)

    def __call__(self, gate: PerHead) -> tuple[PerHead, PerHead]:
        """Returns the time that passes, and the logarithm of the share that is kept."""
        passed = jax.nn.softplus(gate) / math.log(2)
        return passed, -passed * jnp.exp(self.log_rate)


def unit_length(vectors: Float[Array, "*batch n"]) -> Float[Array, "*batch n"]:
    """Scales vectors to a length of 1."""
    return vectors * jax.lax.rsqrt((vectors**2).sum(axis=-1, keepdims=True) + 1e-6)
