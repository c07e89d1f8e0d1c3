"""A tree of priorities that draws and updates in O(log n).

Each parent is recomputed from its children, never adjusted by a difference, so rounding cannot build up.
Sixteen children to a node keep the tree shallow and each level's work in one vector operation.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

FAN = 16

# A product with this matrix gives each child the sum of the children before it.
_EARLIER = np.triu(np.ones((FAN, FAN), np.float32), k=1)

Level = Float[Array, "_nodes 16"]


class SumTree(NamedTuple):
    """A priority for each index, under levels of their sums and their maxima. A row holds one node's children."""

    leaves: Float[Array, "nodes 16"]
    sums: tuple[Float[Array, "nodes 16"], ...]
    """The levels above the leaves, lowest first. The top level is one row."""
    maxima: tuple[Float[Array, "nodes 16"], ...]

    @staticmethod
    def empty(capacity: int) -> "SumTree":
        rows = [math.ceil(capacity / FAN)]
        while rows[-1] > 1:
            rows.append(math.ceil(rows[-1] / FAN))
        leaves = jnp.zeros((rows[0], FAN))
        sums = tuple(jnp.zeros((count, FAN)) for count in rows[1:])
        return SumTree(leaves=leaves, sums=sums, maxima=tuple(jnp.zeros_like(level) for level in sums))

    @property
    def total(self) -> Float[Array, ""]:
        top = self.sums[-1] if self.sums else self.leaves
        return _drawable(top).sum()

    @property
    def largest(self) -> Float[Array, ""]:
        top = self.maxima[-1] if self.maxima else self.leaves
        return top.max()

    def get(self, indices: Int[Array, " batch"]) -> Float[Array, " batch"]:
        return jnp.abs(self.leaves.at[indices // FAN, indices % FAN].get(mode="promise_in_bounds"))

    def take(self, indices: Int[Array, " batch"]) -> tuple["SumTree", Float[Array, " batch"]]:
        """Does what `get` does, for indices that will soon be `set`.

        Writing the values back orders this read before later writes. Otherwise XLA copies all the leaves.
        """
        stored = self.leaves.at[indices // FAN, indices % FAN].get(mode="promise_in_bounds")
        priorities = jnp.abs(stored)
        leaves = _put(self.leaves, indices, jnp.copysign(priorities, stored))
        return self._replace(leaves=leaves), priorities

    def set_aside(self, indices: Int[Array, " batch"]) -> "SumTree":
        """Keeps indices from being drawn until they are `set` again. A minus sign marks them."""
        return self.set(indices, -self.get(indices))

    def set(self, indices: Int[Array, " batch"], priorities: Float[Array, " batch"]) -> "SumTree":
        """Sets priorities. An index given twice takes one of its two, and the tree stays exact."""
        leaves = _put(self.leaves, indices, priorities)
        sums = _refresh(leaves, self.sums, indices, jnp.sum)
        maxima = _refresh(leaves, self.maxima, indices, jnp.max)
        return SumTree(leaves, sums, maxima)

    def sample(self, key: PRNGKeyArray, count: int) -> Int[Array, " count"]:
        """Draws independent indices, in proportion to their priorities. A priority of zero is never drawn."""
        levels = (self.leaves, *self.sums)
        nodes = jnp.zeros(count, jnp.int32)
        # Each level gets a fresh number, since one float32 cannot tell a million leaves apart.
        shares = jax.random.uniform(key, (len(levels), count, 1))
        for level, share in zip(reversed(levels), shares, strict=True):
            children = _drawable(level.at[nodes].get(mode="promise_in_bounds"))
            before = jnp.matmul(children, _EARLIER, precision="highest")
            target = share * (before[:, -1:] + children[:, -1:])
            first_child = nodes * FAN
            reached = (children > 0) & (before <= target)
            nodes = first_child + jnp.where(reached, jnp.arange(FAN), 0).max(axis=1)
        return nodes


def safe_priorities(priorities: Float[Array, " batch"]) -> Float[Array, " batch"]:
    """Keeps priorities inside what float32 can sum, and above zero so that every index can be drawn."""
    return jnp.clip(jnp.nan_to_num(priorities), 1e-30, 1e25)


def _drawable(priorities: Level) -> Level:
    """Counts the priorities that are set aside as zero."""
    return jnp.maximum(priorities, 0)


def _put(level: Level, nodes: Int[Array, " batch"], values: Float[Array, " batch"]) -> Level:
    return level.at[nodes // FAN, nodes % FAN].set(values, mode="promise_in_bounds")


def _refresh(
    below: Level, levels: tuple[Level, ...], nodes: Int[Array, " batch"], combine: Callable
) -> tuple[Level, ...]:
    """Recomputes the ancestors of the changed `nodes`, level by level, as `combine` of their children."""
    refreshed = []
    for level in levels:
        nodes = nodes // FAN
        if len(below) <= 2 * len(nodes):
            # Redoing a small level whole is cheaper than picking its changed nodes.
            parents = combine(_drawable(below), axis=1)
            below = jnp.pad(parents, (0, level.size - len(below))).reshape(level.shape)
        else:
            children = _drawable(below.at[nodes].get(mode="promise_in_bounds"))
            below = _put(level, nodes, combine(children, axis=1))
        refreshed.append(below)
    return tuple(refreshed)
