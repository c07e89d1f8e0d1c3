"""The plain tree that people read and export: raw units, names, and no test that cannot change the action."""

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np

from jaxdaw.core.distributions import components
from jaxdaw.core.spaces import Choices, Spaces
from jaxdaw.networks.trees.features import Column, columns_of, feature_sources
from jaxdaw.networks.trees.hard import HardTrees


@dataclass(frozen=True)
class Leaf:
    values: tuple[float, ...]


@dataclass(frozen=True)
class Split:
    """Asks whether a choice or a flag equals `value`, or whether any other column is below it."""

    column: int
    value: float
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

    @property
    def holds_actions(self) -> bool:
        """Whether a leaf is the action itself. In an ensemble or under masks, it is scores and then a vote."""
        return self.per_action or (len(self.trees) == 1 and not self.spaces.masked)

    @property
    def nodes(self) -> int:
        return sum(1 for tree in self.trees for _ in walk(tree))

    def is_choice(self, split: Split) -> bool:
        return not _is_number(self.columns[split.column])


def walk(node: Node) -> Iterator[Node]:
    yield node
    if isinstance(node, Split):
        yield from walk(node.yes)
        yield from walk(node.no)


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
        value, subject, branches = test.of_interval(known) if _is_number(test.column) else test.of_set(known, flagged)
        yes, *no = (build(tree, child, known | {subject: left_over}) for child, left_over in branches)
        return Split(index, value, yes, no[0]) if no and no[0] != yes else yes

    trees = tuple(build(tree, 0, {}) for tree in range(len(payloads)))
    return Forest(trees, tuple(columns), spaces, hard.per_action)


_LARGEST = float(np.finfo(np.float32).max)


class _Test(NamedTuple):
    """Each method gives the value to test, what the test is about, and the children that samples can reach.

    `known` holds what is still possible of each subject, and each child comes with what is possible there.
    """

    position: int
    column: Column
    threshold: float
    below: int
    above: int

    def of_interval(self, known: dict) -> tuple[float, Hashable, list]:
        (low, high), threshold = known.get(self.position, (-_LARGEST, _LARGEST)), self.threshold
        branches = [(self.below, (low, min(threshold, high))), (self.above, (max(threshold, low), high))]
        return threshold, self.position, branches[1:] if threshold <= low else branches[: 1 + (threshold < high)]

    def of_set(self, known: dict, flagged: int | None) -> tuple[float, Hashable, list]:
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
        return on if flagged is None else flagged, subject, branches


def _is_number(column: Column) -> bool:
    return column.values is None and column.flag is None


def _actions(outputs: np.ndarray, spaces: Spaces) -> np.ndarray:
    space, chosen = spaces.action, jax.numpy.asarray(outputs)
    if isinstance(space, Choices):
        chosen = jax.numpy.stack([piece.argmax(axis=-1) for piece in components(chosen, space.sizes)], axis=-1)
    actions = np.asarray(space.from_agent(chosen)).astype(space.dtype)
    return actions.reshape(*outputs.shape[:-1], math.prod(space.shape))
