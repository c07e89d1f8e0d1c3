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
from jaxdaw.networks.trees.plain import Among, Below, Leaf, Node, Split, Terms, walk

# The `low` of a test that has only an upper limit. An infinity would mark the policy as diverged.
_OPEN = float(np.finfo(np.float32).min)


class SparseTrees(NamedTuple):
    """Nodes are numbered depth first, so a test's yes is the next node. Unused terms have the weight 0."""

    columns: Int[Array, "trees nodes terms"]
    weights: Float[Array, "trees nodes terms"]
    limits: Float[Array, "trees nodes 2"]
    no: Int[Array, "trees nodes"]
    """It is 0 at a leaf."""
    values: Float[Array, "trees nodes outputs"]
    slope_columns: Int[Array, "trees nodes outputs leaf_terms"]
    slopes: Float[Array, "trees nodes outputs leaf_terms"]
    visits: Float[Array, "trees nodes"]
    """The steps that ended at each leaf, in any unit."""

    @staticmethod
    def blank(trees: int, nodes: int, terms: int, outputs: int, leaf_terms: int) -> "SparseTrees":
        shapes = (terms,), (terms,), (2,), (), (outputs,), (outputs, leaf_terms), (outputs, leaf_terms), ()
        kinds = [np.int32 if name.endswith(("columns", "no")) else np.float32 for name in SparseTrees._fields]
        return SparseTrees._make(jnp.zeros((trees, nodes, *x), kind) for x, kind in zip(shapes, kinds, strict=True))

    def holding(self, roots: Sequence[Node]) -> "SparseTrees":
        """Arrays of these shapes on the host, whose first trees are `roots`."""
        new: Any = SparseTrees._make(np.zeros(array.shape, array.dtype) for array in self)

        def put(tree: int, place: int, node: Node) -> int:
            if isinstance(node, Leaf):
                new.values[tree, place], new.visits[tree, place] = node.values, node.share or 0
                for output, terms in enumerate(node.slopes):
                    for index, (column, slope) in enumerate(terms):
                        at = tree, place, output, index
                        new.slope_columns[at], new.slopes[at] = column, slope
                return place + 1
            test = node.test
            new.limits[tree, place] = (_OPEN, test.limit) if isinstance(test, Below) else (test.low, test.high)
            for index, (column, weight) in enumerate(test.terms):
                new.columns[tree, place, index], new.weights[tree, place, index] = column, weight
            new.no[tree, place] = no = put(tree, place + 1, node.yes)
            return put(tree, no, node.no)

        for tree, root in enumerate(roots):
            put(tree, 0, root)
        return new

    def root(self, tree: int) -> Node:
        own: Any = SparseTrees._make(np.asarray(array)[tree].tolist() for array in self)
        total: Any = sum(own.visits)

        def build(place: int) -> Node:
            if not own.no[place]:
                slopes = tuple(map(_terms, own.slope_columns[place], own.slopes[place]))
                share = own.visits[place] / total if total else None
                return Leaf(tuple(own.values[place]), slopes if any(slopes) else (), share)
            terms, (low, high) = _terms(own.columns[place], own.weights[place]), own.limits[place]
            test = Below(terms, high) if low == _OPEN else Among(terms[0][0], low, high)
            return Split(test, build(place + 1), build(own.no[place]))

        return build(0)

    def leaves(self, trees: Int[Array, " batch"], x: Float[Array, "batch columns"], depth: int) -> Int[Array, " batch"]:
        """Where each row of `x` ends, in its own tree."""

        def descend(nodes: Array, _: None) -> tuple[Array, None]:
            total = _sum(None, _at(self.weights, trees, nodes), _at(self.columns, trees, nodes), x)
            (low, high), no = _at(self.limits, trees, nodes).T, _at(self.no, trees, nodes)
            yes = jnp.where(low == _OPEN, total < high, (low <= total) & (total <= high))
            return jnp.where(no == 0, nodes, jnp.where(yes, nodes + 1, no)), None

        return jax.lax.scan(descend, jnp.zeros(len(x), jnp.int32), length=depth)[0]

    def outputs(
        self, trees: Int[Array, " batch"], leaves: Int[Array, " batch"], x: Float[Array, "batch columns"]
    ) -> Float[Array, "batch outputs"]:
        values, slopes, columns = (
            _at(array, trees, leaves) for array in (self.values, self.slopes, self.slope_columns)
        )
        return _sum(values, slopes, columns, x)


def raw_columns(observation: Observation, xp: Any = jnp) -> Float[Array, "batch columns"]:
    """A choice is one column, as in the exported code."""
    return xp.concatenate([array.reshape(len(array), -1).astype(np.float32) for array in observation], axis=1)


def output_count(spaces: Spaces) -> int:
    """A leaf holds the action, or under masks a score for each choice."""
    return spaces.mask_size if spaces.masked else math.prod(spaces.action.shape)


def clipped(outputs: Float[Array, "batch outputs"], space: Box) -> Float[Array, "batch outputs"]:
    """A sum that overflows to NaN gives the lower bound."""
    _, _, low, high = space.scaling()
    inside = jnp.where(outputs > low, jnp.minimum(outputs, high), low)
    return inside if np.issubdtype(space.dtype, np.floating) else jnp.round(inside)


def size_of(root: Node) -> int:
    return sum(1 for _ in walk(root))


def _terms(columns: Any, weights: Any) -> Terms:
    return tuple((column, weight) for column, weight in zip(columns, weights, strict=True) if weight)


def _at(array: Array, trees: Array, nodes: Array) -> Array:
    flat = jnp.asarray(array).reshape(math.prod(array.shape[:2]), *array.shape[2:])
    return jnp.take(flat, trees * array.shape[1] + nodes, axis=0, mode="clip")


def _sum(start: Array | None, weights: Array, columns: Array, x: Array) -> Array:
    """From left to right. `minimum` changes no product, but stops a compiler fusing it with the addition."""
    total: Any = start
    for index in range(weights.shape[-1]):
        chosen = columns[..., index]
        values = jnp.take_along_axis(x, chosen.reshape(len(x), -1), axis=1, mode="clip").reshape(chosen.shape)
        product = weights[..., index] * values
        product = jnp.minimum(product, jnp.abs(product))
        total = product if total is None else total + product
    return total
