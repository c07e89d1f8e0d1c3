"""A plain tree as padded arrays, so that a compiled program can play any tree of a population without compiling again.

Its constants are in raw units, and its sums are rounded as the exported code rounds them.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxdaw.core.spaces import Box, Observation, Spaces
from jaxdaw.networks.trees.plain import Among, Below, Leaf, Node, Split, Terms

# The `low` of a test that has only an upper limit. An infinity would mark the policy as diverged.
_OPEN = float(np.finfo(np.float32).min)


class SparseTrees(NamedTuple):
    """Several trees, each padded to the same number of nodes.

    Nodes are numbered depth first, so a test's yes is the next node. Unused terms have the weight 0.
    """

    columns: Int[Array, "trees nodes terms"]
    weights: Float[Array, "trees nodes terms"]
    limits: Float[Array, "trees nodes 2"]
    """The low and the high end of the range that a test asks about."""
    no: Int[Array, "trees nodes"]
    """The node that a test's no leads to. It is 0 at a leaf."""
    values: Float[Array, "trees nodes outputs"]
    slope_columns: Int[Array, "trees nodes outputs leaf_terms"]
    slopes: Float[Array, "trees nodes outputs leaf_terms"]
    visits: Float[Array, "trees nodes"]
    """The steps that ended at each leaf, in any unit."""

    @staticmethod
    def blank(trees: int, nodes: int, terms: int, outputs: int, leaf_terms: int) -> "SparseTrees":
        return SparseTrees(
            columns=jnp.zeros((trees, nodes, terms), np.int32),
            weights=jnp.zeros((trees, nodes, terms), np.float32),
            limits=jnp.zeros((trees, nodes, 2), np.float32),
            no=jnp.zeros((trees, nodes), np.int32),
            values=jnp.zeros((trees, nodes, outputs), np.float32),
            slope_columns=jnp.zeros((trees, nodes, outputs, leaf_terms), np.int32),
            slopes=jnp.zeros((trees, nodes, outputs, leaf_terms), np.float32),
            visits=jnp.zeros((trees, nodes), np.float32),
        )

    def holding(self, roots: Sequence[Node]) -> "SparseTrees":
        """Gives arrays of these shapes on the host, whose first trees are `roots`."""
        new: Any = SparseTrees._make(np.zeros(array.shape, array.dtype) for array in self)

        def write(tree: int, index: int, node: Node) -> int:
            """Writes a subtree from `index` on, and returns the first index that is still free."""
            if isinstance(node, Leaf):
                new.values[tree, index] = node.values
                new.visits[tree, index] = 0 if node.share is None else node.share
                for output, terms in enumerate(node.slopes):
                    for term, (column, slope) in enumerate(terms):
                        new.slope_columns[tree, index, output, term] = column
                        new.slopes[tree, index, output, term] = slope
                return index + 1
            test = node.test
            new.limits[tree, index] = (_OPEN, test.limit) if isinstance(test, Below) else (test.low, test.high)
            for term, (column, weight) in enumerate(test.terms):
                new.columns[tree, index, term] = column
                new.weights[tree, index, term] = weight
            no = write(tree, index + 1, node.yes)
            new.no[tree, index] = no
            return write(tree, no, node.no)

        for tree, root in enumerate(roots):
            write(tree, 0, root)
        return new

    def root(self, tree: int) -> Node:
        """Reads one of the trees back as plain nodes, on the host."""
        own: Any = SparseTrees._make(np.asarray(array)[tree].tolist() for array in self)
        all_visits: Any = sum(own.visits)

        def read(index: int) -> Node:
            if own.no[index] == 0:
                slopes = list(map(_terms, own.slope_columns[index], own.slopes[index]))
                share = own.visits[index] / all_visits if all_visits else None
                return Leaf.of(own.values[index], slopes, share)
            low, high = own.limits[index]
            if low == _OPEN:
                test = Below(_terms(own.columns[index], own.weights[index]), high)
            else:
                test = Among(own.columns[index][0], low, high)
            return Split(test, read(index + 1), read(own.no[index]))

        return read(0)

    def leaves(self, trees: Int[Array, " batch"], x: Float[Array, "batch columns"], depth: int) -> Int[Array, " batch"]:
        """Gives the leaf that each row of `x` reaches in its own tree."""

        def descend(nodes: Array, _: None) -> tuple[Array, None]:
            total = _sum(None, _at(self.weights, trees, nodes), _at(self.columns, trees, nodes), x)
            limits = _at(self.limits, trees, nodes).T
            no = _at(self.no, trees, nodes)
            low, high = limits
            passes = jnp.where(low == _OPEN, total < high, (low <= total) & (total <= high))
            return jnp.where(no == 0, nodes, jnp.where(passes, nodes + 1, no)), None

        leaves, _ = jax.lax.scan(descend, jnp.zeros(len(x), jnp.int32), length=depth)
        return leaves

    def outputs(
        self, trees: Int[Array, " batch"], leaves: Int[Array, " batch"], x: Float[Array, "batch columns"]
    ) -> Float[Array, "batch outputs"]:
        """Gives what each row's leaf holds, with the sums of a linear leaf added."""
        values = _at(self.values, trees, leaves)
        slopes = _at(self.slopes, trees, leaves)
        columns = _at(self.slope_columns, trees, leaves)
        return _sum(values, slopes, columns, x)


def raw_columns(observation: Observation, xp: Any = jnp) -> Float[Array, "batch columns"]:
    """Flattens observations into rows, in which a choice is one column, as in the exported code."""
    return xp.concatenate([array.reshape(len(array), -1).astype(np.float32) for array in observation], axis=1)


def output_count(spaces: Spaces) -> int:
    """Counts the numbers in a leaf, which holds the action or, under masks, a score for each choice."""
    return spaces.mask_size if spaces.masked else math.prod(spaces.action.shape)


def clipped(outputs: Float[Array, "batch outputs"], space: Box) -> Float[Array, "batch outputs"]:
    """Brings a leaf's outputs within the action's bounds. A sum that overflows to NaN gives the lower bound."""
    _, _, low, high = space.scaling()
    inside = jnp.where(outputs > low, jnp.minimum(outputs, high), low)
    return inside if np.issubdtype(space.dtype, np.floating) else jnp.round(inside)


def _terms(columns: Sequence[int], weights: Sequence[float]) -> Terms:
    return tuple((column, weight) for column, weight in zip(columns, weights, strict=True) if weight)


def _at(array: Array, trees: Array, nodes: Array) -> Array:
    flat = jnp.asarray(array).reshape(math.prod(array.shape[:2]), *array.shape[2:])
    return jnp.take(flat, trees * array.shape[1] + nodes, axis=0, mode="clip")


def _sum(start: Array | None, weights: Array, columns: Array, x: Array) -> Array:
    """Adds the weighted columns of `x` to `start`, from the first term to the last."""
    total: Any = start
    for index in range(weights.shape[-1]):
        chosen = columns[..., index]
        values = jnp.take_along_axis(x, chosen.reshape(len(x), -1), axis=1, mode="clip").reshape(chosen.shape)
        product = weights[..., index] * values
        # This changes no product, but stops a compiler from fusing the multiplication with the addition.
        product = jnp.minimum(product, jnp.abs(product))
        total = product if total is None else total + product
    return total
