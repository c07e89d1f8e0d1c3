"""Mamba-2 (Dao and Gu 2024): S = a S + k v', read as q' S. Each head has its own decay a, and all share k and q."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxdaw.core.scans import linear_scan
from jaxdaw.networks.blocks import affine
from jaxdaw.networks.layers import Dense, LayerNorm
from jaxdaw.networks.memory.chunks import Fading, Forgetting, PerHead, from_chunks, matmul, to_chunks, unit_length
from jaxdaw.networks.memory.protocol import Firsts, Inputs, Outputs
from jaxdaw.networks.memory.stack import ShortConvolution, Stack
from jaxdaw.settings.memory import CHUNK_STEPS, Mamba2

Matrices = Float[Array, "batch heads keys values"]
Keys = Float[Array, "time batch 1 keys"]
Values = Float[Array, "time batch heads values"]


def recall(
    state: Matrices, queries: Keys, keys: Keys, values: Values, log_decay: PerHead, first: Firsts, chunk: int
) -> tuple[Matrices, Values]:
    """Runs the recurrence, and returns its last state and what each step's query recalls."""
    time = len(first)
    if time == 1:
        kept = jnp.where(first[0, :, None, None, None], 0, state) * jnp.exp(log_decay[0, ..., None, None])
        state = kept + keys[0, ..., None] * values[0, ..., None, :]
        return state, (queries[..., None] * state).sum(axis=-2)

    fading = Fading.within_chunks(log_decay, first, chunk)
    queries = to_chunks(queries, chunk)
    keys = to_chunks(keys, chunk)
    values = to_chunks(values, chunk)
    written = matmul(keys.mT, fading.at_end * values)
    resets = to_chunks(first[..., None], chunk).any(axis=(2, 3))
    states = linear_scan(decay=fading.of_state[..., -1:, :], inputs=written, resets=resets, start=state)
    starts = jnp.concatenate([state[None], states[:-1]])
    from_earlier_chunks = fading.of_state * matmul(queries, starts)
    last_state = states[-1]
    from_this_chunk = matmul(matmul(queries, keys.mT) * fading.of_step, values)
    return last_state, from_chunks(from_earlier_chunks + from_this_chunk, time)


class Layer(eqx.Module):
    """One residual layer. Its state is the convolution's recent inputs, and a matrix for each head."""

    norm: LayerNorm
    write: Dense
    """This gives the query, the key and each head's value."""
    gate: Dense
    clock: Dense
    convolution: ShortConvolution
    forgetting: Forgetting
    through: Float[Array, " heads"]
    """How much of each head's value skips the memory."""
    read: Dense
    chunk_steps: int = eqx.field(static=True)

    def __init__(self, settings: Mamba2, width: int, key: PRNGKeyArray) -> None:
        inner = settings.heads * settings.values
        keys = jax.random.split(key, 5)
        self.norm = LayerNorm(width)
        self.write = affine(width, 2 * settings.keys + inner, keys[0])
        self.gate = affine(width, inner, keys[1])
        self.clock = affine(width, settings.heads, keys[2])
        self.read = affine(inner, width, keys[3])
        self.convolution = ShortConvolution(len(self.write.bias), keys[4])
        self.forgetting = Forgetting(settings.heads, settings.longest_steps)
        self.through = jnp.ones(settings.heads)
        self.chunk_steps = CHUNK_STEPS if settings.chunk_steps is None else settings.chunk_steps

    def blank(self, batch: int) -> tuple[Array, Matrices]:
        heads = len(self.through)
        inner = len(self.gate.bias)
        key_size = (len(self.write.bias) - inner) // 2
        return self.convolution.blank(batch), jnp.zeros((batch, heads, key_size, inner // heads))

    def __call__(self, state: tuple[Array, Matrices], inputs: Inputs, first: Firsts) -> tuple[tuple, Outputs]:
        recent, matrices = state
        _, heads, key_size, _ = matrices.shape
        normed = self.norm(inputs)
        recent, mixed = self.convolution(recent, self.write(normed), first)
        queries, keys, values = jnp.split(mixed[:, :, None], [key_size, 2 * key_size], axis=-1)
        values = values.reshape(*first.shape, heads, -1)
        time_passed, log_decay = self.forgetting(self.clock(normed))
        matrices, recalled = recall(
            matrices,
            queries=queries,
            keys=keys,
            values=time_passed[..., None] * values,
            log_decay=log_decay,
            first=first,
            chunk=min(self.chunk_steps, len(first)),
        )
        recalled = (recalled + self.through[:, None] * values).reshape(*first.shape, -1)
        gated = recalled * jax.nn.silu(self.gate(normed))
        outputs = self.read(unit_length(gated) * math.sqrt(gated.shape[-1]))
        return (recent, matrices), inputs + outputs


def mamba2(settings: Mamba2, width: int, key: PRNGKeyArray) -> Stack:
    return Stack([Layer(settings, width, layer_key) for layer_key in jax.random.split(key, settings.layers)])
