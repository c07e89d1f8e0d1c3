"""Attention over the episode's latest steps, with the relative positions of Transformer-XL (Dai et al. 2019)."""

import math
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxdaw.networks.blocks import affine
from jaxdaw.networks.layers import Dense, LayerNorm
from jaxdaw.networks.memory.chunks import from_chunks, times, to_chunks
from jaxdaw.networks.memory.protocol import Firsts, Inputs, Outputs
from jaxdaw.networks.memory.stack import FeedForward, Stack
from jaxdaw.settings.memory import CHUNK_STEPS, Attention

Heads = Float[Array, "time batch heads size"]


class Cache(NamedTuple):
    """The steps before the next, oldest first. Those of an earlier episode are zero."""

    keys: Float[Array, "batch heads past size"]
    values: Float[Array, "batch heads past size"]
    filled: Float[Array, "batch past"]


def attend_once(
    cache: Cache, queries: Heads, keys: Heads, values: Heads, places: Array, first: Firsts
) -> tuple[Cache, Heads]:
    def joined(old: Array, new: Heads) -> Float[Array, "batch heads window size"]:
        return jnp.concatenate([jnp.where(first[0, :, None, None, None], 0, old), new[0, :, :, None]], axis=2)

    keys, values = joined(cache.keys, keys), joined(cache.values, values)
    filled = jnp.pad(jnp.where(first[0, :, None], 0, cache.filled), ((0, 0), (0, 1)), constant_values=1)
    weights = _softmax((queries[0, :, :, None] * (keys + places)).sum(axis=-1), filled[:, None] > 0)
    return Cache(keys[:, :, 1:], values[:, :, 1:], filled[:, 1:]), (weights[..., None] * values).sum(axis=2)[None]


def attend(
    cache: Cache, queries: Heads, keys: Heads, values: Heads, places: Array, first: Firsts, chunk: int
) -> tuple[Cache, Heads]:
    """Each chunk of queries meets its own keys, and those of a window before it."""
    time, past = len(first), cache.filled.shape[1]
    # Episodes are numbered from the one in flight, and an empty place in the cache belongs to none.
    episodes = jnp.concatenate([jnp.where(cache.filled.T > 0, 0, -1), first.cumsum(axis=0)])[..., None]
    keys, values = (jnp.concatenate([jnp.moveaxis(a, 2, 0), b]) for a, b in zip(cache, (keys, values), strict=False))

    def with_past(steps: Array) -> Array:
        count, spanned = -(-time // chunk), -(-past // chunk) + 1
        chunks = to_chunks(jnp.pad(steps, [(-past % chunk, 0)] + [(0, 0)] * (steps.ndim - 1)), chunk)
        return jnp.concatenate([chunks[at : at + count] for at in range(spanned)], axis=3)[:, :, :, -past % chunk :]

    queries, ages = to_chunks(queries, chunk), np.arange(chunk)[:, None] + past - np.arange(past + chunk)
    seen = to_chunks(episodes[past:], chunk)[..., None] == with_past(episodes)[..., None, :]
    scores = times(queries, with_past(keys).mT) + _skewed(times(queries, places.mT))
    recalled = times(_softmax(scores, seen & (ages >= 0) & (ages <= past)), with_past(values))
    current = episodes[time:] == episodes[-1]
    keys, values = (jnp.moveaxis(jnp.where(current[..., None], each[time:], 0), 0, 2) for each in (keys, values))
    return Cache(keys, values, current[..., 0].T.astype(jnp.float32)), from_chunks(recalled, time)


def _skewed(scores: Float[Array, "*batch rows window"]) -> Float[Array, "*batch rows window+rows-1"]:
    """Moves each row one place further right than the row above."""
    *batch, rows, _ = scores.shape
    flat = jnp.pad(scores, [(0, 0)] * (len(batch) + 1) + [(0, rows)]).reshape(*batch, -1)
    return flat[..., :-rows].reshape(*batch, rows, -1)


def _softmax(scores: Float[Array, "*batch steps"], allowed: Bool[Array, "..."]) -> Float[Array, "*batch steps"]:
    return jax.nn.softmax(jnp.where(allowed, scores, -jnp.inf))


class Layer(eqx.Module):
    norm: LayerNorm
    write: Dense
    """Each head's query, key and value."""
    places: Float[Array, "heads window size"]
    """Added to a key for its place in the window, oldest first."""
    read: Dense
    feed_forward: FeedForward
    chunk_steps: int = eqx.field(static=True)

    def __init__(self, settings: Attention, width: int, key: PRNGKeyArray) -> None:
        inner, keys = settings.heads * settings.size, jax.random.split(key, 4)
        self.norm, self.chunk_steps = LayerNorm(width), settings.chunk_steps or CHUNK_STEPS
        self.write, self.read = affine(width, 3 * inner, keys[0]), affine(inner, width, keys[1])
        self.places = jax.random.normal(keys[2], (settings.heads, settings.window_steps, settings.size))
        self.feed_forward = FeedForward(width, keys[3])

    def blank(self, batch: int) -> Cache:
        heads, window, size = self.places.shape
        empty = jnp.zeros((batch, heads, window - 1, size))
        return Cache(empty, empty, jnp.zeros((batch, window - 1)))

    def __call__(self, cache: Cache, inputs: Inputs, first: Firsts) -> tuple[Cache, Outputs]:
        heads, _, size = self.places.shape
        queries, keys, values = jnp.split(self.write(self.norm(inputs)).reshape(*first.shape, heads, -1), 3, axis=-1)
        given = cache, queries / math.sqrt(size), keys, values, self.places, first
        cache, recalled = attend_once(*given) if len(first) == 1 else attend(*given, min(self.chunk_steps, len(first)))
        return cache, self.feed_forward(inputs + self.read(recalled.reshape(*first.shape, -1)))


def attention(settings: Attention, width: int, key: PRNGKeyArray) -> Stack:
    return Stack([Layer(settings, width, own) for own in jax.random.split(key, settings.layers)])
