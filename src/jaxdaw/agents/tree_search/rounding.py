"""Gives a tree's constants as few digits as a slack allows. The search then checks by return which slack is safe."""

import math
from collections.abc import Iterator

import numpy as np
from jaxtyping import Float

from jaxdaw.agents.tree_search.grammar import FEW_ROWS, Grammar, Rows, answers, summed, tidied
from jaxdaw.core.spaces import Box
from jaxdaw.networks.trees.plain import Below, Leaf, Node, Split, Terms

SLACKS = (0.4, 0.12, 0.03, 0.002)
"""How far rounding may move a sum, in its standard deviations. The last is all but exact."""


def rounded(root: Node, grammar: Grammar, x: Rows, slack: float) -> Node:
    """`x` are observations like those that the tree meets."""

    def visit(node: Node, reaching: Rows) -> Node:
        seen = reaching if len(reaching) >= FEW_ROWS else x
        if isinstance(node, Leaf):
            return _leaf(node, grammar.action, seen, slack) if isinstance(grammar.action, Box) else node
        test, yes = node.test, answers(node.test, reaching)
        if isinstance(test, Below):
            before = summed(test.terms, seen)
            terms = (test.terms[0], *_terms(test.terms[1:], seen, slack * before.std()))
            after = summed(terms, seen)
            test = Below(terms, _limit(test.limit + float(np.mean(after - before)), after, slack))
        return Split(test, visit(node.yes, reaching[yes]), visit(node.no, reaching[~yes]))

    return tidied(visit(root, x), unvisited=False)


def roundings(value: float) -> Iterator[float]:
    """Zero, then `value` to one digit, to two, and so on, until float32 can tell no difference."""
    yield 0.0
    yield from (float(f"{value:.{digits}g}") for digits in range(1, 10))


def _within(value: float, distance: float) -> float:
    return next((short for short in roundings(value) if abs(short - value) <= distance), value)


def _terms(terms: Terms, x: Rows, distance: float) -> Terms:
    """A weight that may be zero takes its term away."""
    short = [(column, _within(weight, distance / (x[:, column].std() or math.inf))) for column, weight in terms]
    return tuple((column, weight) for column, weight in short if weight)


def _limit(limit: float, totals: Float[np.ndarray, " rows"], slack: float) -> float:
    """It may also move freely within a gap, as between a flag's two values."""
    for short in roundings(limit):
        flipped = np.mean((totals < short) != (totals < limit))
        in_gap = not flipped and totals.min() < short < totals.max() and len(set(totals)) * FEW_ROWS < len(totals)
        if in_gap or (flipped <= slack / 2 and abs(short - limit) <= slack * (totals.std() or abs(limit))):
            return short
    return limit


def _leaf(leaf: Leaf, space: Box, x: Rows, slack: float) -> Leaf:
    values, slopes = [], []
    for index, (_, half_width, low, high) in enumerate(space.scaling().T.tolist()):
        terms, distance = leaf.slopes[index] if leaf.slopes else (), slack * half_width / 2
        slopes.append(short := _terms(terms, x, distance))
        value = _within(leaf.values[index] + float(np.mean(summed(terms, x) - summed(short, x))), distance)
        values.append(value if short else min(max(value, low), high))
    return Leaf(tuple(values), tuple(slopes) if any(slopes) else (), leaf.share)
