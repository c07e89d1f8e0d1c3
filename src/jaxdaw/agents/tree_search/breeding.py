"""New trees from good ones. Each change is scaled to the observations that reach its node, so units do not matter."""

import functools
import random
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from jaxdaw.agents.tree_search.grammar import (
    FEW_ROWS,
    Grammar,
    Path,
    Place,
    Rows,
    depth_of,
    oblique,
    places,
    replaced,
    share_of,
    summed,
    tidied,
)
from jaxdaw.core.spaces import Box, Choices
from jaxdaw.networks.trees.plain import Among, Below, Leaf, Node, Split, Terms, Test
from jaxdaw.networks.trees.sparse import size_of

_LARGEST = 1e30


class _Seen:
    """The observations at a node."""

    def __init__(self, x: Rows, grammar: Grammar) -> None:
        self.x, self.mean, self.std = x, x.mean(axis=0).tolist(), x.std(axis=0).tolist()
        self.varying = np.flatnonzero(np.ptp(x, axis=0)).tolist()
        self.numbers = [column for column in self.varying if grammar.columns[column].is_number]


class Breeder:
    def __init__(self, grammar: Grammar, x: Rows, max_nodes: int, rng: random.Random) -> None:
        self.grammar, self.x, self.max_nodes, self.rng = grammar, x, max_nodes, rng
        self._everywhere, self._seen = _Seen(x, grammar), {}
        self._places = functools.cache(lambda root: list(places(root, x)))

    def generation(self, parents: Sequence[Node], size: int) -> list[Node]:
        """The two best `parents`, their blend, and children. With no parents, random trees."""
        if not parents:
            return [self.random_tree() for _ in range(size)]
        blend = blended(parents, isinstance(self.grammar.action, Box))
        trees = dict.fromkeys(self.fitted(tree) for tree in (*parents[:2], blend))
        for _ in range(4 * size):
            if len(trees) < size:
                parent = blend if self.rng.random() < 0.25 else parents[int(len(parents) * self.rng.random() ** 2)]
                trees.setdefault(self.mutated(parent, self.rng.choice(parents)))
        return [*trees, *(self.random_tree() for _ in range(size - len(trees)))]

    def random_tree(self) -> Node:
        tree: Node = self._leaf(self._everywhere)
        for _ in range(min(self.rng.randint(1, 3), self.max_nodes // 2, self.grammar.depth)):
            place = self.rng.choice([place for place in places(tree, self.x) if isinstance(place.node, Leaf)])
            tree = replaced(tree, place.path, self._grown(place.node, self._at(place)))
        return self.fitted(tree) if depth_of(tree) <= self.grammar.depth else self._leaf(self._everywhere)

    def mutated(self, root: Node, mate: Node) -> Node:
        rng, own = self.rng, self._places(root)
        kind, step = rng.random(), 10 ** rng.uniform(-1.8, 0)
        if kind < 0.25:
            child = self._nudged_all(root, step / 2, {place.path: place for place in own})
        else:
            place = rng.choice(own)
            donor = rng.choice(self._places(mate)).node
            child = replaced(root, place.path, self._changed(place.node, self._at(place), step, donor))
        child = self.fitted(tidied(child, unvisited=False))
        return child if depth_of(child) <= self.grammar.depth else self.fitted(root)

    def fitted(self, root: Node) -> Node:
        """Within `max_nodes`, by dropping branches. Those seldom visited are likeliest to go."""
        while size_of(root) > self.max_nodes:
            *_, path, kept = min(self._prunings(root, ()), key=lambda pruning: pruning[0])
            root = replaced(root, path, kept)
        return root

    def _prunings(self, node: Node, path: Path) -> list[tuple[float, Path, Node]]:
        if isinstance(node, Leaf):
            return []
        pairs = (node.yes, node.no), (node.no, node.yes)
        own = [((share_of(lost) + 1e-4) * self.rng.lognormvariate(0, 1.5), path, kept) for lost, kept in pairs]
        return own + self._prunings(node.yes, (*path, True)) + self._prunings(node.no, (*path, False))

    def _at(self, place: Place) -> _Seen:
        if len(place.rows) < FEW_ROWS:
            return self._everywhere
        if (key := place.rows.tobytes()) not in self._seen:
            self._seen[key] = _Seen(self.x[place.rows], self.grammar)
        return self._seen[key]

    def _changed(self, node: Node, seen: _Seen, step: float, donor: Node) -> Node:
        kind = self.rng.random()
        if kind < 0.05:
            return donor
        if kind < 0.3:
            return self._grown(node, seen)
        if isinstance(node, Leaf):
            return self._leaf(seen) if kind < 0.5 else self._changed_leaf(node, seen, step)
        if kind < 0.45:
            return self._split(seen, node.yes, node.no) or node
        if kind < 0.55:
            return self.rng.choice([node.yes, node.no])
        if kind < 0.7 and isinstance(node.test, Below) and self.grammar.terms > 1:
            terms, shift = self._other_terms(node.test.terms, seen, self.grammar.terms, self._spread(node.test, seen))
            return oblique(terms, node.test.limit + shift, node.yes, node.no) if terms else node
        return Split(self._nudged(node.test, seen, step), node.yes, node.no)

    def _grown(self, node: Node, seen: _Seen) -> Node:
        """A new test above `node`, with a new leaf or, sometimes, with a variant of `node` on its other side."""
        other: Node = self._leaf(seen)
        if isinstance(node, Leaf) and isinstance(self.grammar.action, Box) and self.rng.random() < 0.5:
            other = self._changed_leaf(node, seen, 0.5)
        elif isinstance(node, Split) and self.rng.random() < 0.25:
            other = Split(self._nudged(node.test, seen, 1.0), node.yes, node.no)
        elif self.rng.random() < 0.15:
            other = self._split(seen, other, self._leaf(seen)) or other
        return self._split(seen, node, other) or node

    def _split(self, seen: _Seen, *branches: Node) -> Split | None:
        """A random test that parts the observations."""
        rng = self.rng
        if not seen.varying:
            return None
        column, (yes, no) = rng.choice(seen.varying), rng.sample(branches, 2)
        if self.grammar.columns[column].flag:
            return Split(self.grammar.is_on(column), yes, no)
        if values := self.grammar.columns[column].values:
            one, other = (float(rng.choice(seen.x[:, column])) for _ in range(2))
            ends = rng.choice([(one, one), (values[0], one), (one, values[-1]), sorted((one, other))])
            return Split(Among(column, *ends), yes, no)
        others = [other for other in seen.numbers if other != column]
        others = rng.sample(others, rng.randint(0, min(len(others), self.grammar.terms - 1)))
        weights = [(other, _bounded(rng.gauss(0, 1) * seen.std[column] / seen.std[other])) for other in others]
        totals = summed(terms := ((column, 1.0), *weights), seen.x)
        one = float(rng.choice(totals))
        other = float(rng.choice(rest)) if len(rest := totals[totals != one]) else one
        # Many tasks are symmetric about zero.
        limit = 0.0 if one * other < 0 and rng.random() < 0.3 else one + (other - one) * rng.uniform(0.05, 0.5) ** 2
        return Split(Below(terms, limit), yes, no)

    def _spread(self, test: Below, seen: _Seen) -> float:
        return sum((weight * self._std(column, seen)) ** 2 for column, weight in test.terms) ** 0.5

    def _std(self, column: int, seen: _Seen) -> float:
        return max(seen.std[column], self._everywhere.std[column] / 30) or 1.0

    def _nudged(self, test: Test, seen: _Seen, step: float) -> Test:
        rng = self.rng
        if isinstance(test, Below):
            size = step * self._spread(test, seen)
            rest, shift = self._nudged_terms(test.terms[1:], seen, size)
            return Below((test.terms[0], *rest), _bounded(test.limit + shift + rng.gauss(0, size)))
        if not (values := self.grammar.columns[test.column].values):
            return test
        ends = [test.low, test.high]
        ends[rng.randrange(2)] += rng.choice([-1, 1]) * (1 + int(abs(rng.gauss(0, step * seen.std[test.column]))))
        return Among(test.column, *sorted(min(max(end, values[0]), values[-1]) for end in ends))

    def _nudged_terms(self, terms: Terms, seen: _Seen, size: float) -> tuple[Terms, float]:
        """The new terms, and how far they move the mean of the sum."""
        new = tuple((c, _bounded(weight + self.rng.gauss(0, size / self._std(c, seen)))) for c, weight in terms)
        return new, _mean(new, seen) - _mean(terms, seen)

    def _other_terms(self, terms: Terms, seen: _Seen, most: int, size: float) -> tuple[Terms, float]:
        """One feature dropped, added or swapped."""
        new, unused = list(terms), [column for column in seen.numbers if column not in dict(terms)]
        adds = unused and (not terms or self.rng.random() < 0.75)
        if terms and (len(terms) == most or not adds):
            new.pop(self.rng.randrange(len(new)))
        if adds:
            column = self.rng.choice(unused)
            new.append((column, _bounded(self.rng.gauss(0, size / 2) / self._std(column, seen))))
        return tuple(new), _mean(tuple(new), seen) - _mean(terms, seen)

    def _nudged_all(self, node: Node, step: float, own: dict[Path, Place], path: Path = ()) -> Node:
        seen = self._at(own[path])
        if isinstance(node, Leaf):
            return self._nudged_leaf(node, seen, step)
        test = self._nudged(node.test, seen, step) if isinstance(node.test, Below) else node.test
        yes, no = (
            self._nudged_all(x, step, own, (*path, answer)) for x, answer in ((node.yes, True), (node.no, False))
        )
        return Split(test, yes, no)

    def _leaf(self, seen: _Seen) -> Leaf:
        rng, space = self.rng, self.grammar.action
        if isinstance(space, Choices):
            if self.grammar.masked:
                return Leaf(tuple(float(rank) for size in space.sizes for rank in rng.sample(range(size), size)))
            pairs = zip(space.starts, space.sizes, strict=True)
            return Leaf(tuple(float(start + rng.randrange(size)) for start, size in pairs))
        values, slopes = [], []
        for centre, half_width, _, _ in self._scaling:
            columns = rng.sample(seen.numbers, rng.randint(0, min(self.grammar.leaf_terms, len(seen.numbers))))
            slopes.append(tuple((c, _bounded(rng.gauss(0, 2 * half_width) / self._std(c, seen))) for c in columns))
            offset = rng.gauss(0, half_width) * (not columns or rng.random() < 0.5)
            values.append(centre + offset - _mean(slopes[-1], seen) * rng.randrange(2))
        return self._continuous(values, slopes, None)

    def _changed_leaf(self, leaf: Leaf, seen: _Seen, step: float) -> Leaf:
        rng, space = self.rng, self.grammar.action
        if isinstance(space, Choices):
            values, component = list(leaf.values), rng.randrange(len(space.sizes))
            if self.grammar.masked:
                one, other = (sum(space.sizes[:component]) + rng.randrange(space.sizes[component]) for _ in range(2))
                values[one], values[other] = values[other], values[one]
            else:
                values[component] = self._leaf(seen).values[component]
            return Leaf(tuple(values))
        if not self.grammar.leaf_terms or rng.random() < 0.65:
            return self._nudged_leaf(leaf, seen, step)
        values, slopes, index = list(leaf.values), self._slopes(leaf), rng.randrange(len(leaf.values))
        slopes[index], shift = self._other_terms(slopes[index], seen, self.grammar.leaf_terms, self._scaling[index][1])
        values[index] -= shift
        return self._continuous(values, slopes, leaf.share)

    def _nudged_leaf(self, leaf: Leaf, seen: _Seen, step: float) -> Leaf:
        if isinstance(self.grammar.action, Choices):
            return leaf
        values, slopes = list(leaf.values), self._slopes(leaf)
        for index, (_, half_width, _, _) in enumerate(self._scaling):
            size = step * max(half_width, sum(abs(slope) * self._std(c, seen) for c, slope in slopes[index]) / 2)
            slopes[index], shift = self._nudged_terms(slopes[index], seen, size)
            values[index] += self.rng.gauss(0, size) - shift
        return self._continuous(values, slopes, leaf.share)

    def _continuous(self, values: list[float], slopes: list[Terms], share: float | None) -> Leaf:
        rows = zip(values, slopes, self._scaling, strict=True)
        kept = tuple(_bounded(value) if terms else min(max(value, low), high) for value, terms, (*_, low, high) in rows)
        return Leaf(kept, tuple(slopes) if any(slopes) else (), share)

    def _slopes(self, leaf: Leaf) -> list[Terms]:
        return list(leaf.slopes) or [()] * len(leaf.values)

    @functools.cached_property
    def _scaling(self) -> list[list[float]]:
        assert isinstance(self.grammar.action, Box)
        return self.grammar.action.scaling().T.tolist()


def blended(trees: Sequence[Node], continuous: bool) -> Node:
    """The first tree, with each constant averaged over those trees that have the same node in its place.

    A mean of good trees keeps what they share, and loses much of the noise that chose each.
    """
    first = trees[0]
    if isinstance(first, Leaf):
        form = [_columns(terms) for terms in first.slopes]
        alike = [x for x in trees if isinstance(x, Leaf) and [_columns(terms) for terms in x.slopes] == form]
        values = tuple(map(fmean, zip(*(leaf.values for leaf in alike), strict=True)))
        slopes = tuple(map(_mean_terms, zip(*(leaf.slopes for leaf in alike), strict=True)))
        return Leaf(values, slopes, first.share) if continuous else first
    test = first.test
    splits = [x for x in trees if isinstance(x, Split) and _columns(x.test.terms) == _columns(test.terms)]
    if isinstance(test, Below):
        tests = [split.test for split in splits if isinstance(split.test, Below)]
        test = Below(_mean_terms([each.terms for each in tests]), fmean(each.limit for each in tests))
    return Split(test, blended([x.yes for x in splits], continuous), blended([x.no for x in splits], continuous))


def _columns(terms: Terms) -> list[int]:
    return [column for column, _ in terms]


def _mean_terms(alike: Sequence[Terms]) -> Terms:
    return tuple((pairs[0][0], fmean(weight for _, weight in pairs)) for pairs in zip(*alike, strict=True))


def _mean(terms: Terms, seen: _Seen) -> float:
    return sum(weight * seen.mean[column] for column, weight in terms)


def _bounded(value: float) -> float:
    return min(max(value, -_LARGEST), _LARGEST)
