"""Fits trees to the rows that a teacher has labelled."""

import numpy as np

from jaxdaw.agents.tree_search.imitation import ClippedImitator, Imitator
from jaxdaw.agents.tree_search.rules import rule_of
from jaxdaw.agents.tree_search.search import Search
from jaxdaw.core.spaces import Choices
from jaxdaw.networks.trees.interpreter import Rows
from jaxdaw.networks.trees.plain import Node


def imitation(search: Search, max_nodes: int, rows: int | None = None) -> Node:
    """Fits a tree to the first `rows` that the teacher labelled, or to all."""
    x, labels = _labelled(search, rows)
    if isinstance(search.grammar.action, Choices):
        labels = np.maximum(labels, 0)
    imitator = Imitator if search.stored.rule is None else ClippedImitator
    return imitator(search.grammar, x, labels, search.rng).fitted(max_nodes)


def look_for_rule(search: Search, rows: int | None = None) -> None:
    """It has its own randomness, so that a teacher which is no rule is imitated as if nobody had looked."""
    if search.stored.rule is None:
        return
    rng = np.random.default_rng(int(search.stored.seed))
    rule = rule_of(search.grammar, *_labelled(search, rows), search.sizes[-1], rng)
    # It is known among the candidates by its numbers, which they hold in float32.
    search.rule = None if rule is None else search.stored.rule.tree.holding([rule]).root(0)


def _labelled(search: Search, rows: int | None) -> tuple[Rows, np.ndarray]:
    labelled = search.stored.labelled
    assert labelled is not None
    return np.asarray(labelled.x[:rows], float), np.asarray(labelled.labels[:rows], float)
