"""Fits a tree to a teacher's labels.

The tree is grown greedily, best split first. Then it is refitted one node at a time, on the rows that each node
decides (TAO, Carreira-Perpinan and Tavallali 2018).
"""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxdaw.agents.tree_search.grammar import FEW_ROWS, Grammar, is_loose, leaf_actions, replaced, with_shares
from jaxdaw.agents.tree_search.pieces import joint_line
from jaxdaw.core.spaces import Box
from jaxdaw.networks.trees.interpreter import Path, Rows, answers, nodes_reached, summed
from jaxdaw.networks.trees.plain import Among, Below, Leaf, Node, Split, Terms, Test, size_of

# These bound the work of finding one test.
_MOST_CANDIDATES = 256
_MOST_PARTNERS = 12
_MOST_VALUES = 32
_REFITTING_PASSES = 3
# Another term must gain this much more, since it is one more thing to read.
_WORTH_A_TERM = 1.02
# A term that moves an action by less than this share of its spread is not worth reading.
_SLIGHT_TERM = 0.1

Indices = Int[np.ndarray, " _"]
"""The numbers of some of the labelled rows."""
Gain = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""Gives each cut's gain from the sums of the statistics below it and above it, and the share of the rows below it."""


class _Cut(NamedTuple):
    """The best threshold among those on several candidate sums."""

    gain: float
    candidate: int
    limit: float


class Proposal(NamedTuple):
    """The best split of a leaf, with the squared error that it removes and the rows that go each way."""

    gain: float
    split: Split
    yes_rows: Indices
    no_rows: Indices


class Imitator:
    most_rows = 1000
    """A test is chosen on a sample of this many rows."""

    def __init__(
        self, grammar: Grammar, x: Rows, labels: Float[np.ndarray, "rows outputs"], rng: np.random.Generator
    ) -> None:
        """`labels` are the teacher's chance of each choice, or its continuous action as an agent gives it."""
        self.grammar = grammar
        self.x = x
        self.labels = labels
        self.rng = rng
        has_loose_bounds = isinstance(grammar.action, Box) and is_loose(grammar.action).any()
        self.least_gain = 1e-9 * (labels.var(axis=0).sum() if has_loose_bounds else 1)

    def fitted(self, max_nodes: int) -> Node:
        tree = self._grown(max_nodes)
        for _ in range(_REFITTING_PASSES):
            tree = self._refitted(tree, np.arange(len(self.x)))
        return with_shares(tree, self.x)

    # Growing.

    def _grown(self, max_nodes: int) -> Node:
        proposals: dict[Path, Proposal] = {}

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

    def _proposal(self, rows: Indices) -> Proposal | None:
        """Finds the best split of the leaf that these rows reach, unless none gains anything."""
        errors = self.labels[rows] - self.labels[rows].mean(axis=0)
        gain, test = self._best_test(rows, errors, _variance_removed)
        if test is None or gain <= self.least_gain:
            return None
        yes = answers(test, self.x[rows])
        if yes.all() or not yes.any():
            return None
        split = Split(test, self._leaf(rows[yes]), self._leaf(rows[~yes]))
        return Proposal(gain * len(rows), split, yes_rows=rows[yes], no_rows=rows[~yes])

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
        options = [node, *self._other_splits(node, rows, advantages[matters])]
        return min(options, key=lambda option: self._losses(option, rows).sum())

    def _other_splits(self, node: Split, rows: Indices, advantages: Float[np.ndarray, " rows"]) -> Iterator[Split]:
        """`advantages` are what each row saves by going to the branch `yes`."""
        _, test = self._best_test(rows, advantages[:, None], advantage_of_better_side)
        if test is not None:
            yield Split(test, node.yes, node.no)
            yield Split(test, node.no, node.yes)

    def _losses(self, root: Node, rows: Indices) -> Float[np.ndarray, " rows"]:
        losses = np.zeros(len(rows))
        for _, node, own in nodes_reached(root, self.x[rows]):
            if isinstance(node, Leaf):
                losses[own] = self._leaf_losses(node, rows[own])
        return losses

    def _leaf_losses(self, leaf: Leaf, rows: Indices) -> Float[np.ndarray, " rows"]:
        space = self.grammar.action
        labels = self.labels[rows]
        values = np.array(leaf.values)
        if isinstance(space, Box):
            actions: Any = leaf_actions(leaf, space, self.x[rows])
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
        sampled = self.rng.permutation(len(rows))[: self.most_rows]
        x = self.x[rows[sampled]]
        statistics = statistics[sampled]
        columns = self.grammar.columns
        varying = self.rng.permutation(np.flatnonzero(np.ptp(x, axis=0)))[:_MOST_CANDIDATES].tolist()
        if not varying:
            return 0, None
        equalities = self._equalities(x, [column for column in varying if columns[column].values])
        candidates = np.column_stack([x[:, varying], *(answers(test, x) for test in equalities)])
        cut = best_cut(candidates, statistics, gain)
        if cut.candidate >= len(varying):
            return cut.gain, equalities[cut.candidate - len(varying)]
        column = varying[cut.candidate]
        if columns[column].flag:
            return cut.gain, self.grammar.flag_is_on(column)
        if values := columns[column].values:
            return cut.gain, Among(column, values[0], float(np.floor(cut.limit)))
        partners = [other for other in varying if columns[other].is_number and other != column][:_MOST_PARTNERS]
        terms, cut = self._widened(x, column, partners, cut, cut_of=lambda sums: best_cut(sums, statistics, gain))
        return cut.gain, Below(terms, cut.limit)

    def _equalities(self, x: Rows, choice_columns: list[int]) -> list[Among]:
        """Lists tests of whether a choice has one value, for some of the values in `x`."""
        tests = []
        for column in choice_columns:
            values = self.rng.permutation(np.unique(x[:, column]))[:_MOST_VALUES]
            tests += [Among(column, value, value) for value in values.tolist()]
        return tests[:_MOST_CANDIDATES]

    def _widened(
        self, x: Rows, column: int, partners: list[int], cut: _Cut, cut_of: Callable[[np.ndarray], _Cut]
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
            found = cut_of(np.column_stack([total + step * x[:, other] for other, step in steps]))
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
            return _leaf_of([self._line(self.x[rows], dimension) for dimension in actions.T])
        chances = np.split(self.labels[rows].mean(axis=0), np.cumsum(space.sizes)[:-1])
        if self.grammar.masked:
            values = np.concatenate([component.argsort().argsort() for component in chances])
        else:
            values = np.add([component.argmax() for component in chances], space.starts)
        return Leaf(tuple(values.astype(float).tolist()))

    def _line(self, x: Rows, y: Float[np.ndarray, " rows"]) -> tuple[float, Terms]:
        """Fits an intercept and terms by least squares, taking in one column at a time while that is worth it."""
        numbers = self.grammar.varying_numbers(x)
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


class ClippedImitator(Imitator):
    """Imitates a teacher whose action may often be at a bound, where it says only that a line lies beyond that."""

    def _leaf(self, rows: Indices) -> Leaf:
        through_all = super()._leaf(rows)
        space = self.grammar.action
        if not isinstance(space, Box) or not self.grammar.leaf_terms or len(rows) < FEW_ROWS:
            return through_all
        centre, half_width, low, high = space.scaling()
        actions = centre + half_width * self.labels[rows]
        margin = 1e-6 * half_width
        is_inside = (actions > low + margin) & (actions < high - margin)
        fitted = np.where(is_inside.sum(axis=0) >= FEW_ROWS, is_inside, True)
        lines = [
            joint_line(self.grammar, self.x[rows[own]], y[own], least=_SLIGHT_TERM * y.std())
            for y, own in zip(actions.T, fitted.T, strict=True)
        ]
        return min(through_all, _leaf_of(lines), key=lambda leaf: self._leaf_losses(leaf, rows).sum())


def _leaf_of(lines: list[tuple[float, Terms]]) -> Leaf:
    return Leaf.of(values=[intercept for intercept, _ in lines], slopes=[terms for _, terms in lines])


def _variance_removed(below: np.ndarray, above: np.ndarray, share_below: np.ndarray) -> np.ndarray:
    """This is the gain when the statistics are the labels' deviations from their mean."""
    return (below**2).sum(-1) / (share_below * (1 - share_below))


def advantage_of_better_side(below: np.ndarray, above: np.ndarray, share_below: np.ndarray) -> np.ndarray:
    """This is the gain when the statistic is what a row saves by going to the branch `yes`."""
    return np.maximum(below, above)[..., 0]


def best_cut(totals: Float[np.ndarray, "rows candidates"], statistics: np.ndarray, gain: Gain) -> _Cut:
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
