"""The plain tree that people read and export: raw units, names, and no test that cannot change the action."""

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import numpy as np

from jaxdaw.core.distributions import components
from jaxdaw.core.spaces import Box, Choices, Spaces
from jaxdaw.networks.trees.features import Column, columns_of, feature_sources
from jaxdaw.networks.trees.hard import HardTrees

Terms = tuple[tuple[int, float], ...]
"""Pairs of a column and its weight. They are summed in order, in float32."""


@dataclass(frozen=True)
class Leaf:
    values: tuple[float, ...]
    slopes: tuple[Terms, ...] = ()
    """In a linear leaf, what is added to each value before it is clipped to the action's bounds."""
    share: float | None = field(default=None, compare=False)
    """Of the steps that the tree played, if they were counted."""


@dataclass(frozen=True)
class Below:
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
        return sum(1 for tree in self.trees for _ in walk(tree))

    @property
    def numbers(self) -> int:
        """The constants in all tests and leaves. A test's first weight is always 1, and does not count."""

        def count(node: Node) -> int:
            if isinstance(node, Leaf):
                return len(node.values) - self.is_ranked + sum(map(len, node.slopes))
            return len(node.test.terms) + (isinstance(node.test, Among) and node.test.low != node.test.high)

        return sum(count(node) for tree in self.trees for node in walk(tree))

    @property
    def has_linear_leaves(self) -> bool:
        return any(isinstance(node, Leaf) and node.slopes for tree in self.trees for node in walk(tree))

    @property
    def has_sums(self) -> bool:
        splits = (node for tree in self.trees for node in walk(tree) if isinstance(node, Split))
        return self.has_linear_leaves or any(len(split.test.terms) > 1 for split in splits)


def walk(node: Node) -> Iterator[Node]:
    yield node
    if isinstance(node, Split):
        yield from walk(node.yes)
        yield from walk(node.no)


def forest_of(root: Node, spaces: Spaces) -> Forest:
    """For a tree in raw units whose numbers are all floats, and whose leaves have no vote."""
    columns, space = columns_of(spaces), spaces.action

    def typed(node: Node) -> Node:
        if isinstance(node, Split):
            test = node.test
            if isinstance(test, Among) and columns[test.column].values:
                test = Among(test.column, int(test.low), int(test.high))
            return Split(test, typed(node.yes), typed(node.no))
        if spaces.masked:
            return Leaf((*node.values, 0.0), share=node.share)
        if node.slopes:
            return node
        low, high = (
            space.scaling()[2:] if isinstance(space, Box) else (space.starts, np.add(space.starts, space.sizes) - 1)
        )
        values = np.clip(node.values, low, high)
        whole = np.dtype(space.dtype).kind != "f"
        return Leaf(tuple((values.round().astype(int) if whole else values).tolist()), share=node.share)

    return Forest((typed(_pruned(root, ())),), tuple(columns), spaces, is_ranked=spaces.masked)


def _pruned(node: Node, above: tuple[tuple[Test, bool], ...]) -> Node:
    """Without the tests that an answer on the way to them decides."""
    if isinstance(node, Leaf):
        return node
    low, high = _span(test := node.test)
    for earlier, answer in (pair for pair in above if pair[0].terms == test.terms):
        start, end = _span(earlier)
        if answer and low <= start and end <= high:
            return _pruned(node.yes, above)
        if (end < low or high < start) if answer else (start <= low and high <= end):
            return _pruned(node.no, above)
    return Split(test, _pruned(node.yes, (*above, (test, True))), _pruned(node.no, (*above, (test, False))))


def _span(test: Test) -> tuple[float, float]:
    return (-math.inf, test.limit) if isinstance(test, Below) else (test.low, test.high)


def plain_forest(hard: HardTrees, spaces: Spaces) -> Forest:
    """Prunes by what the tests above a node imply. A Box's bounds are not used: environments do leave them."""
    columns, hard = columns_of(spaces), jax.device_get(hard)
    sources, payloads = feature_sources(columns), np.asarray(hard.values)
    if hard.per_action:
        payloads = _actions(payloads[..., 0].T, spaces).T[..., None]
    elif len(payloads) == 1 and not spaces.masked:
        payloads = _actions(payloads[..., :-1], spaces)

    def build(tree: int, node: int, known: dict) -> Node:
        below, above = hard.children[tree, node].tolist()
        if below == node:
            return Leaf(tuple(payloads[tree, node].tolist()))
        index, flagged = sources[hard.tested[tree, node]]
        test = _Test(index, columns[index], hard.thresholds[tree, node].item(), below, above)
        question, subject, branches = test.of_interval(known) if test.column.is_number else test.of_set(known, flagged)
        yes, *no = (build(tree, child, known | {subject: left_over}) for child, left_over in branches)
        return Split(question, yes, no[0]) if no and no[0] != yes else yes

    trees = tuple(build(tree, 0, {}) for tree in range(len(payloads)))
    return Forest(trees, tuple(columns), spaces, hard.per_action)


_LARGEST = float(np.finfo(np.float32).max)


class _Test(NamedTuple):
    """Each method gives the test, what the test is about, and the children that samples can reach.

    `known` holds what is still possible of each subject, and each child comes with what is possible there.
    """

    position: int
    column: Column
    threshold: float
    below: int
    above: int

    def of_interval(self, known: dict) -> tuple[Test, Hashable, list]:
        (low, high), threshold = known.get(self.position, (-_LARGEST, _LARGEST)), self.threshold
        branches = [(self.below, (low, min(threshold, high))), (self.above, (max(threshold, low), high))]
        reached = branches[1:] if threshold <= low else branches[: 1 + (threshold < high)]
        return Below(((self.position, 1.0),), threshold), self.position, reached

    def of_set(self, known: dict, flagged: int | None) -> tuple[Test, Hashable, list]:
        """What is known of a choice or a group of flags: the member that is on, or else those that are off."""
        flag = self.column.flag
        subject, member = (("group", flag.group), self.position) if flag else (self.position, flagged)
        off, on = (flag.off, flag.on) if flag else (0, 1)
        certain, excluded = state = known.get(subject, (None, frozenset()))
        if not flag and len(excluded) == len(self.column.values or ()) - 1 and member not in excluded:
            certain = member
        if_on, if_off = (self.below if level < self.threshold else self.above for level in (on, off))
        branches = [(if_on, (member, excluded)), (if_off, (None, excluded | {member}))]
        if certain is not None or member in excluded or if_on == if_off:
            branches = [(if_on if certain == member else if_off, state)]
        value = on if flagged is None else flagged
        return Among(self.position, value, value), subject, branches


def _actions(outputs: np.ndarray, spaces: Spaces) -> np.ndarray:
    space, chosen = spaces.action, jax.numpy.asarray(outputs)
    if isinstance(space, Choices):
        chosen = jax.numpy.stack([piece.argmax(axis=-1) for piece in components(chosen, space.sizes)], axis=-1)
    actions = np.asarray(space.from_agent(chosen)).astype(space.dtype)
    return actions.reshape(*outputs.shape[:-1], math.prod(space.shape))
