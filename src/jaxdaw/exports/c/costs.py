"""What a step of exported C needs of a microcontroller."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from jaxdaw.exports.c.program import Block
from jaxdaw.exports.c.statements import MULTIPLY_ADD, OTHER
from jaxdaw.networks.trees.plain import Forest, Leaf, Node, Split, walk

ESTIMATES = "Code and stack are estimates for a Cortex-M4F with -Os, and leave out the functions of math.h."

_TEST = "test"
_BYTE = "byte"
# In bytes. They are fitted to what GCC makes of the code for a Cortex-M4F with -Os.
_CODE_BASE = 130
_CODE_PER_TERM = 4
_CODE_PER_LOOP = 21
_CODE_PER_TEST = 20
_CODE_PER_LEAF_VALUE = 6
_CODE_PER_WEIGHT = 28
_CODE_FOR_VOTES = 300
_STACK_BASE = 96
_FLOAT_BYTES = 4


class Costs(NamedTuple):
    constant_bytes: int
    code_bytes: int
    """An estimate, without the functions of math.h."""
    state_bytes: int
    stack_bytes: int
    """An estimate from above, without the functions of math.h."""
    operations: Counter[str]

    def plus(self, other: "Costs") -> "Costs":
        return Costs._make(own + others for own, others in zip(self, other, strict=True))  # pyright: ignore

    def sentences(self) -> list[str]:
        code_bytes = int(float(f"{self.code_bytes:.2g}"))
        kinds = sorted(+self.operations, key=lambda kind: (kind == OTHER, kind != MULTIPLY_ADD, kind))
        counts = [_in_words(self.operations[kind], kind, is_alone=len(kinds) == 1) for kind in kinds]
        listed = " and ".join(filter(None, [", ".join(counts[:-1]), *counts[-1:]]))
        return [
            f"Flash: {_in_words(self.constant_bytes, _BYTE)} of constants, and about {code_bytes:,} of code.",
            f"RAM: {_in_words(self.state_bytes, _BYTE)} of state, and up to about {self.stack_bytes:,} of stack.",
            f"A step takes at most {listed}." if counts else "A step takes no arithmetic.",
        ]


def state_bytes(fields: Iterable[Block]) -> int:
    """The size of a struct that has these `fields`, with the widest type first, and then one byte."""
    widths = [(field.dtype.itemsize, field.size) for field in fields]
    alignment = max((width for width, _ in widths), default=1)
    return alignment * math.ceil((sum(width * size for width, size in widths) + 1) / alignment)


def code_costs(operations: Counter[str], *, terms: int, variables: int, loops: int = 0) -> Costs:
    """`terms` counts the operations and the reads of memory that are written out."""
    code_bytes = _CODE_BASE + _CODE_PER_TERM * terms + _CODE_PER_LOOP * loops
    return Costs(0, code_bytes, 0, _STACK_BASE + _FLOAT_BYTES * variables, operations)


def tree_costs(forest: Forest) -> Costs:
    """A tree's numbers are part of its code."""
    nodes = [node for tree in forest.trees for node in walk(tree)]
    leaves = [node for node in nodes if isinstance(node, Leaf)]
    code_bytes = _CODE_BASE + _CODE_PER_TEST * (len(nodes) - len(leaves)) + _CODE_PER_WEIGHT * sum(map(_weights, nodes))
    code_bytes += _CODE_PER_LEAF_VALUE * sum(len(leaf.values) for leaf in leaves)
    operations = sum(map(_longest_path, forest.trees), Counter())
    stack_bytes = _STACK_BASE
    if not forest.holds_actions:
        trees = len(forest.trees)
        scores = len(leaves[0].values) - 1
        operations += {
            MULTIPLY_ADD: trees * scores,
            "expf": trees * (scores + 1),
            OTHER: (2 * trees + 1) * (scores + 2),
        }
        code_bytes += _CODE_FOR_VOTES
        stack_bytes += _FLOAT_BYTES * (trees + 2) * (scores + 1)
    return Costs(0, code_bytes, 0, stack_bytes, operations)


def range_costs(features: int, unseen_values: int, action_size: int) -> Costs:
    """What a fallback adds: a table with a place and two bounds for each feature, and two loops."""
    code_bytes = _CODE_BASE + 2 * _CODE_PER_LOOP + _CODE_PER_TEST * unseen_values
    operations = Counter({_TEST: 2 * features + unseen_values})
    return Costs(3 * _FLOAT_BYTES * features, code_bytes, 0, _FLOAT_BYTES * action_size, operations)


def _longest_path(node: Node) -> Counter[str]:
    """The most tests on a way to a leaf, and the most multiply-adds."""
    own = Counter({MULTIPLY_ADD: _weights(node), _TEST: int(isinstance(node, Split))})
    return own + (_longest_path(node.yes) | _longest_path(node.no)) if isinstance(node, Split) else own


def _weights(node: Node) -> int:
    return sum(map(len, node.slopes)) if isinstance(node, Leaf) else len(node.test.terms) - 1


def _in_words(count: int, kind: str, *, is_alone: bool = False) -> str:
    plural = "" if count == 1 else "s"
    if kind == OTHER:
        return f"{count:,} {'' if is_alone else 'other '}operation{plural}"
    return f"{count:,} {kind}{plural}" if kind in (MULTIPLY_ADD, _TEST, _BYTE) else f"{count:,} call{plural} of {kind}"
