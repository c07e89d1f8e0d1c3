"""Gated DeltaNet (Yang et al. 2025): S = a (I - b k k') S + b k v', read as q' S. It overwrites what a key held.

That is S = a S + k u', where the correction u = b (v - a S' k) moves what the key recalls towards the value.
"""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxdaw.networks.blocks import affine
from jaxdaw.networks.layers import Dense, LayerNorm
from jaxdaw.networks.memory.chunks import Fading, Forgetting, from_chunks, times, to_chunks, unit
from jaxdaw.networks.memory.protocol import Firsts, Inputs, Outputs
from jaxdaw.networks.memory.stack import FeedForward, ShortConvolution, Stack
from jaxdaw.settings.memory import CHUNK_STEPS, GatedDeltaNet

Matrices = Float[Array, "batch heads keys values"]
Keys = Float[Array, "time batch heads keys"]
Values = Float[Array, "time batch heads values"]
Gates = Float[Array, "time batch heads"]
Squares = Float[Array, "*batch size size"]


@jax.custom_jvp
def unit_lower_inverse(lower: Squares) -> Squares:
    """Of the identity plus a strictly lower triangle, by blocks that double. A power series overflows on equal keys."""
    size = lower.shape[-1]
    rows, columns = np.indices((size, size))
    inverse = np.eye(size, dtype=np.float32) - lower * (rows // 2 == columns // 2)
    for level in range(1, (size - 1).bit_length()):
        inverse -= times(times(inverse, lower * ((rows ^ columns) >> level == 1)), inverse)
    return inverse


unit_lower_inverse.defjvps(lambda tangent, inverse, _: -times(times(inverse, tangent), inverse))


def recall(
    state: Matrices, queries: Keys, keys: Keys, values: Values, rate: Gates, log_decay: Gates, first: Firsts, chunk: int
) -> tuple[Matrices, Values]:
    if (time := len(first)) == 1:
        kept = jnp.where(first[0, :, None, None, None], 0, state) * jnp.exp(log_decay[0, ..., None, None])
        correction = rate[0, ..., None] * (values[0] - (keys[0, ..., None] * kept).sum(axis=-2))
        state = kept + keys[0, ..., None] * correction[..., None, :]
        return state, (queries[..., None] * state).sum(axis=-2)
    fading = Fading.within_chunks(log_decay, first, chunk)
    queries, keys, values, rate = (to_chunks(each, chunk) for each in (queries, keys, values, rate[..., None]))
    # Each correction depends on those before it in the chunk, which makes a triangular system.
    solve = unit_lower_inverse(jnp.tril(rate * fading.of_step * times(keys, keys.mT), -1)) * rate.mT

    def advance(state: Matrices, own: tuple) -> tuple[Matrices, tuple[Matrices, Array]]:
        solve, values, reading, writing, kept = own
        corrections = times(solve, values - times(reading, state))
        return kept * state + times(writing, corrections), (state, corrections)

    by_chunk = solve, values, fading.of_state * keys, (fading.at_end * keys).mT, fading.of_state[..., -1:, :]
    state, (starts, corrections) = jax.lax.scan(advance, state, by_chunk)
    within = times(times(queries, keys.mT) * fading.of_step, corrections)
    return state, from_chunks(fading.of_state * times(queries, starts) + within, time)


class Layer(eqx.Module):
    norm: LayerNorm
    write: Dense
    """Each head's query, key and value."""
    gate: Dense
    clock_and_rate: Dense
    convolution: ShortConvolution
    forgetting: Forgetting
    read: Dense
    feed_forward: FeedForward
    chunk_steps: int = eqx.field(static=True)

    def __init__(self, settings: GatedDeltaNet, width: int, key: PRNGKeyArray) -> None:
        heads, inner, keys = settings.heads, settings.heads * settings.values, jax.random.split(key, 6)
        # The triangular system grows with the square of a chunk, and soon costs more than small keys do.
        self.chunk_steps = settings.chunk_steps or min(max(settings.keys, CHUNK_STEPS // 2), CHUNK_STEPS)
        self.norm = LayerNorm(width)
        self.write, self.gate = affine(width, 2 * heads * settings.keys + inner, keys[0]), affine(width, inner, keys[1])
        self.clock_and_rate, self.read = affine(width, 2 * heads, keys[2]), affine(inner, width, keys[3])
        self.convolution = ShortConvolution(len(self.write.bias), keys[4])
        self.forgetting, self.feed_forward = Forgetting(heads, settings.longest_steps), FeedForward(width, keys[5])

    def blank(self, batch: int) -> tuple[Array, Matrices]:
        heads, inner = len(self.forgetting.log_rate), len(self.gate.bias)
        shape = batch, heads, (len(self.write.bias) - inner) // (2 * heads), inner // heads
        return self.convolution.blank(batch), jnp.zeros(shape)

    def __call__(self, state: tuple[Array, Matrices], inputs: Inputs, first: Firsts) -> tuple[tuple, Outputs]:
        (recent, matrices), normed = state, self.norm(inputs)
        _, heads, size, outputs = matrices.shape
        recent, mixed = self.convolution(recent, self.write(normed), first)
        queries, keys, values = jnp.split(mixed.reshape(*first.shape, heads, -1), [size, 2 * size], axis=-1)
        clock, rate = jnp.split(self.clock_and_rate(normed), 2, axis=-1)
        gates, chunk = (jax.nn.sigmoid(rate), self.forgetting(clock)[1]), min(self.chunk_steps, len(first))
        matrices, recalled = recall(matrices, unit(queries), unit(keys), values, *gates, first, chunk)
        recalled = (unit(recalled) * math.sqrt(outputs)).reshape(*first.shape, -1)
        return (recent, matrices), self.feed_forward(inputs + self.read(recalled * jax.nn.silu(self.gate(normed))))


def gated_deltanet(settings: GatedDeltaNet, width: int, key: PRNGKeyArray) -> Stack:
    return Stack([Layer(settings, width, own) for own in jax.random.split(key, settings.layers)])
