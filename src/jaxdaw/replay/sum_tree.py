"""A tree of priorities that draws and updates in O(log n).

Each parent is recomputed from its children, never adjusted by a difference, so rounding cannot build up.
Sixteen children to a node keep the tree shallow and each level's work in one vector operation.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

FAN = 16


class SumTree(NamedTuple):
    leaves: Float[Array, "nodes 16"]
    sums: tuple[Float[Array, "nodes 16"], ...]
    """The levels above the leaves, lowest first. The top level is one row."""
    maxima: tuple[Float[Array, "nodes 16"], ...]

    @staticmethod
    def empty(capacity: int) -> "SumTree":
        rows = [-(-capacity // FAN)]
        while rows[-1] > 1:
            rows.append(-(-rows[-1] // FAN))
        leaves, *upper = (jnp.zeros((count, FAN)) for count in rows)
        return SumTree(leaves, tuple(upper), tuple(map(jnp.zeros_like, upper)))

    @property
    def total(self) -> Float[Array, ""]:
        return _drawable((self.leaves, *self.sums)[-1]).sum()

    @property
    def largest(self) -> Float[Array, ""]:
        return (self.leaves, *self.maxima)[-1].max()

    def get(self, indices: Int[Array, " batch"]) -> Float[Array, " batch"]:
        return jnp.abs(self.leaves.at[indices // FAN, indices % FAN].get(mode="promise_in_bounds"))

    def take(self, indices: Int[Array, " batch"]) -> tuple["SumTree", Float[Array, " batch"]]:
        """`get`, for indices that will soon be `set`.

        Writing the values back orders this read before later writes. Otherwise XLA copies all the leaves.
        """
        stored = self.leaves.at[indices // FAN, indices % FAN].get(mode="promise_in_bounds")
        priorities = jnp.abs(stored)
        return self._replace(leaves=_put(self.leaves, indices, jnp.copysign(priorities, stored))), priorities

    def set_aside(self, indices: Int[Array, " batch"]) -> "SumTree":
        """Keeps indices from being drawn until they are `set` again. A minus sign marks them."""
        return self.set(indices, -self.get(indices))

    def set(self, indices: Int[Array, " batch"], priorities: Float[Array, " batch"]) -> "SumTree":
        """An index given twice takes one of its priorities, and the tree stays exact."""
        leaves = _put(self.leaves, indices, priorities)
        sums = _refresh(leaves, self.sums, indices, jnp.sum)
        return SumTree(leaves, sums, _refresh(leaves, self.maxima, indices, jnp.max))

    def sample(self, key: PRNGKeyArray, count: int) -> Int[Array, " count"]:
        """Independent indices, in proportion to their priorities. A priority of zero is never drawn."""
        levels = (self.leaves, *self.sums)
        nodes = jnp.zeros(count, jnp.int32)
        # A fresh number at each level: one float32 for the whole optimiser cannot tell a million leaves apart.
        shares = jax.random.uniform(key, (len(levels), count, 1))
        for level, share in zip(reversed(levels), shares, strict=True):
            children = _drawable(level.at[nodes].get(mode="promise_in_bounds"))
            before = jnp.matmul(children, _EARLIER, precision="highest")
            target = share * (before[:, -1:] + children[:, -1:])
            nodes = nodes * FAN + jnp.where((children > 0) & (before <= target), jnp.arange(FAN), 0).max(axis=1)
        return nodes


def safe_priorities(priorities: Float[Array, " batch"]) -> Float[Array, " batch"]:
    """Inside what float32 can sum, and above zero so that every index can be drawn."""
    return jnp.clip(jnp.nan_to_num(priorities), 1e-30, 1e25)


_EARLIER = np.triu(np.ones((FAN, FAN), np.float32), k=1)


def _drawable(priorities: Array) -> Array:
    return jnp.maximum(priorities, 0)


def _put(level: Array, nodes: Array, values: Array) -> Array:
    return level.at[nodes // FAN, nodes % FAN].set(values, mode="promise_in_bounds")


def _refresh(below: Array, levels: tuple[Array, ...], nodes: Array, combine: Callable) -> tuple[Array, ...]:
    refreshed = []
    for level in levels:
        nodes = nodes // FAN
        if len(below) <= 2 * len(nodes):
            # Redoing a small level whole is cheaper than picking its changed nodes.
            below = jnp.pad(combine(_drawable(below), axis=1), (0, level.size - len(below))).reshape(level.shape)
        else:
            children = _drawable(below.at[nodes].get(mode="promise_in_bounds"))
            below = _put(level, nodes, combine(children, axis=1))
        refreshed.append(below)
    return tuple(refreshed)
