"""Recovers a teacher that is a rule: one that a tree of the grammar can state, and not only come near to."""

import dataclasses

import numpy as np
from jaxtyping import Float

from jaxdaw.agents.tree_search.grammar import Grammar, with_shares
from jaxdaw.agents.tree_search.pieces import Pieces
from jaxdaw.agents.tree_search.rounding import SLACKS, rounded
from jaxdaw.agents.tree_search.separating import Separator
from jaxdaw.core.spaces import Box, Choices
from jaxdaw.networks.trees.interpreter import Rows, nodes_reached
from jaxdaw.networks.trees.plain import Leaf, Node, Split

# A tree is fitted to a sample of the rows, which then takes in some of those that the tree gets wrong.
_SAMPLE_ROWS = 1024
_ADDED_ROWS = 256
_SAMPLES = 10
# Rows that lie on a threshold may go either way, so a tree that misses this share still counts as the rule.
_MISSED_SHARE = 1e-3
# Besides its own leaves, a rule may seem to have constants at the action's bounds.
_SPARE_LEAVES = 4
_SLACKS = (*SLACKS, 2e-4, 2e-5)


def rule_of(
    grammar: Grammar, x: Rows, labels: Float[np.ndarray, "rows outputs"], max_nodes: int, rng: np.random.Generator
) -> Node | None:
    """Gives a tree that takes the teacher's actions, with the roundest numbers that do, if it finds one.

    `labels` are as an `Imitator` takes them, except that a choice which a mask forbids has a negative one.
    """
    if isinstance(grammar.action, Box):
        pieces = Pieces(grammar, x, labels, rng)
        tree = _continuous_rule(pieces, max_nodes)

        def mistakes(tree: Node) -> int:
            reached = nodes_reached(tree, x)
            return sum((~pieces.agrees(node, rows)).sum() for _, node, rows in reached if isinstance(node, Leaf))
    else:
        separator = Separator(grammar, x, labels, rng)
        tree = _discrete_rule(grammar, x, labels, max_nodes, rng)

        def mistakes(tree: Node) -> int:
            return separator.is_wrong(tree).sum()

    if tree is None:
        return None
    roundest_first = [*(rounded(tree, grammar, x, slack) for slack in _SLACKS), tree]
    return with_shares(min(roundest_first, key=mistakes), x)


def _discrete_rule(
    grammar: Grammar, x: Rows, labels: Float[np.ndarray, "rows choices"], max_nodes: int, rng: np.random.Generator
) -> Node | None:
    on_all_rows = Separator(grammar, x, labels, rng)
    could_be_right = (labels > 0).any(axis=1)
    rows = rng.permutation(np.flatnonzero(could_be_right))[:_SAMPLE_ROWS]
    tree = None
    for _ in range(_SAMPLES):
        mended = Separator(grammar, x[rows], labels[rows], rng).exact(max_nodes, guess=tree)
        if mended is None:
            break
        tree = mended
        missed = np.flatnonzero(on_all_rows.is_wrong(tree) & could_be_right)
        if not len(missed):
            break
        rows = np.concatenate([rows, rng.permutation(missed)[:_ADDED_ROWS]])
    return tree if tree is not None and on_all_rows.is_wrong(tree).mean() <= _MISSED_SHARE else None


def _continuous_rule(pieces: Pieces, max_nodes: int) -> Node | None:
    """Once the leaves are known, what is left is a discrete rule that chooses among them."""
    leaves = pieces.found(most=(max_nodes + 1) // 2 + _SPARE_LEAVES)
    agreement = np.array([pieces.agrees(leaf) for leaf in leaves], float).reshape(-1, len(pieces.x)).T
    if agreement.any(axis=1).mean() < 1 - _MISSED_SHARE:
        return None
    choosing = dataclasses.replace(pieces.grammar, action=Choices((), "int64", (len(leaves),), (0,)))
    tree = _discrete_rule(choosing, pieces.x, agreement, max_nodes, pieces.rng)
    return None if tree is None else _with_leaves(tree, leaves)


def _with_leaves(node: Node, leaves: list[Leaf]) -> Node:
    if isinstance(node, Leaf):
        return leaves[int(node.values[0])]
    return Split(node.test, _with_leaves(node.yes, leaves), _with_leaves(node.no, leaves))
