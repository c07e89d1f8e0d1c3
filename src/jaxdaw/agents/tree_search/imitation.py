"""Fits a tree to a teacher's labels: best split first, then one node at a time on the rows that it decides.

The second part is TAO (Carreira-Perpinan and Tavallali 2018).
"""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxdaw.agents.tree_search.grammar import FEW_ROWS, Grammar, Path, Rows, answers, places, replaced, summed, tidied
from jaxdaw.core.spaces import Box
from jaxdaw.networks.trees.plain import Among, Below, Leaf, Node, Split, Terms, Test
from jaxdaw.networks.trees.sparse import size_of

# These bound the work of finding one test.
_ROWS, _CANDIDATES, _PARTNERS, _VALUES = 1000, 256, 12, 32
_PASSES = 3
# Another term must gain this much more, since it is one more thing to read.
_WORTH_A_TERM = 1.02

Gain = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""Of each cut, from the sums of the statistics below it and above it, and the share of the rows below it."""


class _Cut(NamedTuple):
    gain: float
    candidate: int
    limit: float


class Imitator:
    def __init__(
        self, grammar: Grammar, x: Rows, labels: Float[np.ndarray, "rows outputs"], rng: np.random.Generator
    ) -> None:
        """`labels` are the teacher's chance of each choice, or its continuous action as an agent gives it."""
        self.grammar, self.x, self.labels, self.rng = grammar, x, labels, rng

    def fitted(self, max_nodes: int) -> Node:
        tree = self._grown(max_nodes)
        for _ in range(_PASSES):
            tree = self._improved(tree, np.arange(len(self.x)))
        for path, node, rows in places(tree, self.x):
            if isinstance(node, Leaf):
                tree = replaced(tree, path, Leaf(node.values, node.slopes, len(rows) / len(self.x)))
        return tidied(tree, unvisited=True)

    def _grown(self, max_nodes: int) -> Node:
        everything = np.arange(len(self.x))
        tree: Node = self._leaf(everything)
        offers = {(): self._offer(everything)}
        while offers and size_of(tree) + 2 <= max_nodes:
            path = max(offers, key=lambda path: offers[path][0])
            if (split := offers.pop(path)[1]) is None:
                break
            tree = replaced(tree, path, split)
            children = [(*path, True), (*path, False)] * (len(path) + 1 < self.grammar.depth)
            offers |= {child: self._offer(self._reaching(tree, child)) for child in children}
        return tree

    def _offer(self, rows: np.ndarray) -> tuple[float, Split | None]:
        """The best split of a leaf, and the squared error that it removes."""
        errors = self.labels[rows] - self.labels[rows].mean(axis=0)
        gain, test = self._best_test(rows, errors, lambda below, _, share: (below**2).sum(-1) / (share * (1 - share)))
        if test is None or gain <= 1e-9:
            return 0, None
        yes = answers(test, self.x[rows])
        if yes.all() or not yes.any():
            return 0, None
        return gain * len(rows), Split(test, self._leaf(rows[yes]), self._leaf(rows[~yes]))

    def _improved(self, node: Node, rows: np.ndarray) -> Node:
        if isinstance(node, Leaf):
            return self._leaf(rows) if len(rows) else node
        node = self._retested(node, rows)
        yes = answers(node.test, self.x[rows])
        return Split(node.test, self._improved(node.yes, rows[yes]), self._improved(node.no, rows[~yes]))

    def _retested(self, node: Split, rows: np.ndarray) -> Split:
        leads = self._losses(node.no, rows) - self._losses(node.yes, rows)
        rows, leads = rows[leads != 0], leads[leads != 0]
        _, test = self._best_test(rows, leads[:, None], lambda below, above, _: np.maximum(below, above)[..., 0])
        options = [node] if test is None else [node, Split(test, node.yes, node.no), Split(test, node.no, node.yes)]
        return min(options, key=lambda option: self._losses(option, rows).sum())

    def _reaching(self, node: Node, path: Path) -> np.ndarray:
        rows = np.arange(len(self.x))
        for answer in path:
            assert isinstance(node, Split)
            rows, node = rows[answers(node.test, self.x[rows]) == answer], node.yes if answer else node.no
        return rows

    def _best_test(self, rows: np.ndarray, statistics: np.ndarray, gain: Gain) -> tuple[float, Test | None]:
        if len(rows) < 2:
            return 0, None
        chosen = self.rng.permutation(len(rows))[:_ROWS]
        x, statistics, columns = self.x[rows[chosen]], statistics[chosen], self.grammar.columns
        varying = self.rng.permutation(np.flatnonzero(np.ptp(x, axis=0)))[:_CANDIDATES].tolist()
        if not varying:
            return 0, None
        choices = [column for column in varying if columns[column].values]
        equalities = [(c, value) for c in choices for value in self.rng.permutation(np.unique(x[:, c]))[:_VALUES]]
        equalities = equalities[:_CANDIDATES]
        cut = _best_cut(np.column_stack([x[:, varying], *(x[:, c] == v for c, v in equalities)]), statistics, gain)
        if cut.candidate >= len(varying):
            column, value = equalities[cut.candidate - len(varying)]
            return cut.gain, Among(column, float(value), float(value))
        column = varying[cut.candidate]
        if columns[column].flag:
            return cut.gain, self.grammar.is_on(column)
        if values := columns[column].values:
            return cut.gain, Among(column, values[0], float(np.floor(cut.limit)))
        partners = [other for other in varying if columns[other].is_number and other != column][:_PARTNERS]
        terms, cut = self._widened(x, column, partners, cut, lambda totals: _best_cut(totals, statistics, gain))
        return cut.gain, Below(terms, cut.limit)

    def _widened(
        self, x: Rows, column: int, partners: list[int], cut: _Cut, best_cut: Callable[[np.ndarray], _Cut]
    ) -> tuple[Terms, _Cut]:
        """Changes one weight at a time, in ever finer steps."""
        weights, std, most = {column: 1.0}, x.std(axis=0), self.grammar.terms
        for size in [1.0] * (most - 1) + [0.5, 0.25, 0.12] * (most > 1):
            total = summed(tuple(weights.items()), x)
            free = [other for other in partners if other in weights or len(weights) < most]
            steps = [
                (other, sign * factor * size * total.std() / std[other])
                for other, sign, factor in itertools.product(free, (-1, 1), (0.25, 0.6, 1.5))
            ]
            if not steps:
                break
            found = best_cut(np.column_stack([total + step * x[:, other] for other, step in steps]))
            other, step = steps[found.candidate]
            if found.gain > cut.gain + (other not in weights) * (_WORTH_A_TERM - 1) * abs(cut.gain):
                weights[other], cut = weights.get(other, 0) + float(step), found
        return tuple(weights.items()), cut

    def _leaf(self, rows: np.ndarray) -> Leaf:
        space, means = self.grammar.action, self.labels[rows].mean(axis=0)
        if not isinstance(space, Box):
            pieces = np.split(means, np.cumsum(space.sizes)[:-1])
            ranks = np.concatenate([piece.argsort().argsort() for piece in pieces])
            best = np.add([piece.argmax() for piece in pieces], space.starts)
            return Leaf(tuple((ranks if self.grammar.masked else best).astype(float).tolist()))
        centre, half_width, _, _ = space.scaling()
        values, slopes = zip(*(self._line(rows, y) for y in (centre + half_width * self.labels[rows]).T), strict=True)
        return Leaf(values, slopes if any(slopes) else ())

    def _line(self, rows: np.ndarray, y: Float[np.ndarray, " rows"]) -> tuple[float, Terms]:
        """Least squares, with features taken one at a time."""
        x = self.x[rows]
        numbers = [c for c in np.flatnonzero(np.ptp(x, axis=0)).tolist() if self.grammar.columns[c].is_number]
        z = (x[:, numbers] - x[:, numbers].mean(axis=0)) / (std := x[:, numbers].std(axis=0))
        used, weights, errors = [], np.zeros(0), y - y.mean()
        for _ in range(min(self.grammar.leaf_terms, len(numbers), len(rows) // FEW_ROWS)):
            news = z - z[:, used] @ np.linalg.lstsq(z[:, used], z)[0] if used else z
            gains = (errors @ news) ** 2 / ((news**2).sum(axis=0) + 1e-3 * len(rows))
            if gains.max() <= (_WORTH_A_TERM - 1) * (errors @ errors) + 1e-9 * (y @ y):
                break
            used.append(int(gains.argmax()))
            weights = np.linalg.lstsq(z[:, used], y - y.mean())[0]
            errors = y - y.mean() - z[:, used] @ weights
        terms = tuple((numbers[index], float(w / std[index])) for index, w in zip(used, weights, strict=True))
        return float(y.mean() - summed(terms, x).mean()), terms

    def _losses(self, node: Node, rows: np.ndarray) -> Float[np.ndarray, " rows"]:
        losses, x, space = np.zeros(len(rows)), self.x[rows], self.grammar.action
        for _, leaf, own in places(node, x):
            if not isinstance(leaf, Leaf):
                continue
            labels = self.labels[rows[own]]
            if isinstance(space, Box):
                sums = np.column_stack([summed(terms, x[own]) for terms in leaf.slopes]) if leaf.slopes else 0
                actions: Any = np.clip(np.array(leaf.values) + sums, *space.scaling()[2:])
                losses[own] = ((labels - space.to_agent(actions)) ** 2).sum(axis=1)
            elif self.grammar.masked:
                losses[own] = -labels @ 2 ** (np.array(leaf.values) - max(leaf.values))
            else:
                firsts = np.cumsum([0, *space.sizes[:-1]]) - np.array(space.starts)
                losses[own] = -labels[:, firsts + np.array(leaf.values, int)].sum(axis=1)
        return losses


def _best_cut(totals: Float[np.ndarray, "rows candidates"], statistics: np.ndarray, gain: Gain) -> _Cut:
    order = totals.argsort(axis=0, kind="stable")
    ordered, below = np.take_along_axis(totals, order, axis=0), statistics[order].cumsum(axis=0) / len(totals)
    gains = gain(below[:-1], below[-1] - below[:-1], np.arange(1, len(totals))[:, None] / len(totals))
    gains = np.where(ordered[1:] > ordered[:-1], gains, -np.inf)
    row, candidate = np.unravel_index(gains.argmax(), gains.shape)
    return _Cut(float(gains[row, candidate]), int(candidate), float(ordered[row : row + 2, candidate].mean()))
