"""Mamba-2 (Dao and Gu 2024): S = a S + k v', read as q' S. Each head has its own decay a, and all share k and q."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxdaw.core.scans import linear_scan
from jaxdaw.networks.blocks import affine
from jaxdaw.networks.layers import Dense, LayerNorm
from jaxdaw.networks.memory.chunks import Fading, Forgetting, from_chunks, times, to_chunks, unit
from jaxdaw.networks.memory.protocol import Firsts, Inputs, Outputs
from jaxdaw.networks.memory.stack import ShortConvolution, Stack
from jaxdaw.settings.memory import CHUNK_STEPS, Mamba2

Matrices = Float[Array, "batch heads keys values"]
Keys = Float[Array, "time batch 1 keys"]
Values = Float[Array, "time batch heads values"]


def recall(
    state: Matrices, queries: Keys, keys: Keys, values: Values, log_decay: Array, first: Firsts, chunk: int
) -> tuple[Matrices, Values]:
    if (time := len(first)) == 1:
        kept = jnp.where(first[0, :, None, None, None], 0, state) * jnp.exp(log_decay[0, ..., None, None])
        state = kept + keys[0, ..., None] * values[0, ..., None, :]
        return state, (queries[..., None] * state).sum(axis=-2)
    fading = Fading.within_chunks(log_decay, first, chunk)
    queries, keys, values = (to_chunks(each, chunk) for each in (queries, keys, values))
    written, resets = times(keys.mT, fading.at_end * values), to_chunks(first[..., None], chunk).any(axis=(2, 3))
    states = linear_scan(decay=fading.of_state[..., -1:, :], inputs=written, resets=resets, start=state)
    earlier = fading.of_state * times(queries, jnp.concatenate([state[None], states[:-1]]))
    return states[-1], from_chunks(earlier + times(times(queries, keys.mT) * fading.of_step, values), time)


class Layer(eqx.Module):
    norm: LayerNorm
    write: Dense
    """Queries, keys and values."""
    gate: Dense
    clock: Dense
    convolution: ShortConvolution
    forgetting: Forgetting
    through: Float[Array, " heads"]
    read: Dense
    chunk_steps: int = eqx.field(static=True)

    def __init__(self, settings: Mamba2, width: int, key: PRNGKeyArray) -> None:
        inner, keys = settings.heads * settings.values, jax.random.split(key, 5)
        self.norm, self.chunk_steps = LayerNorm(width), settings.chunk_steps or CHUNK_STEPS
        self.write, self.gate = affine(width, 2 * settings.keys + inner, keys[0]), affine(width, inner, keys[1])
        self.clock, self.read = affine(width, settings.heads, keys[2]), affine(inner, width, keys[3])
        self.convolution = ShortConvolution(len(self.write.bias), keys[4])
        self.forgetting, self.through = Forgetting(settings.heads, settings.longest_steps), jnp.ones(settings.heads)

    def blank(self, batch: int) -> tuple[Array, Matrices]:
        heads, inner = len(self.through), len(self.gate.bias)
        shape = batch, heads, (len(self.write.bias) - inner) // 2, inner // heads
        return self.convolution.blank(batch), jnp.zeros(shape)

    def __call__(self, state: tuple[Array, Matrices], inputs: Inputs, first: Firsts) -> tuple[tuple, Outputs]:
        (recent, matrices), normed = state, self.norm(inputs)
        _, heads, size, _ = matrices.shape
        recent, mixed = self.convolution(recent, self.write(normed), first)
        queries, keys, values = jnp.split(mixed[:, :, None], [size, 2 * size], axis=-1)
        values, (passed, log_decay) = values.reshape(*first.shape, heads, -1), self.forgetting(self.clock(normed))
        written, chunk = passed[..., None] * values, min(self.chunk_steps, len(first))
        matrices, recalled = recall(matrices, queries, keys, written, log_decay, first, chunk)
        gated = (recalled + self.through[:, None] * values).reshape(*first.shape, -1) * jax.nn.silu(self.gate(normed))
        return (recent, matrices), inputs + self.read(unit(gated) * math.sqrt(gated.shape[-1]))


def mamba2(settings: Mamba2, width: int, key: PRNGKeyArray) -> Stack:
    return Stack([Layer(settings, width, own) for own in jax.random.split(key, settings.layers)])
