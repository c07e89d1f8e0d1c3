"""Runs a plain tree on the host, over NumPy rows of raw observations.

The arithmetic has the rows' own precision. With float32 rows, sums are rounded as a policy and its exports round them.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxdaw.networks.trees.plain import Below, Node, Split, Terms, Test

Rows = Float[np.ndarray, "rows columns"]
Path = tuple[bool, ...]
"""The answers that lead from the root to a node."""


class Reached(NamedTuple):
    path: Path
    node: Node
    rows: Int[np.ndarray, " reaching"]
    """The numbers of the rows that reach the node."""


def nodes_reached(root: Node, x: Rows) -> Iterator[Reached]:
    """Sends the rows down a tree, and yields every node with the rows that reach it, depth first."""
    waiting = [Reached((), root, np.arange(len(x)))]
    while waiting:
        reached = waiting.pop()
        yield reached
        path, node, rows = reached
        if isinstance(node, Split):
            yes = answers(node.test, x[rows])
            waiting.append(Reached((*path, False), node.no, rows[~yes]))
            waiting.append(Reached((*path, True), node.yes, rows[yes]))


def answers(test: Test, x: Rows) -> Bool[np.ndarray, " rows"]:
    """Tells which rows pass a test."""
    if isinstance(test, Below):
        return summed(test.terms, x) < test.limit
    values = x[:, test.column]
    return (test.low <= values) & (values <= test.high)


def summed(terms: Terms, x: Rows) -> Float[np.ndarray, " rows"]:
    """Adds up each row's weighted columns, from the first term to the last."""
    total = np.zeros(len(x), x.dtype)
    for column, weight in terms:
        total += weight * x[:, column]
    return total
