"""Imitation recovers a teacher that a tree can state, with its own numbers."""

import numpy as np
import pytest

from jaxdaw.agents.tree_search.grammar import Grammar
from jaxdaw.agents.tree_search.imitation import ClippedImitator
from jaxdaw.agents.tree_search.rules import rule_of
from jaxdaw.core.spaces import Box, Choices
from jaxdaw.networks.trees.features import Column
from jaxdaw.networks.trees.interpreter import nodes_reached
from jaxdaw.networks.trees.plain import Among, Below, Leaf, Split, size_of, walk

COLUMNS = (Column("a"), Column("b"), Column("c"), Column("stuck"), Column("hour", range(24)))
THREE = Choices((), "int64", (3,), (0,))
UNIT = Box((1,), "float32", (-1.0,), (1.0,))


def rows(count, seed):
    rng = np.random.default_rng(seed)
    x = np.column_stack([rng.uniform(-1, 1, (count, 3)), np.full(count, 21), rng.integers(24, size=count)])
    return np.float32(x).astype(float)


X, UNSEEN = rows(8000, 0), rows(4000, 1)


def played(tree, x):
    """The first number of each row's leaf, before any clipping."""
    values = np.zeros(len(x))
    for _, node, own in nodes_reached(tree, x):
        if isinstance(node, Leaf):
            terms = node.slopes[0] if node.slopes else ()
            values[own] = node.values[0] + sum(slope * x[own, column] for column, slope in terms)
    return values


def found(labels, action, nodes, terms=1, leaf_terms=0, masked=False):
    grammar = Grammar(COLUMNS, action, masked, terms, leaf_terms, depth=max(1, nodes // 2))
    return rule_of(grammar, X, np.float32(labels).astype(float), nodes, np.random.default_rng(0))


DISCRETE = {
    "thresholds": (5, 1, lambda a, b, c, _, hour: np.where(a < -0.2, 2, a < 0.35)),
    "exclusive or": (7, 1, lambda a, b, c, _, hour: (a < 0) != (b < 0)),
    "rare corner": (5, 1, lambda a, b, c, _, hour: (a > 0.9) & (b > 0.9)),
    "range": (5, 1, lambda a, b, c, _, hour: (hour >= 17) & (hour <= 21) & (c > 0.25)),
    "oblique": (3, 3, lambda a, b, c, _, hour: a - 7 * b + 0.5 * c < 0.3),
    "wedge": (5, 2, lambda a, b, c, _, hour: (a + 2 * b < 0.5) & (a - c > -0.2)),
    "dead band": (5, 2, lambda a, b, c, _, hour: np.where(a - b > 0.1, 2, a - b > -0.1)),
}


@pytest.mark.parametrize("name", DISCRETE)
def test_a_discrete_rule_is_recovered_in_as_few_nodes_as_it_has(name):
    nodes, terms, rule = DISCRETE[name]
    tree = found(np.eye(3)[rule(*X.T).astype(int)], THREE, nodes, terms)
    assert size_of(tree) == nodes
    assert np.mean(played(tree, UNSEEN) == rule(*UNSEEN.T)) >= 0.999
    assert all(column != 3 for node in walk(tree) if isinstance(node, Split) for column, _ in node.test.terms)


CONTINUOUS = {
    "clipped line": (1, lambda a, b, c, _, hour: 9 * a - 8 * b),
    "two lines": (3, lambda a, b, c, _, hour: np.where(c < 0.3, 5 * a - b, 0.2 - 3 * b)),
    "kink": (3, lambda a, b, c, _, hour: np.maximum(2 * a, 0)),
    "line by day": (3, lambda a, b, c, _, hour: np.where((hour >= 8) & (hour <= 17), 4 * a + 0.5, -0.25)),
}


@pytest.mark.parametrize("name", CONTINUOUS)
def test_a_clipped_linear_rule_is_recovered(name):
    nodes, rule = CONTINUOUS[name]
    tree = found(rule(*X.T).clip(-1, 1)[:, None], UNIT, nodes, leaf_terms=2)
    assert np.mean(np.abs(played(tree, UNSEEN).clip(-1, 1) - rule(*UNSEEN.T).clip(-1, 1)) < 1e-5) >= 0.999


def test_a_rule_is_recovered_between_generous_bounds():
    space = Box((1,), "float32", (-9e5,), (9e5,))
    tree = found(space.to_agent(np.where(X[:, :1] < 0.5, 0.25, 0.5)), space, nodes=3)
    assert tree == Split(Below(((0, 1.0),), 0.5), Leaf((0.25,)), Leaf((0.5,)))


def test_a_choice_that_is_seldom_allowed_is_still_ranked_first():
    allowed = np.random.default_rng(2).random((len(X), 3)) < [1, 0.7, 0.1]
    ranks = np.where(X[:, 4:] == 12, [2, 1, 0], [0, 1, 2])
    chosen = np.where(allowed, ranks, -1).argmax(axis=1)
    tree = found(np.where(allowed, np.eye(3)[chosen], -1), THREE, nodes=3, masked=True)
    assert (tree.test, np.argmax(tree.yes.values), tree.no.values) == (Among(4, 12, 12), 0, (0, 1, 2))


def test_a_teacher_that_no_tree_states_is_no_rule_but_its_line_is_not_flattened_by_the_bounds():
    labels = (9 * X[:, :1] - 8 * X[:, 1:2] + 0.05 * np.sin(9 * X[:, 2:3])).clip(-1, 1)
    assert found(labels, UNIT, nodes=3, leaf_terms=2) is None
    assert found(np.eye(3)[1 * (X[:, 0] ** 2 + X[:, 1] ** 2 < 0.5)], THREE, nodes=5) is None
    leaf = ClippedImitator(Grammar(COLUMNS, UNIT, False, 1, 2, 1), X, labels, np.random.default_rng(0)).fitted(1)
    assert dict(leaf.slopes[0]) == pytest.approx({0: 9, 1: -8}, abs=0.1)
