"""The plain tree that people read and export: raw units, names, and no test that cannot change the action."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import jax
import numpy as np

from jaxdaw.core.distributions import components
from jaxdaw.core.spaces import Choices, Spaces
from jaxdaw.networks.trees.features import Column, columns_of, feature_sources
from jaxdaw.networks.trees.sympol import HardTrees


@dataclass(frozen=True)
class Leaf:
    values: tuple[float, ...]


@dataclass(frozen=True)
class Split:
    """Asks whether a choice equals `value`, or whether any other column is below it."""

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

    @property
    def holds_actions(self) -> bool:
        """Whether a leaf is the action itself. In an ensemble or under masks, it is scores and then a vote."""
        return len(self.trees) == 1 and not self.spaces.masked

    @property
    def nodes(self) -> int:
        return sum(1 for tree in self.trees for _ in walk(tree))

    def is_choice(self, split: Split) -> bool:
        return self.columns[split.column].values is not None


def walk(node: Node) -> Iterator[Node]:
    yield node
    if isinstance(node, Split):
        yield from walk(node.yes)
        yield from walk(node.no)


def plain_forest(hard: HardTrees, spaces: Spaces) -> Forest:
    """Prunes by what the tests above a node imply. A Box's bounds are not used: environments do leave them."""
    columns = columns_of(spaces)
    sources = feature_sources(columns)
    tested, thresholds, payloads = jax.device_get((hard.tested, hard.thresholds, hard.leaves))
    if len(tested) == 1 and not spaces.masked:
        payloads = _actions(payloads[..., :-1], spaces)

    def build(tree: int, node: int, possible: dict) -> Node:
        """`possible` holds the values left to each choice, and the interval left to each other column."""
        if node >= tested.shape[1]:
            return Leaf(tuple(payloads[tree, node - tested.shape[1]].tolist()))
        (column, flagged), threshold = sources[tested[tree, node]], thresholds[tree, node].item()
        left, right = 2 * node + 1, 2 * node + 2
        if flagged is None:
            low, high = possible.get(column, (-_LARGEST, _LARGEST))
            if not low < threshold < high:
                return build(tree, right if threshold <= low else left, possible)
            value, branches = threshold, ((left, (low, threshold)), (right, (threshold, high)))
        else:
            values = possible.get(column, frozenset(columns[column].values or ()))
            if not 0 < threshold <= 1 or flagged not in values or len(values) == 1:
                return build(tree, left if (flagged in values) < threshold else right, possible)
            value, branches = flagged, ((right, frozenset({flagged})), (left, values - {flagged}))
        yes, no = (build(tree, child, possible | {column: left_over}) for child, left_over in branches)
        return yes if yes == no else Split(column, value, yes, no)

    return Forest(tuple(build(tree, 0, {}) for tree in range(len(tested))), tuple(columns), spaces)


_LARGEST = float(np.finfo(np.float32).max)


def _actions(outputs: np.ndarray, spaces: Spaces) -> np.ndarray:
    space, chosen = spaces.action, jax.numpy.asarray(outputs)
    if isinstance(space, Choices):
        chosen = jax.numpy.stack([piece.argmax(axis=-1) for piece in components(chosen, space.sizes)], axis=-1)
    actions = np.asarray(space.from_agent(chosen)).astype(space.dtype)
    return actions.reshape(*outputs.shape[:-1], math.prod(space.shape))
