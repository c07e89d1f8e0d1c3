"""Drawing without replacement, at a cost that does not grow with the number of indices."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from jaxdaw.core.clock import shared

T = TypeVar("T")

_MISSING = -1


def sample_distinct(
    pool: T,
    key: PRNGKeyArray,
    count: int,
    draw: Callable[[T, PRNGKeyArray, int], Array],
    remove: Callable[[T, Array], T],
) -> tuple[T, Int[Array, " count"]]:
    """Returns `count` different indices, each drawn in proportion to its weight among those not yet drawn.

    Skipping the repeats in a stream of independent draws gives exactly that distribution. One round with a
    margin is nearly always enough. Otherwise `remove` takes the chosen indices out of `pool`, so that a few
    heavy ones cannot fill every later round.
    """
    draws = count + count // 4 + 1

    def some_missing(carry: tuple) -> Bool[Array, ""]:
        _, _, chosen = carry
        return shared((chosen < 0).any())

    def another_round(carry: tuple) -> tuple:
        pool, key, chosen = carry
        key, round_key = jax.random.split(key)
        pool = remove(pool, jnp.where(chosen < 0, chosen[0], chosen))
        stream = jnp.concatenate([chosen, draw(pool, round_key, draws)])
        return pool, key, _first_distinct(stream, count)

    key, first_key = jax.random.split(key)
    chosen = _first_distinct(draw(pool, first_key, draws), count)
    pool, _, chosen = jax.lax.while_loop(some_missing, another_round, (pool, key, chosen))
    return pool, chosen


def _first_distinct(stream: Int[Array, " length"], count: int) -> Int[Array, " count"]:
    """Returns the first `count` different indices of `stream` in their order, padded with `_MISSING`."""
    position = jnp.arange(len(stream))
    first_seen = jnp.where(stream[:, None] == stream, position, len(stream)).min(axis=1)
    new = (first_seen == position) & (stream >= 0)
    place = jnp.where(new, jnp.cumsum(new) - 1, count)
    return jnp.full(count, _MISSING).at[place].set(stream, mode="drop")
