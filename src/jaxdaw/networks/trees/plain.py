"""The plain tree that people read and export: raw units, names, and no test that cannot change the action."""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Shaped

from jaxdaw.core.distributions import components
from jaxdaw.core.spaces import Choices, Spaces
from jaxdaw.networks.trees.features import Column, Flag, columns_of, feature_sources
from jaxdaw.networks.trees.hard import HardTrees

Terms = tuple[tuple[int, float], ...]
"""Pairs of a column and its weight. They are summed in order, in float32."""


@dataclass(frozen=True)
class Leaf:
    values: tuple[float, ...]
    slopes: tuple[Terms, ...] = ()
    """In a linear leaf, what is added to each value before it is clipped to the action's bounds."""
    share: float | None = field(default=None, compare=False)
    """The share of the tree's steps that ended here, if they were counted."""

    @staticmethod
    def of(values: Sequence[float], slopes: Sequence[Terms], share: float | None = None) -> "Leaf":
        """Makes a linear leaf, or a constant one if no value has any terms."""
        return Leaf(tuple(values), tuple(slopes) if any(slopes) else (), share)


@dataclass(frozen=True)
class Below:
    """Asks whether a weighted sum of columns is below `limit`."""

    terms: Terms
    """The first weight is 1."""
    limit: float


@dataclass(frozen=True)
class Among:
    """Asks whether a choice or a flag lies from `low` to `high`, both included."""

    column: int
    low: float
    high: float

    @property
    def terms(self) -> Terms:
        return ((self.column, 1.0),)


Test = Below | Among


@dataclass(frozen=True)
class Split:
    test: Test
    yes: "Node"
    no: "Node"


Node = Leaf | Split


@dataclass(frozen=True)
class Forest:
    """One tree or more, with all that is needed to show them and to export them."""

    trees: tuple[Node, ...]
    columns: tuple[Column, ...]
    spaces: Spaces
    per_action: bool = False
    """Whether each tree gives one dimension of the action."""
    is_ranked: bool = False
    """Whether a leaf's scores only put the choices in order, for a mask to pick from. Its vote means nothing."""

    @property
    def holds_actions(self) -> bool:
        """Whether a leaf is the action itself. In an ensemble or under masks, it is scores and then a vote."""
        return self.per_action or (len(self.trees) == 1 and not self.spaces.masked)

    @property
    def nodes(self) -> int:
        return sum(size_of(tree) for tree in self.trees)

    @property
    def numbers(self) -> int:
        """How many constants all tests and leaves hold. A test's first weight is always 1, and does not count."""
        return sum(self._numbers_in(node) for node in self._all_nodes())

    @property
    def has_linear_leaves(self) -> bool:
        return any(node.slopes for node in self._all_nodes() if isinstance(node, Leaf))

    @property
    def has_sums(self) -> bool:
        has_oblique_tests = any(len(node.test.terms) > 1 for node in self._all_nodes() if isinstance(node, Split))
        return has_oblique_tests or self.has_linear_leaves

    @property
    def used_columns(self) -> set[int]:
        sums = [
            terms
            for node in self._all_nodes()
            for terms in (node.slopes if isinstance(node, Leaf) else [node.test.terms])
        ]
        return {column for terms in sums for column, _ in terms}

    def _all_nodes(self) -> Iterator[Node]:
        for tree in self.trees:
            yield from walk(tree)

    def _numbers_in(self, node: Node) -> int:
        if isinstance(node, Leaf):
            values = len(node.values) - 1 if self.is_ranked else len(node.values)
            return values + sum(len(terms) for terms in node.slopes)
        if isinstance(node.test, Below):
            return len(node.test.terms)
        return 1 if node.test.low == node.test.high else 2


def walk(node: Node) -> Iterator[Node]:
    """Yields a tree's nodes, depth first."""
    yield node
    if isinstance(node, Split):
        yield from walk(node.yes)
        yield from walk(node.no)


def size_of(root: Node) -> int:
    """Counts a tree's tests and leaves."""
    return sum(1 for _ in walk(root))


# From a tree that a search found.


def forest_of(root: Node, spaces: Spaces) -> Forest:
    """Makes a forest of one tree in raw units, whose numbers are all floats and whose leaves have no vote."""
    columns = columns_of(spaces)

    def typed(node: Node) -> Node:
        if isinstance(node, Leaf):
            return _typed_leaf(node, spaces)
        test = node.test
        if isinstance(test, Among) and columns[test.column].values:
            test = Among(test.column, int(test.low), int(test.high))
        return Split(test, typed(node.yes), typed(node.no))

    tree = typed(_pruned(root, above=()))
    return Forest((tree,), tuple(columns), spaces, is_ranked=spaces.masked)


def _typed_leaf(leaf: Leaf, spaces: Spaces) -> Leaf:
    """A constant action is brought within its bounds and given its space's type. Scores get a vote."""
    if spaces.masked:
        return Leaf((*leaf.values, 0.0), share=leaf.share)
    if leaf.slopes:
        return leaf
    space = spaces.action
    if isinstance(space, Choices):
        # A search numbers a log's levels, such as 0, 50 and 100, from 0.
        places = np.clip(np.rint(leaf.values).astype(int) - space.starts, 0, np.subtract(space.sizes, 1))
        return Leaf(tuple(own[place] for own, place in zip(space.values, places, strict=True)), share=leaf.share)
    _, _, low, high = space.scaling()
    values = np.clip(leaf.values, low, high)
    if np.dtype(space.dtype).kind != "f":
        values = values.round().astype(int)
    return Leaf(tuple(values.tolist()), share=leaf.share)


def _pruned(node: Node, above: tuple[tuple[Test, bool], ...]) -> Node:
    """Drops the tests that are decided by an answer on the way to them. `above` holds those tests and answers."""
    if isinstance(node, Leaf):
        return node
    test = node.test
    for earlier, answer in above:
        implied = _implied_answer(test, earlier, answer)
        if implied is not None:
            return _pruned(node.yes if implied else node.no, above)
    yes = _pruned(node.yes, (*above, (test, True)))
    no = _pruned(node.no, (*above, (test, False)))
    return Split(test, yes, no)


def _implied_answer(test: Test, earlier: Test, answer: bool) -> bool | None:
    """Gives the answer to `test` that follows from the `answer` to an earlier test, if one does."""
    if earlier.terms != test.terms:
        return None
    low, high = _span(test)
    earlier_low, earlier_high = _span(earlier)
    if not answer:
        return False if earlier_low <= low and high <= earlier_high else None
    if low <= earlier_low and earlier_high <= high:
        return True
    return False if earlier_high < low or high < earlier_low else None


def _span(test: Test) -> tuple[float, float]:
    return (-math.inf, test.limit) if isinstance(test, Below) else (test.low, test.high)


# From trees that gradients or CART trained.

_LARGEST = float(np.finfo(np.float32).max)
_Known = Mapping[Hashable, Any]
"""What the tests above a node have left possible of each subject: a number, a choice or a group of flags."""


class _Members(NamedTuple):
    """What is known of a choice's values, or of a group's flags."""

    on: int | None = None
    """The member that is on, if that is certain."""
    off: frozenset[int] = frozenset()


class _Branch(NamedTuple):
    child: int
    known: _Known


class _HardSplit(NamedTuple):
    """A split of `HardTrees`. Each method gives its plain test, and the branches that samples can reach, yes first."""

    column_index: int
    column: Column
    threshold: float
    below: int
    above: int

    def on_number(self, known: _Known) -> tuple[Test, list[_Branch]]:
        index = self.column_index
        low, high = known.get(index, (-_LARGEST, _LARGEST))
        below = _Branch(self.below, {**known, index: (low, min(self.threshold, high))})
        above = _Branch(self.above, {**known, index: (max(self.threshold, low), high)})
        test = Below(((index, 1.0),), self.threshold)
        if self.threshold <= low:
            return test, [above]
        if self.threshold < high:
            return test, [below, above]
        return test, [below]

    def on_flag(self, known: _Known, flag: Flag) -> tuple[Test, list[_Branch]]:
        subject = ("group", flag.group)
        members = known.get(subject, _Members())
        branches = self._branches(known, subject, members, member=self.column_index, levels=(flag.off, flag.on))
        return Among(self.column_index, flag.on, flag.on), branches

    def on_choice(self, known: _Known, value: int) -> tuple[Test, list[_Branch]]:
        assert self.column.values is not None
        members = known.get(self.column_index, _Members())
        if len(members.off) == len(self.column.values) - 1 and value not in members.off:
            members = members._replace(on=value)
        branches = self._branches(known, self.column_index, members, member=value, levels=(0, 1))
        return Among(self.column_index, value, value), branches

    def _branches(
        self, known: _Known, subject: Hashable, members: _Members, member: int, levels: tuple[float, float]
    ) -> list[_Branch]:
        """`levels` are the tested feature's values when `member` is off and when it is on."""
        if_off, if_on = (self.below if level < self.threshold else self.above for level in levels)
        if members.on == member:
            return [_Branch(if_on, known)]
        if members.on is not None or member in members.off or if_on == if_off:
            return [_Branch(if_off, known)]
        return [
            _Branch(if_on, {**known, subject: _Members(on=member, off=members.off)}),
            _Branch(if_off, {**known, subject: _Members(off=members.off | {member})}),
        ]


def plain_forest(hard: HardTrees, spaces: Spaces) -> Forest:
    """Converts hard trees, without the tests whose answers are implied by the tests above them.

    A Box's bounds imply nothing here, because environments do leave them.
    """
    hard = jax.device_get(hard)
    columns = columns_of(spaces)
    sources = feature_sources(columns)
    payloads = np.asarray(hard.values)
    if hard.per_action:
        payloads = _actions(payloads[..., 0].T, spaces).T[..., None]
    elif len(payloads) == 1 and not spaces.masked:
        payloads = _actions(payloads[..., :-1], spaces)

    def build(tree: int, node: int, known: _Known) -> Node:
        below, above = hard.children[tree, node].tolist()
        if below == node:
            return Leaf(tuple(payloads[tree, node].tolist()))
        index, flagged_value = sources[hard.tested[tree, node]]
        column = columns[index]
        split = _HardSplit(index, column, threshold=hard.thresholds[tree, node].item(), below=below, above=above)
        if flagged_value is not None:
            test, branches = split.on_choice(known, flagged_value)
        elif column.flag is not None:
            test, branches = split.on_flag(known, column.flag)
        else:
            test, branches = split.on_number(known)
        subtrees = [build(tree, branch.child, branch.known) for branch in branches]
        if len(subtrees) == 1 or subtrees[0] == subtrees[1]:
            return subtrees[0]
        return Split(test, yes=subtrees[0], no=subtrees[1])

    trees = tuple(build(tree, 0, {}) for tree in range(len(payloads)))
    return Forest(trees, tuple(columns), spaces, hard.per_action)


def _actions(outputs: Float[np.ndarray, "*batch outputs"], spaces: Spaces) -> Shaped[np.ndarray, "*batch size"]:
    """Gives the greedy action for each leaf's outputs, flat and in the environment's own units."""
    space = spaces.action
    chosen = jnp.asarray(outputs)
    if isinstance(space, Choices):
        chosen = jnp.stack([logits.argmax(axis=-1) for logits in components(chosen, space.sizes)], axis=-1)
    actions = np.asarray(space.from_agent(chosen)).astype(space.dtype)
    return actions.reshape(*outputs.shape[:-1], math.prod(space.shape))
