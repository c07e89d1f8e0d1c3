"""Looks for a small tree that makes no mistake on labelled choices, where `Imitator` settles for a small error."""

import dataclasses
from collections.abc import Iterator

import numpy as np
from jaxtyping import Bool, Float

from jaxdaw.agents.tree_search.grammar import Grammar, depth_of, oblique, replaced
from jaxdaw.agents.tree_search.imitation import Imitator, Indices, Proposal, advantage_of_better_side, best_cut
from jaxdaw.core.spaces import Choices
from jaxdaw.networks.trees.interpreter import Rows, nodes_reached, summed
from jaxdaw.networks.trees.plain import Among, Leaf, Node, Split, Terms, size_of

# Greedy growth may need this many nodes more than the tree that it is then pruned to.
_SPARE_NODES = 16
_PRUNINGS_TRIED = 4
_MOST_COLUMNS = 32
_NEWTON_STEPS = 20


class Separator(Imitator):
    """A label is 1 for each choice that is right, 0 for one that is wrong, and negative for one that is forbidden."""

    most_rows = 4096

    def __init__(
        self, grammar: Grammar, x: Rows, labels: Float[np.ndarray, "rows choices"], rng: np.random.Generator
    ) -> None:
        assert isinstance(grammar.action, Choices)
        deeper = dataclasses.replace(grammar, depth=grammar.depth + _SPARE_NODES // 2)
        super().__init__(deeper, x, np.maximum(labels, 0), rng)
        self.space = grammar.action
        self.most_depth = grammar.depth
        self.is_allowed = labels >= 0
        self.components = np.split(np.arange(labels.shape[1]), np.cumsum(self.space.sizes)[:-1])
        self.all_rows = np.arange(len(x))

    def is_wrong(self, tree: Node) -> Bool[np.ndarray, " rows"]:
        return self._losses(tree, self.all_rows) > 0

    def exact(self, max_nodes: int, guess: Node | None) -> Node | None:
        """Mends `guess`, or else grows ever larger trees, and prunes the first that makes no mistake."""
        for start in self._starts(max_nodes + _SPARE_NODES, guess):
            tree = self._mended(start)
            if tree is None:
                continue
            tree = self._pruned(tree)
            if size_of(tree) <= max_nodes and depth_of(tree) <= self.most_depth:
                return tree
        return None

    def _starts(self, largest: int, guess: Node | None) -> Iterator[Node]:
        if guess is not None:
            yield guess
        size = 1
        while size < largest:
            yield self._grown(size)
            size += 2 * max(1, size // 3)
        yield self._grown(largest)

    def _mended(self, tree: Node) -> Node | None:
        """Refits the tree for as long as that removes mistakes. It gives the tree only if none is left."""
        mistakes = self._mistakes(tree)
        while mistakes:
            tree = self._refitted(tree, self.all_rows)
            earlier = mistakes
            mistakes = self._mistakes(tree)
            if mistakes >= earlier:
                return None
        return tree

    def _pruned(self, tree: Node) -> Node:
        """Lets splits give way to one of their branches, for as long as the rest can make up for it."""
        smaller = [
            replaced(tree, path, branch)
            for path, node, _ in nodes_reached(tree, self.x)
            if isinstance(node, Split)
            for branch in (node.yes, node.no)
        ]
        smaller.sort(key=lambda each: (self._mistakes(each), size_of(each)))
        for each in smaller[:_PRUNINGS_TRIED]:
            mended = self._mended(each)
            if mended is not None:
                return self._pruned(mended)
        return tree

    def _mistakes(self, tree: Node) -> int:
        return int(self.is_wrong(tree).sum())

    def _proposal(self, rows: Indices) -> Proposal | None:
        return super()._proposal(rows) if self._leaf_losses(self._leaf(rows), rows).any() else None

    # Leaves.

    def _leaf(self, rows: Indices) -> Leaf:
        if not self.grammar.masked:
            return super()._leaf(rows)
        return Leaf(tuple(rank for choices in self.components for rank in self._ranks(rows, choices)))

    def _ranks(self, rows: Indices, choices: np.ndarray) -> list[float]:
        """The first choice is the one that is most often taken when it is allowed, however seldom that is."""
        ranks = [0.0] * len(choices)
        unranked = list(range(len(choices)))
        while unranked:
            cells = np.ix_(rows, choices[unranked])
            taken_share = self.labels[cells].sum(axis=0) / np.maximum(self.is_allowed[cells].sum(axis=0), 1)
            first = unranked.pop(taken_share.argmax())
            ranks[first] = float(len(unranked))
            rows = rows[~self.is_allowed[rows, choices[first]]]
        return ranks

    def _leaf_losses(self, leaf: Leaf, rows: Indices) -> Float[np.ndarray, " rows"]:
        losses = np.zeros(len(rows))
        values = np.array(leaf.values)
        for component, choices in enumerate(self.components):
            if self.grammar.masked:
                chosen = np.where(self.is_allowed[np.ix_(rows, choices)], values[choices], -np.inf).argmax(axis=1)
            else:
                chosen = int(values[component]) - self.space.starts[component]
            losses += 1 - self.labels[rows, choices[chosen]]
        return losses

    # Tests.

    def _other_splits(self, node: Split, rows: Indices, advantages: Float[np.ndarray, " rows"]) -> Iterator[Split]:
        """Adds the tests that a cut on one column, or a sum that is widened by steps, only comes near to."""
        yield from super()._other_splits(node, rows, advantages)
        if not (advantages > 0).any() or not (advantages < 0).any():
            return
        x = self.x[rows]
        for column, described in enumerate(self.grammar.columns):
            if described.values:
                yield Split(_best_range(column, x[:, column], advantages), node.yes, node.no)
                yield Split(_best_range(column, x[:, column], -advantages), node.no, node.yes)
        for terms in self._separating_sums(x, advantages > 0):
            limit = best_cut(summed(terms, x)[:, None], advantages[:, None], advantage_of_better_side).limit
            yield oblique(terms, limit, node.no, node.yes)

    def _separating_sums(self, x: Rows, is_high: Bool[np.ndarray, " rows"]) -> Iterator[Terms]:
        """Yields a sum of each length that is high on those rows, over the weightiest columns of a fit to all."""
        if self.grammar.terms == 1:
            return
        columns = np.array(self.grammar.varying_numbers(x), int)
        std = x[:, columns].std(axis=0)
        standardised = (x[:, columns] - x[:, columns].mean(axis=0)) / std
        used = np.argsort(-np.abs(is_high @ standardised))[:_MOST_COLUMNS]
        weightiest = used[np.argsort(-np.abs(_logistic_weights(standardised[:, used], is_high)))]
        for count in range(1, min(self.grammar.terms, len(weightiest)) + 1):
            used = weightiest[:count]
            weights = _logistic_weights(standardised[:, used], is_high) / std[used]
            if weights.all():
                yield tuple(zip(columns[used].tolist(), weights.tolist(), strict=True))


def _best_range(column: int, values: Float[np.ndarray, " rows"], gains: Float[np.ndarray, " rows"]) -> Among:
    """Gives the range of a choice's values whose rows have the largest sum of gains."""
    distinct, places = np.unique(values, return_inverse=True)
    totals = np.concatenate([[0], np.bincount(places, gains).cumsum()])
    last = (totals[1:] - np.minimum.accumulate(totals[:-1])).argmax()
    first = totals[: last + 1].argmin()
    return Among(column, float(distinct[first]), float(distinct[last]))


def _logistic_weights(x: Rows, is_high: Bool[np.ndarray, " rows"]) -> Float[np.ndarray, " columns"]:
    """Logistic regression by Newton's method. If a plane separates the rows, the weights tend to its normal."""
    inputs = np.column_stack([x, np.ones(len(x))])
    weights = np.zeros(inputs.shape[1])
    ridge = 1e-8
    for _ in range(_NEWTON_STEPS):
        chances = (1 + np.tanh(inputs @ weights / 2)) / 2
        hessian = (inputs.T * chances * (1 - chances)) @ inputs + ridge * np.eye(len(weights))
        weights += np.linalg.lstsq(hessian, inputs.T @ (is_high - chances) - ridge * weights)[0]
    return weights[:-1]
