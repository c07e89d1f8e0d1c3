"""Observations that fall as near as can be on either side of each of a tree's tests."""

import bisect
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from jaxdaw.core.spaces import Spaces
from jaxdaw.exports.cases import Case, Flat
from jaxdaw.exports.legend import part_places
from jaxdaw.networks.trees.features import Column
from jaxdaw.networks.trees.interpreter import answers
from jaxdaw.networks.trees.plain import Among, Forest, Node, Split, Test
from jaxdaw.policies.validity import whole_limits

_NORMAL_FLOATS = 254 * 2**23

Limits = list[int] | None
"""The lowest and the highest value of a column of whole numbers."""


def at_tests(forest: Forest, bases: list[Case]) -> list[Case]:
    """Each case starts from one of `bases`, and is changed so that it aims to reach its test."""
    next_bases = itertools.cycle(bases)
    columns = forest.columns
    limits = _limits_by_column(forest.spaces)

    def reaching(x: Flat, path: list[tuple[Test, bool]]) -> Flat:
        for test, answer in path:
            if _holds(test, x) != answer:
                place = _first_column(test)
                values = _edges(test, answer, x, columns[place], limits[place])
                x = _with_value(x, columns, place, values[0] if values else x[place])
        return x

    def visit(node: Node, path: list[tuple[Test, bool]]) -> Iterator[Case]:
        if not isinstance(node, Split):
            return
        place = _first_column(node.test)
        for answer, child in ((True, node.yes), (False, node.no)):
            base = next(next_bases)
            x = reaching(base.x, path)
            for value in _edges(node.test, answer, x, columns[place], limits[place]):
                x = _with_value(x, columns, place, value)
                yield Case(f"beside a test of {columns[place].name}", x, base.mask)
            yield from visit(child, [*path, (node.test, answer)])

    return [case for tree in forest.trees for case in visit(tree, [])]


def _limits_by_column(spaces: Spaces) -> list[Limits]:
    limits: list[Limits] = []
    for space, places in zip(spaces.observation, part_places(spaces), strict=True):
        whole = whole_limits(space)
        if whole is None:
            limits += [None] * len(places)
        else:
            limits += np.broadcast_to(whole.T, (len(places), 2)).tolist()
    return limits


def _first_column(test: Test) -> int:
    return test.terms[0][0]


def _holds(test: Test, x: Flat) -> bool:
    """The test's answer in float32, as every export computes it."""
    # A choice may be too large for float32 to hold exactly.
    if isinstance(test, Among) and answers(test, x[None])[0]:
        return True
    with np.errstate(over="ignore", invalid="ignore"):
        return bool(answers(test, x[None].astype(np.float32))[0])


def _edges(test: Test, answer: bool, x: Flat, column: Column, limits: Limits) -> list[float]:
    """The values of the test's first column that give `answer`, and are next to one that does not."""
    place = _first_column(test)
    x = x.copy()

    def holds_at(value: float) -> bool:
        x[place] = value
        return _holds(test, x)

    if column.flag:
        values = [float(np.float32(column.flag.off)), float(np.float32(column.flag.on))]
    elif isinstance(test, Among):
        values = [test.low - 1, test.low, test.high, test.high + 1]
    else:
        # Rounding in a sum moves the edge, so it is searched for among all the numbers that the column can hold.
        ranks = range(limits[0], limits[1] + 1) if limits else range(-_NORMAL_FLOATS, _NORMAL_FLOATS + 1)
        value_of = float if limits else _float_of_rank
        edge = bisect.bisect(ranks, False, key=lambda rank: not holds_at(value_of(rank)))
        values = [value_of(rank) for rank in ranks[max(edge - 1, 0) : edge + 1]]
    possible = [value for value in dict.fromkeys(values) if not limits or limits[0] <= value <= limits[1]]
    return [value for value in possible if holds_at(value) == answer]


def _float_of_rank(rank: int) -> float:
    """Counts float32 numbers from zero. It skips the subnormal ones, which XLA takes for zero."""
    return float(np.sign(rank) * np.uint32(abs(rank) + 2**23 - 1).view(np.float32))


def _with_value(x: Flat, columns: Sequence[Column], place: int, value: float) -> Flat:
    """Turning a flag on turns the rest of its group off, since a tree is pruned on the promise that only one is on."""
    x = x.copy()
    flag = columns[place].flag
    if flag and value == np.float32(flag.on):
        for index, column in enumerate(columns):
            if column.flag and column.flag.group == flag.group:
                x[index] = np.float32(column.flag.off)
    x[place] = value
    return x
