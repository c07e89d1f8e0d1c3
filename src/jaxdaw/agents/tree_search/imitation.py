"""Fits a tree to a teacher's labels.

The tree is grown greedily, best split first. Then it is refitted one node at a time, on the rows that each node
decides (TAO, Carreira-Perpinan and Tavallali 2018).
"""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxdaw.agents.tree_search.grammar import FEW_ROWS, Grammar, replaced, tidied
from jaxdaw.core.spaces import Box
from jaxdaw.networks.trees.interpreter import Path, Rows, answers, nodes_reached, summed
from jaxdaw.networks.trees.plain import Among, Below, Leaf, Node, Split, Terms, Test, size_of

# These bound the work of finding one test.
_MOST_ROWS = 1000
_MOST_CANDIDATES = 256
_MOST_PARTNERS = 12
_MOST_VALUES = 32
_REFITTING_PASSES = 3
# Another term must gain this much more, since it is one more thing to read.
_WORTH_A_TERM = 1.02

Indices = Int[np.ndarray, " _"]
"""The numbers of some of the labelled rows."""
Gain = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""Gives each cut's gain from the sums of the statistics below it and above it, and the share of the rows below it."""


class _Cut(NamedTuple):
    """The best threshold among those on several candidate sums."""

    gain: float
    candidate: int
    limit: float


class _Proposal(NamedTuple):
    """The best split of a leaf, with the squared error that it removes and the rows that go each way."""

    gain: float
    split: Split
    yes_rows: Indices
    no_rows: Indices


class Imitator:
    def __init__(
        self, grammar: Grammar, x: Rows, labels: Float[np.ndarray, "rows outputs"], rng: np.random.Generator
    ) -> None:
        """`labels` are the teacher's chance of each choice, or its continuous action as an agent gives it."""
        self.grammar = grammar
        self.x = x
        self.labels = labels
        self.rng = rng

    def fitted(self, max_nodes: int) -> Node:
        tree = self._grown(max_nodes)
        for _ in range(_REFITTING_PASSES):
            tree = self._refitted(tree, np.arange(len(self.x)))
        for path, node, rows in nodes_reached(tree, self.x):
            if isinstance(node, Leaf):
                tree = replaced(tree, path, Leaf(node.values, node.slopes, share=len(rows) / len(self.x)))
        return tidied(tree, unvisited=True)

    # Growing.

    def _grown(self, max_nodes: int) -> Node:
        proposals: dict[Path, _Proposal] = {}

        def consider(path: Path, rows: Indices) -> None:
            proposal = self._proposal(rows)
            if proposal is not None:
                proposals[path] = proposal

        all_rows = np.arange(len(self.x))
        tree: Node = self._leaf(all_rows)
        consider((), all_rows)
        while proposals and size_of(tree) + 2 <= max_nodes:
            path = max(proposals, key=lambda path: proposals[path].gain)
            best = proposals.pop(path)
            tree = replaced(tree, path, best.split)
            if len(path) + 1 < self.grammar.depth:
                consider((*path, True), best.yes_rows)
                consider((*path, False), best.no_rows)
        return tree

    def _proposal(self, rows: Indices) -> _Proposal | None:
        """Finds the best split of the leaf that these rows reach, unless none gains anything."""
        errors = self.labels[rows] - self.labels[rows].mean(axis=0)
        gain, test = self._best_test(rows, errors, _variance_removed)
        if test is None or gain <= 1e-9:
            return None
        yes = answers(test, self.x[rows])
        if yes.all() or not yes.any():
            return None
        split = Split(test, self._leaf(rows[yes]), self._leaf(rows[~yes]))
        return _Proposal(gain * len(rows), split, yes_rows=rows[yes], no_rows=rows[~yes])

    # Refitting.

    def _refitted(self, node: Node, rows: Indices) -> Node:
        if isinstance(node, Leaf):
            return self._leaf(rows) if len(rows) else node
        node = self._with_best_test(node, rows)
        yes = answers(node.test, self.x[rows])
        return Split(node.test, self._refitted(node.yes, rows[yes]), self._refitted(node.no, rows[~yes]))

    def _with_best_test(self, node: Split, rows: Indices) -> Split:
        """Keeps a split's branches, and finds the test that best sends each row to the branch that suits it."""
        advantages = self._losses(node.no, rows) - self._losses(node.yes, rows)
        matters = advantages != 0
        rows = rows[matters]
        _, test = self._best_test(rows, advantages[matters, None], _advantage_of_better_side)
        if test is None:
            return node
        options = [node, Split(test, node.yes, node.no), Split(test, node.no, node.yes)]
        return min(options, key=lambda option: self._losses(option, rows).sum())

    def _losses(self, root: Node, rows: Indices) -> Float[np.ndarray, " rows"]:
        x = self.x[rows]
        losses = np.zeros(len(rows))
        for _, node, own in nodes_reached(root, x):
            if isinstance(node, Leaf):
                losses[own] = self._leaf_losses(node, x[own], self.labels[rows[own]])
        return losses

    def _leaf_losses(
        self, leaf: Leaf, x: Rows, labels: Float[np.ndarray, "rows outputs"]
    ) -> Float[np.ndarray, " rows"]:
        space = self.grammar.action
        values = np.array(leaf.values)
        if isinstance(space, Box):
            if leaf.slopes:
                values = values + np.column_stack([summed(terms, x) for terms in leaf.slopes])
            _, _, low, high = space.scaling()
            actions: Any = np.clip(values, low, high)
            return ((labels - space.to_agent(actions)) ** 2).sum(axis=1)
        if self.grammar.masked:
            # Each rank counts half as much as the one above it.
            return -labels @ 2 ** (values - values.max())
        first_choices = np.cumsum([0, *space.sizes[:-1]])
        chosen = first_choices + values.astype(int) - np.array(space.starts)
        return -labels[:, chosen].sum(axis=1)

    # Tests.

    def _best_test(self, rows: Indices, statistics: np.ndarray, gain: Gain) -> tuple[float, Test | None]:
        """Finds the test with the largest gain on a sample of the rows. `statistics` has an entry for each row."""
        if len(rows) < 2:
            return 0, None
        sampled = self.rng.permutation(len(rows))[:_MOST_ROWS]
        x = self.x[rows[sampled]]
        statistics = statistics[sampled]
        columns = self.grammar.columns
        varying = self.rng.permutation(np.flatnonzero(np.ptp(x, axis=0)))[:_MOST_CANDIDATES].tolist()
        if not varying:
            return 0, None
        equalities = self._equalities(x, [column for column in varying if columns[column].values])
        candidates = np.column_stack([x[:, varying], *(answers(test, x) for test in equalities)])
        cut = _best_cut(candidates, statistics, gain)
        if cut.candidate >= len(varying):
            return cut.gain, equalities[cut.candidate - len(varying)]
        column = varying[cut.candidate]
        if columns[column].flag:
            return cut.gain, self.grammar.flag_is_on(column)
        if values := columns[column].values:
            return cut.gain, Among(column, values[0], float(np.floor(cut.limit)))
        partners = [other for other in varying if columns[other].is_number and other != column][:_MOST_PARTNERS]
        terms, cut = self._widened(x, column, partners, cut, best_cut=lambda sums: _best_cut(sums, statistics, gain))
        return cut.gain, Below(terms, cut.limit)

    def _equalities(self, x: Rows, choice_columns: list[int]) -> list[Among]:
        """Lists tests of whether a choice has one value, for some of the values in `x`."""
        tests = []
        for column in choice_columns:
            values = self.rng.permutation(np.unique(x[:, column]))[:_MOST_VALUES]
            tests += [Among(column, value, value) for value in values.tolist()]
        return tests[:_MOST_CANDIDATES]

    def _widened(
        self, x: Rows, column: int, partners: list[int], cut: _Cut, best_cut: Callable[[np.ndarray], _Cut]
    ) -> tuple[Terms, _Cut]:
        """Turns a cut on one column into a cut on a sum. It changes one weight at a time, in ever finer steps."""
        most = self.grammar.terms
        if most == 1:
            return ((column, 1.0),), cut
        weights = {column: 1.0}
        std = x.std(axis=0)
        for size in [1.0] * (most - 1) + [0.5, 0.25, 0.12]:
            total = summed(tuple(weights.items()), x)
            free = [other for other in partners if other in weights or len(weights) < most]
            if not free:
                break
            steps = [
                (other, sign * factor * size * total.std() / std[other])
                for other, sign, factor in itertools.product(free, (-1, 1), (0.25, 0.6, 1.5))
            ]
            found = best_cut(np.column_stack([total + step * x[:, other] for other, step in steps]))
            other, step = steps[found.candidate]
            margin = 0 if other in weights else (_WORTH_A_TERM - 1) * abs(cut.gain)
            if found.gain > cut.gain + margin:
                weights[other] = weights.get(other, 0) + float(step)
                cut = found
        return tuple(weights.items()), cut

    # Leaves.

    def _leaf(self, rows: Indices) -> Leaf:
        space = self.grammar.action
        if isinstance(space, Box):
            centre, half_width, _, _ = space.scaling()
            actions = centre + half_width * self.labels[rows]
            lines = [self._line(self.x[rows], dimension) for dimension in actions.T]
            return Leaf.of(values=[intercept for intercept, _ in lines], slopes=[terms for _, terms in lines])
        chances = np.split(self.labels[rows].mean(axis=0), np.cumsum(space.sizes)[:-1])
        if self.grammar.masked:
            values = np.concatenate([component.argsort().argsort() for component in chances])
        else:
            values = np.add([component.argmax() for component in chances], space.starts)
        return Leaf(tuple(values.astype(float).tolist()))

    def _line(self, x: Rows, y: Float[np.ndarray, " rows"]) -> tuple[float, Terms]:
        """Fits an intercept and terms by least squares, taking in one column at a time while that is worth it."""
        varying = np.flatnonzero(np.ptp(x, axis=0)).tolist()
        numbers = [column for column in varying if self.grammar.columns[column].is_number]
        std = x[:, numbers].std(axis=0)
        standardised = (x[:, numbers] - x[:, numbers].mean(axis=0)) / std
        used: list[int] = []
        weights = np.zeros(0)
        errors = y - y.mean()
        for _ in range(min(self.grammar.leaf_terms, len(numbers), len(x) // FEW_ROWS)):
            # Only what the used columns do not already explain of another column can help.
            unexplained = standardised
            if used:
                basis = standardised[:, used]
                unexplained = standardised - basis @ np.linalg.lstsq(basis, standardised)[0]
            gains = (errors @ unexplained) ** 2 / ((unexplained**2).sum(axis=0) + 1e-3 * len(x))
            if gains.max() <= (_WORTH_A_TERM - 1) * (errors @ errors) + 1e-9 * (y @ y):
                break
            used.append(int(gains.argmax()))
            weights = np.linalg.lstsq(standardised[:, used], y - y.mean())[0]
            errors = y - y.mean() - standardised[:, used] @ weights
        terms = tuple((numbers[index], float(weight / std[index])) for index, weight in zip(used, weights, strict=True))
        return float(y.mean() - summed(terms, x).mean()), terms


def _variance_removed(below: np.ndarray, above: np.ndarray, share_below: np.ndarray) -> np.ndarray:
    """This is the gain when the statistics are the labels' deviations from their mean."""
    return (below**2).sum(-1) / (share_below * (1 - share_below))


def _advantage_of_better_side(below: np.ndarray, above: np.ndarray, share_below: np.ndarray) -> np.ndarray:
    """This is the gain when the statistic is what a row saves by going to the branch `yes`."""
    return np.maximum(below, above)[..., 0]


def _best_cut(totals: Float[np.ndarray, "rows candidates"], statistics: np.ndarray, gain: Gain) -> _Cut:
    """Tries a threshold between each two neighbouring values of each candidate."""
    count = len(totals)
    order = totals.argsort(axis=0, kind="stable")
    ordered = np.take_along_axis(totals, order, axis=0)
    running_sums = statistics[order].cumsum(axis=0) / count
    below = running_sums[:-1]
    above = running_sums[-1] - below
    share_below = np.arange(1, count)[:, None] / count
    gains = np.where(ordered[1:] > ordered[:-1], gain(below, above, share_below), -np.inf)
    row, candidate = np.unravel_index(gains.argmax(), gains.shape)
    limit = ordered[row : row + 2, candidate].mean()
    return _Cut(float(gains[row, candidate]), int(candidate), float(limit))
