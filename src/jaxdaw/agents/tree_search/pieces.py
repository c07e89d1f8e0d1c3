"""Finds the leaves of a continuous rule: constants and clipped lines, each of which gives some of its actions exactly.

Each leaf is fitted around a few random rows, and the fit that explains the most rows is kept, as in RANSAC.
"""

import numpy as np
from jaxtyping import Bool, Float

from jaxdaw.agents.tree_search.grammar import Grammar, leaf_actions
from jaxdaw.core.spaces import Box
from jaxdaw.networks.trees.interpreter import Rows, summed
from jaxdaw.networks.trees.plain import Leaf, Terms

# These bound the work of finding one leaf.
_MOST_ROWS = 2048
_MOST_COLUMNS = 32
_ANCHORS = 8
_NEIGHBOURS = (8, 32, 128, 512, _MOST_ROWS)
# Two actions are the same if they differ by this share of the actions' spread.
_PRECISION = 1e-4

Actions = Float[np.ndarray, "rows outputs"]


class Pieces:
    def __init__(self, grammar: Grammar, x: Rows, labels: Actions, rng: np.random.Generator) -> None:
        """`labels` are continuous actions as an agent gives them."""
        assert isinstance(grammar.action, Box)
        self.grammar = grammar
        self.space = grammar.action
        self.x = x
        self.rng = rng
        centre, half_width, low, high = self.space.scaling()
        self.actions = centre + half_width * labels
        float32_error = 4 * np.finfo(np.float32).eps * (np.abs(centre) + np.abs(self.actions - centre).max(axis=0))
        self.precision = _PRECISION * self.actions.std(axis=0) + float32_error
        self.is_inside = (self.actions > low + self.precision) & (self.actions < high - self.precision)
        self.standardised = (x - x.mean(axis=0)) / np.where(np.ptp(x, axis=0) > 0, x.std(axis=0), 1)

    def agrees(self, leaf: Leaf, rows: np.ndarray | slice = slice(None)) -> Bool[np.ndarray, " _"]:
        """Tells for which of the rows the leaf gives the teacher's action."""
        errors = leaf_actions(leaf, self.space, self.x[rows]) - self.actions[rows]
        return (np.abs(errors) <= self.precision).all(axis=1)

    def found(self, most: int) -> list[Leaf]:
        """Gives at most so many leaves. It stops early if that many are unlikely to explain all the rows."""
        leaves: list[Leaf] = []
        unexplained = np.arange(len(self.x))
        while len(unexplained) and len(leaves) < most:
            leaves.append(self._best_leaf(self.rng.permutation(unexplained)[:_MOST_ROWS]))
            explained = self.agrees(leaves[-1], unexplained)
            unexplained = unexplained[~explained]
            if explained.mean() < 1 / (2 * most):
                break
        return self._without_spares(leaves)

    def _without_spares(self, leaves: list[Leaf]) -> list[Leaf]:
        """A constant at a bound may have been found before the lines that are clipped to it."""
        agreement = {leaf: self.agrees(leaf) for leaf in leaves}
        for leaf in sorted(agreement, key=lambda leaf: bool(leaf.slopes)):
            by_others = np.any([rows for other, rows in agreement.items() if other != leaf], axis=0)
            if not (agreement[leaf] & ~by_others).any():
                del agreement[leaf]
        return list(agreement)

    def _best_leaf(self, rows: np.ndarray) -> Leaf:
        """`rows` are in random order. Only actions inside the bounds show a line's slope, so those are anchors too."""
        anchors = [*rows[:_ANCHORS], *rows[self.is_inside[rows].any(axis=1)][:_ANCHORS]]
        candidates = [Leaf(tuple(self.actions[anchor].tolist())) for anchor in anchors]
        if self.grammar.leaf_terms:
            for anchor in anchors[-_ANCHORS:]:
                distances = ((self.standardised[rows] - self.standardised[anchor]) ** 2).sum(axis=1)
                nearest_first = rows[distances.argsort()]
                candidates += [self._leaf(nearest_first, count) for count in _NEIGHBOURS]
        best = max(candidates, key=lambda leaf: self.agrees(leaf, rows).sum())
        if not best.slopes:
            return best
        # A line through a few near rows is less exact than one through all that it explains.
        refitted = self._leaf(rows[self.agrees(best, rows)], _MOST_ROWS)
        return max(refitted, best, key=lambda leaf: self.agrees(leaf, rows).sum())

    def _leaf(self, rows: np.ndarray, count: int) -> Leaf:
        """Fits each number of the action to the first `count` of the rows in which it is inside its bounds."""
        values = []
        slopes = []
        for output in range(self.actions.shape[1]):
            inside = rows[self.is_inside[rows, output]][:count]
            value, terms = self.actions[rows[0], output], ()
            if len(inside):
                y = self.actions[inside, output]
                value, terms = joint_line(self.grammar, self.x[inside], y, least=self.precision[output] / 10)
            values.append(float(value))
            slopes.append(terms)
        return Leaf.of(values, slopes)


def joint_line(grammar: Grammar, x: Rows, y: Float[np.ndarray, " rows"], least: float) -> tuple[float, Terms]:
    """Fits all columns at once and keeps the weightiest, since a controller makes its features move together.

    A term that moves `y` by less than `least` is left out.
    """
    columns = grammar.varying_numbers(x)
    standardised = (x[:, columns] - x[:, columns].mean(axis=0)) / x[:, columns].std(axis=0)
    errors = y - y.mean()
    used = np.argsort(-np.abs(errors @ standardised))[:_MOST_COLUMNS]
    sizes = np.abs(np.linalg.lstsq(standardised[:, used], errors)[0])
    weightiest = np.argsort(-sizes)[: grammar.leaf_terms]
    used = used[weightiest[sizes[weightiest] > least]]
    weights = np.linalg.lstsq(standardised[:, used], errors)[0]
    kept = [columns[index] for index in used]
    terms = tuple(zip(kept, (weights / x[:, kept].std(axis=0)).tolist(), strict=True))
    return float(y.mean() - summed(terms, x).mean()), terms
