"""Which trees are allowed, and the operations on a plain tree that mutating, fitting and rounding share."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxdaw.core.spaces import Space
from jaxdaw.networks.trees.features import Column
from jaxdaw.networks.trees.plain import Among, Below, Leaf, Node, Split, Terms, Test

Rows = Float[np.ndarray, "rows columns"]
Path = tuple[bool, ...]
"""The answers that lead from the root to a node."""

# Fewer observations than this say little about a node, so the whole tree's are used.
FEW_ROWS = 8


@dataclass(frozen=True)
class Grammar:
    columns: tuple[Column, ...]
    action: Space
    masked: bool
    terms: int
    leaf_terms: int
    """0 for constant leaves."""
    depth: int

    def is_on(self, column: int) -> Among:
        flag = self.columns[column].flag
        assert flag is not None
        return Among(column, on := float(np.float32(flag.on)), on)


class Place(NamedTuple):
    path: Path
    node: Node
    rows: np.ndarray
    """The numbers of the observations that reach it."""


def places(node: Node, x: Rows, rows: np.ndarray | None = None, path: Path = ()) -> Iterator[Place]:
    """Depth first."""
    rows = np.arange(len(x)) if rows is None else rows
    yield Place(path, node, rows)
    if isinstance(node, Split):
        yes = answers(node.test, x[rows])
        yield from places(node.yes, x, rows[yes], (*path, True))
        yield from places(node.no, x, rows[~yes], (*path, False))


def answers(test: Test, x: Rows) -> Bool[np.ndarray, " rows"]:
    total = summed(test.terms, x)
    return total < test.limit if isinstance(test, Below) else (test.low <= total) & (total <= test.high)


def summed(terms: Terms, x: Rows) -> Float[np.ndarray, " rows"]:
    return sum((weight * x[:, column] for column, weight in terms), np.zeros(len(x)))


def oblique(terms: Terms, limit: float, yes: Node, no: Node) -> Split:
    """The same split with a first weight of 1."""
    first = terms[0][1]
    test = Below(tuple((column, weight / first) for column, weight in terms), limit / first)
    return Split(test, yes, no) if first > 0 else Split(test, no, yes)


def replaced(root: Node, path: Path, new: Node) -> Node:
    if not path:
        return new
    assert isinstance(root, Split)
    if path[0]:
        return Split(root.test, replaced(root.yes, path[1:], new), root.no)
    return Split(root.test, root.yes, replaced(root.no, path[1:], new))


def depth_of(node: Node) -> int:
    return 0 if isinstance(node, Leaf) else 1 + max(depth_of(node.yes), depth_of(node.no))


def share_of(node: Node) -> float:
    """Of the steps. A leaf that has not played counts as much visited, so that it is not pruned untried."""
    if isinstance(node, Split):
        return share_of(node.yes) + share_of(node.no)
    return 1.0 if node.share is None else node.share


def tidied(node: Node, *, unvisited: bool) -> Node:
    """Without tests whose branches are equal and, if asked, without the branches that no step took."""
    if isinstance(node, Leaf):
        return node
    yes, no = (tidied(child, unvisited=unvisited) for child in (node.yes, node.no))
    if yes == no:
        return _both(yes, no)
    if unvisited and 0 in (share_of(yes), share_of(no)):
        return max(yes, no, key=share_of)
    return Split(node.test, yes, no)


def _both(first: Node, second: Node) -> Node:
    """Equal trees as one, with the visits of both."""
    if isinstance(first, Leaf):
        return Leaf(first.values, first.slopes, share_of(first) + share_of(second))
    assert isinstance(second, Split)
    return Split(first.test, _both(first.yes, second.yes), _both(first.no, second.no))
