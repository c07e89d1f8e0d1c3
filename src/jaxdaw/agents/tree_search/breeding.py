"""Breeding makes new trees from good ones.

Each change is scaled to the observations that reach its node, so that their units do not matter.
"""

import functools
import random
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxdaw.agents.tree_search.blending import blended
from jaxdaw.agents.tree_search.grammar import FEW_ROWS, Grammar, depth_of, is_loose, oblique, replaced, share_of, tidied
from jaxdaw.core.spaces import Box, Choices
from jaxdaw.networks.trees.interpreter import Path, Reached, Rows, nodes_reached, summed
from jaxdaw.networks.trees.plain import Among, Below, Leaf, Node, Split, Terms, Test, size_of

_LARGEST = 1e30
# Between loose bounds, a random action has a size between these powers of ten. Nudges take it further.
_LOOSE_POWERS = (-2, 3)


class _Seen:
    """The observations that reach a node, and their statistics by column."""

    def __init__(self, x: Rows, grammar: Grammar) -> None:
        self.x = x
        self.mean: list[float] = x.mean(axis=0).tolist()
        self.std: list[float] = x.std(axis=0).tolist()
        self.varying: list[int] = np.flatnonzero(np.ptp(x, axis=0)).tolist()
        self.varying_numbers = grammar.varying_numbers(x)

    def mean_of(self, terms: Terms) -> float:
        return sum(weight * self.mean[column] for column, weight in terms)


class _Scaling(NamedTuple):
    """The scale and the bounds of one dimension of a continuous action."""

    centre: float
    half_width: float
    low: float
    high: float
    is_loose: bool


class _Pruning(NamedTuple):
    """One way to shrink a tree: the split at `path` gives way to its branch `kept`."""

    cost: float
    path: Path
    kept: Node


class Breeder:
    """A breeder makes trees that follow the grammar and have at most `max_nodes`. `x` holds typical observations."""

    def __init__(self, grammar: Grammar, x: Rows, max_nodes: int, rng: random.Random) -> None:
        self.grammar = grammar
        self.x = x
        self.max_nodes = max_nodes
        self.rng = rng
        self._seen_everywhere = _Seen(x, grammar)
        self._seen_by_rows: dict[bytes, _Seen] = {}
        # Trees that differ only in their leaves' shares are equal, so they share an entry.
        self._nodes_of = functools.cache(lambda root: list(nodes_reached(root, x)))

    def generation(self, parents: Sequence[Node], size: int) -> list[Node]:
        """Gives the two best `parents`, the blend of all, and then children. With no parents, the trees are random."""
        if not parents:
            return [self.random_tree() for _ in range(size)]
        blend = blended(parents, continuous=isinstance(self.grammar.action, Box))
        trees = dict.fromkeys(self._pruned(tree) for tree in (*parents[:2], blend))
        # A child may repeat an earlier tree, so there are more tries than places.
        for _ in range(4 * size):
            if len(trees) >= size:
                break
            parent = blend if self.rng.random() < 0.25 else self._favouring_the_first(parents)
            trees.setdefault(self.mutated(parent, mate=self.rng.choice(parents)))
        fillers = [self.random_tree() for _ in range(size - len(trees))]
        return [*trees, *fillers]

    def random_tree(self) -> Node:
        tree: Node = self._random_leaf(self._seen_everywhere)
        splits = min(self.rng.randint(1, 3), self.max_nodes // 2, self.grammar.depth)
        for _ in range(splits):
            leaf = self.rng.choice([each for each in nodes_reached(tree, self.x) if isinstance(each.node, Leaf)])
            tree = replaced(tree, leaf.path, self._grown(leaf.node, self._seen_at(leaf)))
        if depth_of(tree) > self.grammar.depth:
            return self._random_leaf(self._seen_everywhere)
        return self._pruned(tree)

    def mutated(self, root: Node, mate: Node) -> Node:
        """Nudges all constants of a tree, or else changes one node, perhaps into a part of `mate`."""
        nodes = self._nodes_of(root)
        kind = self.rng.random()
        step = 10 ** self.rng.uniform(-1.8, 0)
        if kind < 0.25:
            child = self._nudged_subtree(root, path=(), reached={each.path: each for each in nodes}, step=step / 2)
        else:
            target = self.rng.choice(nodes)
            donor = self.rng.choice(self._nodes_of(mate)).node
            child = replaced(root, target.path, self._changed(target.node, self._seen_at(target), step, donor))
        child = self._pruned(tidied(child, unvisited=False))
        return child if depth_of(child) <= self.grammar.depth else self._pruned(root)

    def _favouring_the_first(self, parents: Sequence[Node]) -> Node:
        return parents[int(len(parents) * self.rng.random() ** 2)]

    def _seen_at(self, reached: Reached) -> _Seen:
        if len(reached.rows) < FEW_ROWS:
            return self._seen_everywhere
        key = reached.rows.tobytes()
        if key not in self._seen_by_rows:
            self._seen_by_rows[key] = _Seen(self.x[reached.rows], self.grammar)
        return self._seen_by_rows[key]

    def _std(self, column: int, seen: _Seen) -> float:
        """Gives a column's scale at a node, which is never zero."""
        std = max(seen.std[column], self._seen_everywhere.std[column] / 30)
        return std if std else 1.0

    # Changes of shape.

    def _pruned(self, root: Node) -> Node:
        """Drops branches until the tree is within `max_nodes`. Those seldom visited are likeliest to go."""
        while size_of(root) > self.max_nodes:
            cheapest = min(self._prunings(root, ()), key=lambda pruning: pruning.cost)
            root = replaced(root, cheapest.path, cheapest.kept)
        return root

    def _prunings(self, node: Node, path: Path) -> Iterator[_Pruning]:
        if isinstance(node, Leaf):
            return
        for lost, kept in ((node.yes, node.no), (node.no, node.yes)):
            cost = (share_of(lost) + 1e-4) * self.rng.lognormvariate(0, 1.5)
            yield _Pruning(cost, path, kept)
        yield from self._prunings(node.yes, (*path, True))
        yield from self._prunings(node.no, (*path, False))

    def _changed(self, node: Node, seen: _Seen, step: float, donor: Node) -> Node:
        kind = self.rng.random()
        if kind < 0.05:
            return donor
        if kind < 0.3:
            return self._grown(node, seen)
        if isinstance(node, Leaf):
            return self._random_leaf(seen) if kind < 0.5 else self._changed_leaf(node, seen, step)
        if kind < 0.45:
            return self._random_split(seen, node.yes, node.no) if seen.varying else node
        if kind < 0.55:
            return self.rng.choice([node.yes, node.no])
        if kind < 0.7 and isinstance(node.test, Below) and self.grammar.terms > 1:
            spread = self._spread(node.test, seen)
            terms, shift = self._other_terms(node.test.terms, seen, most=self.grammar.terms, size=spread)
            return oblique(terms, node.test.limit + shift, node.yes, node.no) if terms else node
        return Split(self._nudged_test(node.test, seen, step), node.yes, node.no)

    def _grown(self, node: Node, seen: _Seen) -> Node:
        """Puts a new test above `node`. On its other side is a new leaf or, sometimes, a variant of `node`."""
        other: Node = self._random_leaf(seen)
        if isinstance(node, Leaf) and isinstance(self.grammar.action, Box) and self.rng.random() < 0.5:
            other = self._changed_leaf(node, seen, step=0.5)
        elif isinstance(node, Split) and self.rng.random() < 0.25:
            other = Split(self._nudged_test(node.test, seen, step=1.0), node.yes, node.no)
        elif self.rng.random() < 0.15:
            second_leaf = self._random_leaf(seen)
            if seen.varying:
                other = self._random_split(seen, other, second_leaf)
        return self._random_split(seen, node, other) if seen.varying else node

    # Tests.

    def _random_split(self, seen: _Seen, one: Node, other: Node) -> Split:
        """Puts two branches, in either order, under a random test of a column that varies."""
        index = self.rng.choice(seen.varying)
        yes, no = self.rng.sample((one, other), 2)
        column = self.grammar.columns[index]
        if column.flag:
            test = self.grammar.flag_is_on(index)
        elif column.values:
            test = self._random_range(index, column.values, seen)
        else:
            test = self._random_threshold(index, seen)
        return Split(test, yes, no)

    def _random_range(self, column: int, values: range, seen: _Seen) -> Among:
        one = float(self.rng.choice(seen.x[:, column]))
        other = float(self.rng.choice(seen.x[:, column]))
        low, high = self.rng.choice([(one, one), (values[0], one), (one, values[-1]), sorted((one, other))])
        return Among(column, low, high)

    def _random_threshold(self, column: int, seen: _Seen) -> Below:
        rng = self.rng
        others = [other for other in seen.varying_numbers if other != column]
        partners = rng.sample(others, rng.randint(0, min(len(others), self.grammar.terms - 1)))
        weighted = [(other, _bounded(rng.gauss(0, 1) * seen.std[column] / seen.std[other])) for other in partners]
        terms = ((column, 1.0), *weighted)
        totals = summed(terms, seen.x)
        one = float(rng.choice(totals))
        rest = totals[totals != one]
        other = float(rng.choice(rest)) if len(rest) else one
        # Many tasks are symmetric about zero.
        if one * other < 0 and rng.random() < 0.3:
            return Below(terms, 0.0)
        return Below(terms, one + (other - one) * rng.uniform(0.05, 0.5) ** 2)

    def _spread(self, test: Below, seen: _Seen) -> float:
        """Estimates the standard deviation of a test's sum."""
        return sum((weight * self._std(column, seen)) ** 2 for column, weight in test.terms) ** 0.5

    def _nudged_test(self, test: Test, seen: _Seen, step: float) -> Test:
        rng = self.rng
        if isinstance(test, Below):
            size = step * self._spread(test, seen)
            rest, shift = self._nudged_terms(test.terms[1:], seen, size)
            return Below((test.terms[0], *rest), _bounded(test.limit + shift + rng.gauss(0, size)))
        values = self.grammar.columns[test.column].values
        if not values:
            return test
        moved = rng.randrange(2)
        direction = rng.choice([-1, 1])
        distance = 1 + int(abs(rng.gauss(0, step * seen.std[test.column])))
        ends = [test.low, test.high]
        ends[moved] += direction * distance
        low, high = sorted(min(max(end, values[0]), values[-1]) for end in ends)
        return Among(test.column, low, high)

    def _nudged_subtree(self, node: Node, path: Path, reached: dict[Path, Reached], step: float) -> Node:
        """Nudges every threshold and continuous leaf under `node`, which is at `path`."""
        seen = self._seen_at(reached[path])
        if isinstance(node, Leaf):
            return self._nudged_leaf(node, seen, step)
        test = self._nudged_test(node.test, seen, step) if isinstance(node.test, Below) else node.test
        yes = self._nudged_subtree(node.yes, (*path, True), reached, step)
        no = self._nudged_subtree(node.no, (*path, False), reached, step)
        return Split(test, yes, no)

    # Sums, which are in tests and in linear leaves. Each method gives new terms, and how far they move the mean.

    def _nudged_terms(self, terms: Terms, seen: _Seen, size: float) -> tuple[Terms, float]:
        new = tuple(
            (column, _bounded(weight + self.rng.gauss(0, size / self._std(column, seen)))) for column, weight in terms
        )
        return new, seen.mean_of(new) - seen.mean_of(terms)

    def _other_terms(self, terms: Terms, seen: _Seen, most: int, size: float) -> tuple[Terms, float]:
        """Drops, adds or swaps one column."""
        used = dict(terms)
        unused = [column for column in seen.varying_numbers if column not in used]
        adds = bool(unused) and (not terms or self.rng.random() < 0.75)
        new = terms
        if terms and (len(terms) == most or not adds):
            dropped = self.rng.randrange(len(terms))
            new = terms[:dropped] + terms[dropped + 1 :]
        if adds:
            column = self.rng.choice(unused)
            weight = _bounded(self.rng.gauss(0, size / 2) / self._std(column, seen))
            new = (*new, (column, weight))
        return new, seen.mean_of(new) - seen.mean_of(terms)

    # Leaves.

    def _random_leaf(self, seen: _Seen) -> Leaf:
        rng = self.rng
        space = self.grammar.action
        if isinstance(space, Box):
            return self._random_continuous_leaf(seen)
        if self.grammar.masked:
            return Leaf(tuple(float(rank) for size in space.sizes for rank in rng.sample(range(size), size)))
        components = zip(space.starts, space.sizes, strict=True)
        return Leaf(tuple(float(start + rng.randrange(size)) for start, size in components))

    def _random_continuous_leaf(self, seen: _Seen) -> Leaf:
        rng = self.rng
        values = []
        slopes = []
        for scaling in map(self._drawn, self._scalings):
            count = rng.randint(0, min(self.grammar.leaf_terms, len(seen.varying_numbers)))
            terms = tuple(
                (column, _bounded(rng.gauss(0, 2 * scaling.half_width) / self._std(column, seen)))
                for column in rng.sample(seen.varying_numbers, count)
            )
            value = scaling.centre
            offset = rng.gauss(0, scaling.half_width)
            if not terms or rng.random() < 0.5:
                value += offset
            is_centred_on_the_observations = rng.randrange(2) == 1
            if is_centred_on_the_observations:
                value -= seen.mean_of(terms)
            values.append(value)
            slopes.append(terms)
        return self._continuous_leaf(values, slopes, share=None)

    def _changed_leaf(self, leaf: Leaf, seen: _Seen, step: float) -> Leaf:
        space = self.grammar.action
        if isinstance(space, Choices):
            return self._changed_discrete_leaf(leaf, space, seen)
        if not self.grammar.leaf_terms or self.rng.random() < 0.65:
            return self._nudged_leaf(leaf, seen, step)
        values = list(leaf.values)
        slopes = _slopes_of(leaf)
        index = self.rng.randrange(len(values))
        half_width = self._width(leaf, index, seen)
        slopes[index], shift = self._other_terms(slopes[index], seen, most=self.grammar.leaf_terms, size=half_width)
        values[index] -= shift
        return self._continuous_leaf(values, slopes, leaf.share)

    def _changed_discrete_leaf(self, leaf: Leaf, space: Choices, seen: _Seen) -> Leaf:
        """Redraws one component of the action or, under masks, swaps the ranks of two of its choices."""
        values = list(leaf.values)
        component = self.rng.randrange(len(space.sizes))
        if self.grammar.masked:
            first = sum(space.sizes[:component])
            one = first + self.rng.randrange(space.sizes[component])
            other = first + self.rng.randrange(space.sizes[component])
            values[one], values[other] = values[other], values[one]
        else:
            values[component] = self._random_leaf(seen).values[component]
        return Leaf(tuple(values))

    def _nudged_leaf(self, leaf: Leaf, seen: _Seen, step: float) -> Leaf:
        if isinstance(self.grammar.action, Choices):
            return leaf
        values = list(leaf.values)
        slopes = _slopes_of(leaf)
        for index in range(len(values)):
            swing = sum(abs(slope) * self._std(column, seen) for column, slope in slopes[index])
            size = step * max(self._width(leaf, index, seen), swing / 2)
            slopes[index], shift = self._nudged_terms(slopes[index], seen, size)
            values[index] += self.rng.gauss(0, size) - shift
        return self._continuous_leaf(values, slopes, leaf.share)

    def _drawn(self, scaling: _Scaling) -> _Scaling:
        """Loose bounds give no scale, so a random leaf gets a random one."""
        if not scaling.is_loose:
            return scaling
        nearest_to_zero = min(max(0.0, scaling.low), scaling.high)
        return scaling._replace(centre=nearest_to_zero, half_width=10 ** self.rng.uniform(*_LOOSE_POWERS))

    def _width(self, leaf: Leaf, index: int, seen: _Seen) -> float:
        """Gives the scale of changes to one number of a leaf. Between loose bounds, that is mostly its own size."""
        scaling = self._scalings[index]
        size = abs(leaf.values[index] + seen.mean_of(_slopes_of(leaf)[index]))
        if scaling.is_loose and size and self.rng.random() < 0.75:
            return size
        return self._drawn(scaling).half_width

    def _continuous_leaf(self, values: list[float], slopes: list[Terms], share: float | None) -> Leaf:
        """A constant stays within the action's bounds. The intercept of a sum need not."""
        limited = [
            _bounded(value) if terms else min(max(value, scaling.low), scaling.high)
            for value, terms, scaling in zip(values, slopes, self._scalings, strict=True)
        ]
        return Leaf.of(limited, slopes, share)

    @functools.cached_property
    def _scalings(self) -> list[_Scaling]:
        space = self.grammar.action
        assert isinstance(space, Box)
        dimensions = zip(space.scaling().T.tolist(), is_loose(space).tolist(), strict=True)
        return [_Scaling._make([*scaling, loose]) for scaling, loose in dimensions]


def _slopes_of(leaf: Leaf) -> list[Terms]:
    """Gives the terms of each output, which are empty in a constant leaf."""
    return list(leaf.slopes) if leaf.slopes else [()] * len(leaf.values)


def _bounded(value: float) -> float:
    return min(max(value, -_LARGEST), _LARGEST)
