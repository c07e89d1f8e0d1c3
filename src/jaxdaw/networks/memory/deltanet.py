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
from jaxdaw.networks.memory.chunks import Fading, Forgetting, from_chunks, matmul, to_chunks, unit_length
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
    """Inverts the identity plus a strictly lower triangle, by diagonal blocks that double in size.

    A power series would be simpler, but it overflows when keys are equal.
    """
    size = lower.shape[-1]
    rows, columns = np.indices((size, size))
    inverse = np.eye(size, dtype=np.float32) - lower * (rows // 2 == columns // 2)
    for level in range(1, (size - 1).bit_length()):
        joins_two_blocks = (rows ^ columns) >> level == 1
        inverse -= matmul(matmul(inverse, lower * joins_two_blocks), inverse)
    return inverse


unit_lower_inverse.defjvps(lambda tangent, inverse, _: -matmul(matmul(inverse, tangent), inverse))


def recall(
    state: Matrices, queries: Keys, keys: Keys, values: Values, rate: Gates, log_decay: Gates, first: Firsts, chunk: int
) -> tuple[Matrices, Values]:
    """Runs the recurrence, and returns its last state and what each step's query recalls."""
    time = len(first)
    if time == 1:
        kept = jnp.where(first[0, :, None, None, None], 0, state) * jnp.exp(log_decay[0, ..., None, None])
        correction = rate[0, ..., None] * (values[0] - (keys[0, ..., None] * kept).sum(axis=-2))
        state = kept + keys[0, ..., None] * correction[..., None, :]
        return state, (queries[..., None] * state).sum(axis=-2)

    fading = Fading.within_chunks(log_decay, first, chunk)
    queries = to_chunks(queries, chunk)
    keys = to_chunks(keys, chunk)
    values = to_chunks(values, chunk)
    rate = to_chunks(rate[..., None], chunk)
    # Each correction depends on those before it in the chunk, which makes a triangular system.
    dependence = jnp.tril(rate * fading.of_step * matmul(keys, keys.mT), -1)
    solver = unit_lower_inverse(dependence) * rate.mT

    def advance(state: Matrices, one_chunk: tuple) -> tuple[Matrices, tuple[Matrices, Array]]:
        solver, values, reading_keys, writing_keys, kept = one_chunk
        corrections = matmul(solver, values - matmul(reading_keys, state))
        return kept * state + matmul(writing_keys, corrections), (state, corrections)

    reading_keys = fading.of_state * keys
    writing_keys = (fading.at_end * keys).mT
    kept = fading.of_state[..., -1:, :]
    state, (starts, corrections) = jax.lax.scan(advance, state, (solver, values, reading_keys, writing_keys, kept))
    from_this_chunk = matmul(matmul(queries, keys.mT) * fading.of_step, corrections)
    from_earlier_chunks = fading.of_state * matmul(queries, starts)
    return state, from_chunks(from_earlier_chunks + from_this_chunk, time)


class Layer(eqx.Module):
    """One residual layer. Its state is the convolution's recent inputs, and a matrix for each head."""

    norm: LayerNorm
    write: Dense
    """This gives each head's query, key and value."""
    gate: Dense
    clock_and_rate: Dense
    convolution: ShortConvolution
    forgetting: Forgetting
    read: Dense
    feed_forward: FeedForward
    chunk_steps: int = eqx.field(static=True)

    def __init__(self, settings: GatedDeltaNet, width: int, key: PRNGKeyArray) -> None:
        heads = settings.heads
        inner = heads * settings.values
        keys = jax.random.split(key, 6)
        self.norm = LayerNorm(width)
        self.write = affine(width, 2 * heads * settings.keys + inner, keys[0])
        self.gate = affine(width, inner, keys[1])
        self.clock_and_rate = affine(width, 2 * heads, keys[2])
        self.read = affine(inner, width, keys[3])
        self.convolution = ShortConvolution(len(self.write.bias), keys[4])
        self.forgetting = Forgetting(heads, settings.longest_steps)
        self.feed_forward = FeedForward(width, keys[5])
        # The triangular system grows with the square of a chunk, and soon costs more than small keys do.
        default_chunk = min(max(settings.keys, CHUNK_STEPS // 2), CHUNK_STEPS)
        self.chunk_steps = default_chunk if settings.chunk_steps is None else settings.chunk_steps

    def blank(self, batch: int) -> tuple[Array, Matrices]:
        heads = len(self.forgetting.log_rate)
        inner = len(self.gate.bias)
        key_size = (len(self.write.bias) - inner) // (2 * heads)
        return self.convolution.blank(batch), jnp.zeros((batch, heads, key_size, inner // heads))

    def __call__(self, state: tuple[Array, Matrices], inputs: Inputs, first: Firsts) -> tuple[tuple, Outputs]:
        recent, matrices = state
        _, heads, key_size, value_size = matrices.shape
        normed = self.norm(inputs)
        recent, mixed = self.convolution(recent, self.write(normed), first)
        queries, keys, values = jnp.split(mixed.reshape(*first.shape, heads, -1), [key_size, 2 * key_size], axis=-1)
        clock, rate = jnp.split(self.clock_and_rate(normed), 2, axis=-1)
        rate = jax.nn.sigmoid(rate)
        _, log_decay = self.forgetting(clock)
        matrices, recalled = recall(
            matrices,
            queries=unit_length(queries),
            keys=unit_length(keys),
            values=values,
            rate=rate,
            log_decay=log_decay,
            first=first,
            chunk=min(self.chunk_steps, len(first)),
        )
        recalled = (unit_length(recalled) * math.sqrt(value_size)).reshape(*first.shape, -1)
        gated = recalled * jax.nn.silu(self.gate(normed))
        return (recent, matrices), self.feed_forward(inputs + self.read(gated))


def gated_deltanet(settings: GatedDeltaNet, width: int, key: PRNGKeyArray) -> Stack:
    return Stack([Layer(settings, width, layer_key) for layer_key in jax.random.split(key, settings.layers)])
