"""Random streams. Each purpose has its own, derived from the seed alone."""

from enum import IntEnum
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, Key, PRNGKeyArray

# XLA runs JAX's default generator as a loop on a CPU, which costs more than a small network's forward pass.
GENERATOR = "philox4x32"


class Stream(IntEnum):
    TRAINING = 0
    EVALUATION = 1
    PLAY = 2


def stream_key(seed: Any, stream: Stream) -> PRNGKeyArray:
    """The key of one stream of `seed`, which is a whole number or any JAX key."""
    if not isinstance(seed, int) and (jnp.ndim(seed) or jnp.issubdtype(seed.dtype, jax.dtypes.prng_key)):
        root = jax.random.wrap_key_data(jax.random.bits(seed, (2,), jnp.uint32), impl=GENERATOR)
    else:
        root = jax.random.key(jnp.asarray(seed, jnp.uint32), impl=GENERATOR)
    return jax.random.fold_in(root, int(stream))


def keys_at(key: PRNGKeyArray, tick: Any, count: int) -> Key[Array, " count"]:
    """`count` keys for one tick. It is `split` of `fold_in`, in a third of the operations."""
    return jax.random.wrap_key_data(jax.random.bits(jax.random.fold_in(key, tick), (count, 2)), impl=GENERATOR)


def standard_key(key: PRNGKeyArray) -> PRNGKeyArray:
    """`key` in JAX's default form, for users' code: a few samplers accept no other."""
    return jax.random.wrap_key_data(jax.random.key_data(key), impl="threefry2x32")


def permutations(key: PRNGKeyArray, count: int, length: int) -> Int[Array, "count length"]:
    index_bits = length.bit_length()
    if index_bits > 14:
        return jax.vmap(lambda key: jax.random.permutation(key, length))(jax.random.split(key, count))
    # XLA sorts one array several times faster than keys with values, so the index rides in the low bits.
    noise = jax.random.bits(key, (count, length), jnp.uint32) << index_bits
    order = jnp.sort(noise | jnp.arange(length, dtype=jnp.uint32), stable=False)
    return (order % 2**index_bits).astype(jnp.int32)


def host_seeds(seed: int, stream: Stream, tick: int, count: int) -> list[int]:
    """Seeds for `count` host environments. Hashing keeps neighbouring seeds from sharing any."""
    return np.random.SeedSequence(seed, spawn_key=(stream, tick)).generate_state(count).tolist()
