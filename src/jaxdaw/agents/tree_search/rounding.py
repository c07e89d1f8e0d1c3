"""Gives a tree's constants as few digits as a slack allows. The search then checks by return which slack is safe."""

import math
from collections.abc import Iterator

import numpy as np
from jaxtyping import Float

from jaxdaw.agents.tree_search.grammar import FEW_ROWS, Grammar, is_loose, leaf_actions, tidied
from jaxdaw.core.spaces import Box
from jaxdaw.networks.trees.interpreter import Rows, answers, summed
from jaxdaw.networks.trees.plain import Below, Leaf, Node, Split, Terms

SLACKS = (0.4, 0.12, 0.03, 0.002)
"""How far rounding may move a sum, in its standard deviations. The last is all but exact."""


def rounded(root: Node, grammar: Grammar, x: Rows, slack: float) -> Node:
    """Rounds every constant of a tree. `x` holds observations like those that the tree meets."""

    def visit(node: Node, reaching: Rows) -> Node:
        seen = reaching if len(reaching) >= FEW_ROWS else x
        if isinstance(node, Leaf):
            return _rounded_leaf(node, grammar.action, seen, slack) if isinstance(grammar.action, Box) else node
        test = _rounded_test(node.test, seen, slack) if isinstance(node.test, Below) else node.test
        yes = answers(node.test, reaching)
        return Split(test, visit(node.yes, reaching[yes]), visit(node.no, reaching[~yes]))

    return tidied(visit(root, x), unvisited=False)


def _roundings(value: float) -> Iterator[float]:
    """Yields zero, then `value` to one digit, to two, and so on, until float32 can tell no difference."""
    yield 0.0
    for digits in range(1, 10):
        yield float(f"{value:.{digits}g}")


def roundest_within(value: float, distance: float) -> float:
    for short in _roundings(value):
        if abs(short - value) <= distance:
            return short
    return value


def _rounded_test(test: Below, x: Rows, slack: float) -> Below:
    before = summed(test.terms, x)
    terms = (test.terms[0], *_rounded_terms(test.terms[1:], x, slack * before.std()))
    after = summed(terms, x)
    shift = float(np.mean(after - before))
    return Below(terms, _rounded_limit(test.limit + shift, after, slack))


def _rounded_terms(terms: Terms, x: Rows, distance: float) -> Terms:
    """Each weight may move the sum by about `distance`. A weight that may be zero takes its term away."""
    kept = []
    for column, weight in terms:
        std = x[:, column].std()
        # Nothing shows how much a constant column matters, so its weight stays exact.
        short = roundest_within(weight, distance / (std if std else math.inf))
        if short:
            kept.append((column, short))
    return tuple(kept)


def _rounded_limit(limit: float, totals: Float[np.ndarray, " rows"], slack: float) -> float:
    """A limit may move by the slack, or freely within a gap, as between a flag's two values."""
    std = totals.std()
    scale = std if std else abs(limit)
    has_few_values = len(set(totals)) * FEW_ROWS < len(totals)
    for short in _roundings(limit):
        flipped_share = np.mean((totals < short) != (totals < limit))
        is_in_gap = has_few_values and flipped_share == 0 and totals.min() < short < totals.max()
        is_near = flipped_share <= slack / 2 and abs(short - limit) <= slack * scale
        if is_in_gap or is_near:
            return short
    return limit


def _rounded_leaf(leaf: Leaf, space: Box, x: Rows, slack: float) -> Leaf:
    values = []
    slopes = []
    _, half_widths, lows, highs = space.scaling()
    # Loose bounds say nothing of what a small change is, so the action's own size does.
    scales = np.where(is_loose(space), np.abs(leaf_actions(leaf, space, x)).mean(axis=0), half_widths)
    for index, (scale, low, high) in enumerate(zip(scales.tolist(), lows.tolist(), highs.tolist(), strict=True)):
        distance = slack * scale / 2
        terms = leaf.slopes[index] if leaf.slopes else ()
        short_terms = _rounded_terms(terms, x, distance)
        shift = float(np.mean(summed(terms, x) - summed(short_terms, x)))
        value = roundest_within(leaf.values[index] + shift, distance)
        values.append(value if short_terms else min(max(value, low), high))
        slopes.append(short_terms)
    return Leaf.of(values, slopes, leaf.share)
