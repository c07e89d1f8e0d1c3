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
from jaxdaw.networks.memory.chunks import from_chunks, matmul, pad_time, to_chunks
from jaxdaw.networks.memory.protocol import Firsts, Inputs, Outputs
from jaxdaw.networks.memory.stack import FeedForward, Stack
from jaxdaw.settings.memory import CHUNK_STEPS, Attention

Heads = Float[Array, "time batch heads size"]
Places = Float[Array, "heads window size"]


class Cache(NamedTuple):
    """The keys and values of the steps before the next, oldest first. Those of an earlier episode are zero."""

    keys: Float[Array, "batch heads past size"]
    values: Float[Array, "batch heads past size"]
    filled: Float[Array, "batch past"]
    """This is 1 where the cache holds a step of the episode in flight, and otherwise 0."""


def attend_once(
    cache: Cache, queries: Heads, keys: Heads, values: Heads, places: Places, first: Firsts
) -> tuple[Cache, Heads]:
    """Attends from a single step, as acting does, to the cache and to that step itself."""

    def after_cached(old: Array, new: Heads) -> Float[Array, "batch heads window size"]:
        return jnp.concatenate([jnp.where(first[0, :, None, None, None], 0, old), new[0, :, :, None]], axis=2)

    keys = after_cached(cache.keys, keys)
    values = after_cached(cache.values, values)
    filled = jnp.pad(jnp.where(first[0, :, None], 0, cache.filled), ((0, 0), (0, 1)), constant_values=1)
    scores = (queries[0, :, :, None] * (keys + places)).sum(axis=-1)
    weights = _masked_softmax(scores, filled[:, None] > 0)
    cache = Cache(keys[:, :, 1:], values[:, :, 1:], filled[:, 1:])
    recalled = (weights[..., None] * values).sum(axis=2)
    return cache, recalled[None]


def attend(
    cache: Cache, queries: Heads, keys: Heads, values: Heads, places: Places, first: Firsts, chunk: int
) -> tuple[Cache, Heads]:
    """Attends from a sequence of steps. Each chunk of queries meets its own keys, and those of a window before it."""
    time = len(first)
    past = cache.filled.shape[1]
    # Episodes are numbered from the one in flight, and an empty place in the cache belongs to none.
    episodes = jnp.concatenate([jnp.where(cache.filled.T > 0, 0, -1), first.cumsum(axis=0)])[..., None]
    keys = jnp.concatenate([jnp.moveaxis(cache.keys, 2, 0), keys])
    values = jnp.concatenate([jnp.moveaxis(cache.values, 2, 0), values])

    def chunks_with_past(steps: Array) -> Array:
        """Cuts the cached and the new steps into chunks, each of which also has the `past` steps before it."""
        padding = -past % chunk
        chunks = to_chunks(pad_time(steps, before=padding), chunk)
        count = math.ceil(time / chunk)
        spanned = math.ceil(past / chunk) + 1
        joined = jnp.concatenate([chunks[start : start + count] for start in range(spanned)], axis=3)
        return joined[:, :, :, padding:]

    queries = to_chunks(queries, chunk)
    ages = np.arange(chunk)[:, None] + past - np.arange(past + chunk)
    same_episode = to_chunks(episodes[past:], chunk)[..., None] == chunks_with_past(episodes)[..., None, :]
    scores = matmul(queries, chunks_with_past(keys).mT) + _skewed(matmul(queries, places.mT))
    weights = _masked_softmax(scores, same_episode & (ages >= 0) & (ages <= past))
    recalled = matmul(weights, chunks_with_past(values))

    in_flight = episodes[time:] == episodes[-1]

    def for_cache(steps: Array) -> Array:
        return jnp.moveaxis(jnp.where(in_flight[..., None], steps[time:], 0), 0, 2)

    cache = Cache(for_cache(keys), for_cache(values), filled=in_flight[..., 0].T.astype(jnp.float32))
    return cache, from_chunks(recalled, time)


def _skewed(scores: Float[Array, "*batch rows window"]) -> Float[Array, "*batch rows window+rows-1"]:
    """Moves each row one place further right than the row above."""
    *batch, rows, _ = scores.shape
    other_axes = [(0, 0)] * (scores.ndim - 1)
    flat = jnp.pad(scores, [*other_axes, (0, rows)]).reshape(*batch, -1)
    return flat[..., :-rows].reshape(*batch, rows, -1)


def _masked_softmax(scores: Float[Array, "*batch steps"], allowed: Bool[Array, "..."]) -> Float[Array, "*batch steps"]:
    return jax.nn.softmax(jnp.where(allowed, scores, -jnp.inf))


class Layer(eqx.Module):
    """One transformer layer, whose state is its `Cache`."""

    norm: LayerNorm
    write: Dense
    """This gives each head's query, key and value."""
    places: Places
    """These are added to a key for its place in the window, oldest first."""
    read: Dense
    feed_forward: FeedForward
    chunk_steps: int = eqx.field(static=True)

    def __init__(self, settings: Attention, width: int, key: PRNGKeyArray) -> None:
        inner = settings.heads * settings.size
        keys = jax.random.split(key, 4)
        self.norm = LayerNorm(width)
        self.write = affine(width, 3 * inner, keys[0])
        self.read = affine(inner, width, keys[1])
        self.places = jax.random.normal(keys[2], (settings.heads, settings.window_steps, settings.size))
        self.feed_forward = FeedForward(width, keys[3])
        self.chunk_steps = CHUNK_STEPS if settings.chunk_steps is None else settings.chunk_steps

    def blank(self, batch: int) -> Cache:
        heads, window, size = self.places.shape
        empty = jnp.zeros((batch, heads, window - 1, size))
        return Cache(keys=empty, values=empty, filled=jnp.zeros((batch, window - 1)))

    def __call__(self, cache: Cache, inputs: Inputs, first: Firsts) -> tuple[Cache, Outputs]:
        heads, _, size = self.places.shape
        written = self.write(self.norm(inputs)).reshape(*first.shape, heads, -1)
        queries, keys, values = jnp.split(written, 3, axis=-1)
        queries = queries / math.sqrt(size)
        if len(first) == 1:
            cache, recalled = attend_once(cache, queries, keys, values, places=self.places, first=first)
        else:
            chunk = min(self.chunk_steps, len(first))
            cache, recalled = attend(cache, queries, keys, values, places=self.places, first=first, chunk=chunk)
        return cache, self.feed_forward(inputs + self.read(recalled.reshape(*first.shape, -1)))


def attention(settings: Attention, width: int, key: PRNGKeyArray) -> Stack:
    return Stack([Layer(settings, width, layer_key) for layer_key in jax.random.split(key, settings.layers)])
