"""The grammar says which trees are allowed. The functions here are the edits that breeding and fitting share."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float

from jaxdaw.core.spaces import Box, Space
from jaxdaw.networks.trees.features import Column
from jaxdaw.networks.trees.interpreter import Path, Rows, nodes_reached, summed
from jaxdaw.networks.trees.plain import Among, Below, Leaf, Node, Split, Terms

# Fewer observations than this say little about a node, so the whole tree's are used.
FEW_ROWS = 8
_LOOSE_RANGE = 1e3


@dataclass(frozen=True)
class Grammar:
    columns: tuple[Column, ...]
    action: Space
    masked: bool
    terms: int
    """The most columns in a test."""
    leaf_terms: int
    """The most columns in each number of a leaf. It is 0 for constant leaves."""
    depth: int

    def flag_is_on(self, column: int) -> Among:
        """Gives the test of whether the flag in this column is on."""
        flag = self.columns[column].flag
        assert flag is not None
        on = float(np.float32(flag.on))
        return Among(column, on, on)

    def varying_numbers(self, x: Rows) -> list[int]:
        """Lists the columns that can be summed, and that vary in `x`."""
        return [column for column in np.flatnonzero(np.ptp(x, axis=0)).tolist() if self.columns[column].is_number]


def is_loose(space: Box) -> Bool[np.ndarray, " outputs"]:
    """Tells which numbers of an action have bounds so far apart that they may say nothing of a good action's size."""
    _, _, low, high = space.scaling().astype(float)
    return (high - low > _LOOSE_RANGE) & (space.rules >= 3)


def leaf_actions(leaf: Leaf, space: Box, x: Rows) -> Float[np.ndarray, "rows outputs"]:
    """Gives a continuous leaf's action for each row."""
    values = np.tile(leaf.values, (len(x), 1))
    if leaf.slopes:
        values = values + np.column_stack([summed(terms, x) for terms in leaf.slopes])
    _, _, low, high = space.scaling()
    return np.clip(values, low, high)


def oblique(terms: Terms, limit: float, yes: Node, no: Node) -> Split:
    """Gives the split on `terms < limit`, rescaled so that its first weight is 1."""
    _, first_weight = terms[0]
    test = Below(tuple((column, weight / first_weight) for column, weight in terms), limit / first_weight)
    return Split(test, yes, no) if first_weight > 0 else Split(test, no, yes)


def replaced(root: Node, path: Path, new: Node) -> Node:
    """Gives the tree with `new` in place of the node at `path`."""
    if not path:
        return new
    assert isinstance(root, Split)
    if path[0]:
        return Split(root.test, replaced(root.yes, path[1:], new), root.no)
    return Split(root.test, root.yes, replaced(root.no, path[1:], new))


def depth_of(node: Node) -> int:
    return 0 if isinstance(node, Leaf) else 1 + max(depth_of(node.yes), depth_of(node.no))


def share_of(node: Node) -> float:
    """Gives the share of the steps that reached a node.

    A leaf that has not played counts as much visited, so that it is not pruned untried.
    """
    if isinstance(node, Split):
        return share_of(node.yes) + share_of(node.no)
    return 1.0 if node.share is None else node.share


def with_shares(tree: Node, x: Rows) -> Node:
    """Gives each leaf its share of the rows, and drops the branches that no row takes."""
    for path, node, rows in nodes_reached(tree, x):
        if isinstance(node, Leaf):
            tree = replaced(tree, path, Leaf(node.values, node.slopes, share=len(rows) / len(x)))
    return tidied(tree, unvisited=True)


def tidied(node: Node, *, unvisited: bool) -> Node:
    """Drops the tests whose branches are equal and, with `unvisited`, the branches that no step took."""
    if isinstance(node, Leaf):
        return node
    yes = tidied(node.yes, unvisited=unvisited)
    no = tidied(node.no, unvisited=unvisited)
    if yes == no:
        return _merged(yes, no)
    if unvisited and 0 in (share_of(yes), share_of(no)):
        return max(yes, no, key=share_of)
    return Split(node.test, yes, no)


def _merged(first: Node, second: Node) -> Node:
    """Makes two equal trees one, with the visits of both."""
    if isinstance(first, Leaf):
        return Leaf(first.values, first.slopes, share_of(first) + share_of(second))
    assert isinstance(second, Split)
    return Split(first.test, _merged(first.yes, second.yes), _merged(first.no, second.no))
