"""Random streams. Each purpose has its own, derived from the seed alone."""

from enum import IntEnum
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, Key, PRNGKeyArray

# XLA runs JAX's default generator as a loop on a CPU, which costs more than a small network's forward pass.
GENERATOR = "philox4x32"
# An index of more bits would leave too few of a word's 32 for noise, and ties would bias the order.
_MOST_INDEX_BITS = 14


class Stream(IntEnum):
    """What random numbers are drawn for. `PLAY` is for episodes that a user asks a trained policy for."""

    TRAINING = 0
    EVALUATION = 1
    PLAY = 2


def stream_key(seed: Any, stream: Stream) -> PRNGKeyArray:
    """Returns the key of one stream of `seed`, which is a whole number or any JAX key."""
    if _is_key(seed):
        root = jax.random.wrap_key_data(jax.random.bits(seed, (2,), jnp.uint32), impl=GENERATOR)
    else:
        root = jax.random.key(jnp.asarray(seed, jnp.uint32), impl=GENERATOR)
    return jax.random.fold_in(root, int(stream))


def _is_key(seed: Any) -> bool:
    """Says whether `seed` is a JAX key, either typed or an array of raw words, and not a whole number."""
    if isinstance(seed, int):
        return False
    return jnp.ndim(seed) > 0 or jnp.issubdtype(seed.dtype, jax.dtypes.prng_key)


def keys_at(key: PRNGKeyArray, tick: Any, count: int) -> Key[Array, " count"]:
    """Returns `count` keys for one tick. It does the job of `split` after `fold_in`, in a third of the operations."""
    words = jax.random.bits(jax.random.fold_in(key, tick), (count, 2))
    return jax.random.wrap_key_data(words, impl=GENERATOR)


def standard_key(key: PRNGKeyArray) -> PRNGKeyArray:
    """Returns `key` in JAX's default form, for users' code: a few samplers accept no other."""
    return jax.random.wrap_key_data(jax.random.key_data(key), impl="threefry2x32")


def permutations(key: PRNGKeyArray, count: int, length: int) -> Int[Array, "count length"]:
    """Returns `count` random orders of the numbers below `length`."""
    index_bits = length.bit_length()
    if index_bits > _MOST_INDEX_BITS:
        return jax.vmap(lambda key: jax.random.permutation(key, length))(jax.random.split(key, count))
    # XLA sorts one array several times faster than keys with values, so the index rides in the low bits.
    noise = jax.random.bits(key, (count, length), jnp.uint32) << index_bits
    order = jnp.sort(noise | jnp.arange(length, dtype=jnp.uint32), stable=False)
    return (order % 2**index_bits).astype(jnp.int32)


def host_seeds(seed: int, stream: Stream, tick: int, count: int) -> list[int]:
    """Returns seeds for `count` host environments. Hashing keeps neighbouring seeds from sharing any."""
    return np.random.SeedSequence(seed, spawn_key=(stream, tick)).generate_state(count).tolist()
