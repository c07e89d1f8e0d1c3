"""The observations on which an export is checked: those of real episodes, and those that episodes would miss."""

import bisect
import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float

from jaxdaw.core.spaces import MASK_KEY, Box, Spaces
from jaxdaw.envs.registry import Env
from jaxdaw.exports.legend import part_places
from jaxdaw.networks.trees.features import Column, columns_of
from jaxdaw.networks.trees.plain import Among, Forest, Node, Split, Test
from jaxdaw.policies.protocol import Policy
from jaxdaw.policies.validity import whole_limits
from jaxdaw.runs.evaluation.episode import play_episode

_EPISODES, _EPISODE_STEPS, _PLAYED, _DRAWN = 20, 1000, 3000, 300
# Keeps the cases of an image within about 100 MB.
_MOST_NUMBERS = 10**7
_SINGLE = np.finfo(np.float32)
_NORMAL_FLOATS = 254 * 2**23

Flat = Float[np.ndarray, " size"]


class Case(NamedTuple):
    origin: str
    """Where it came from, in words."""
    x: Flat
    """The flattened raw observation, in float64, which holds any choice exactly."""
    mask: Bool[np.ndarray, " choices"] | None
    """Unset if the observation holds its own."""
    reward: float = 0.0
    first: bool = True

    def parts(self, spaces: Spaces) -> tuple[np.ndarray, ...]:
        pairs = zip(spaces.observation, part_places(spaces), strict=True)
        return tuple(self.x[places.start : places.stop].reshape(space.shape) for space, places in pairs)

    def allowed(self, spaces: Spaces) -> Bool[np.ndarray, " choices"] | None:
        if spaces.masked and spaces.mask_in_observation:
            return self.parts(spaces)[spaces.paths.index((MASK_KEY,))].ravel() != 0
        return self.mask


def played(env: Env, policy: Policy, spaces: Spaces) -> list[Case]:
    """The steps of greedy episodes, in order."""
    cases, most = [], min(_PLAYED, max(_MOST_NUMBERS // spaces.size, 10))
    for episode in range(_EPISODES):
        with contextlib.closing(play_episode(env, policy, episode)) as moments:
            steps = min(_EPISODE_STEPS, most - len(cases))
            # Nothing acts on the last observation, which need not even lie in its space.
            percepts = [jax.device_get(moment.percept) for moment in itertools.islice(moments, steps + 1)][:-1]
        for step, percept in enumerate(percepts):
            x = np.concatenate([np.ravel(part) for part in percept.observation], dtype=np.float64)
            mask = None if spaces.mask_in_observation else percept.action_mask
            cases.append(Case(f"episode {episode}, step {step}", x, mask, float(percept.reward), step == 0))
        if len(cases) >= most:
            break
    return cases


def drawn(spaces: Spaces, seen: list[Case]) -> list[Case]:
    """Random observations, from a range twice as wide as what was `seen`, or else from the bounds."""
    rng, count = np.random.default_rng(0), min(_DRAWN, max(_MOST_NUMBERS // 10 // spaces.size, 10))
    rows = np.empty((count, spaces.size))
    for space, places in zip(spaces.observation, part_places(spaces), strict=True):
        own, shape = slice(places.start, places.stop), (count, len(places))
        if (limits := whole_limits(space)) is not None:
            rows[:, own] = rng.integers(limits[0], limits[1], shape, endpoint=True)
            continue
        assert isinstance(space, Box)
        centre, half_width = space.scaling()[:2].astype(float)
        if seen:
            values = np.stack([case.x[own] for case in seen])
            centre, half_width = (values.max(0) + values.min(0)) / 2, np.ptp(values, axis=0)
        rows[:, own] = np.float32((centre + half_width * rng.uniform(-1, 1, shape)).clip(_SINGLE.min, _SINGLE.max))
    columns = columns_of(spaces)
    for group, row in itertools.product(spaces.one_hot_groups, rows):
        flags = {place: flag for place in group if (flag := columns[place].flag)}
        chosen = rng.choice(group)
        row[list(flags)] = [np.float32(flag.on if place == chosen else flag.off) for place, flag in flags.items()]
    outside = spaces.masked and not spaces.mask_in_observation
    return [Case("a random observation", x, rng.random(spaces.mask_size) < 0.7 if outside else None) for x in rows]


def at_tests(forest: Forest, bases: list[Case]) -> list[Case]:
    """For each test of a tree, observations that aim to reach it, and fall as near as can be on either side."""
    spaces, turns = forest.spaces, itertools.cycle(bases)
    limits = []
    for space, places in zip(spaces.observation, part_places(spaces), strict=True):
        whole = whole_limits(space)
        limits += [None] * len(places) if whole is None else np.broadcast_to(whole.T, (len(places), 2)).tolist()

    def visit(node: Node, path: list[tuple[Test, bool]]) -> Iterator[Case]:
        if not isinstance(node, Split):
            return
        column = forest.columns[place := node.test.terms[0][0]]
        for answer, child in ((True, node.yes), (False, node.no)):
            base = next(turns)
            x = base.x.copy()
            for test, wanted in path:
                if _holds(test, x) != wanted:
                    own = test.terms[0][0]
                    values = _edges(test, wanted, x, forest.columns[own], limits[own])
                    _put(x, forest.columns, own, values[0] if values else x[own])
            for value in _edges(node.test, answer, x, column, limits[place]):
                _put(x := x.copy(), forest.columns, place, value)
                yield Case(f"beside a test of {column.name}", x, base.mask)
            yield from visit(child, [*path, (node.test, answer)])

    return [case for tree in forest.trees for case in visit(tree, [])]


def invalid(spaces: Spaces, base: Case) -> list[Case]:
    """One observation for each part, which every form of a policy must refuse."""
    cases = []
    for space, places in zip(spaces.observation, part_places(spaces), strict=True):
        x, limits = base.x.copy(), whole_limits(space)
        x[places[-1]] = np.nan if limits is None else 2 * np.abs(limits).max() + 2
        cases.append(Case("an invalid observation", x, base.mask))
    return cases


def _holds(test: Test, x: Flat) -> bool:
    if isinstance(test, Among):
        return any(kind(test.low) <= x[test.column] <= kind(test.high) for kind in (float, np.float32))
    total = np.float32(0)
    with np.errstate(over="ignore", invalid="ignore"):
        for column, weight in test.terms:
            total += np.float32(weight) * np.float32(x[column])
    return bool(total < np.float32(test.limit))


def _edges(test: Test, answer: bool, x: Flat, column: Column, limits: list[int] | None) -> list[float]:
    """The values of the test's first column that give `answer`, and are next to one that does not."""
    place, x = test.terms[0][0], x.copy()

    def gives(value: float) -> bool:
        x[place] = value
        return _holds(test, x)

    if column.flag:
        values = [float(np.float32(bound)) for bound in (column.flag.off, column.flag.on)]
    elif isinstance(test, Among):
        values = [test.low - 1, test.low, test.high, test.high + 1]
    else:
        # Rounding in a sum moves the edge, so it is searched for among all the numbers that the column can hold.
        ranks = range(limits[0], limits[1] + 1) if limits else range(-_NORMAL_FLOATS, _NORMAL_FLOATS + 1)
        number = float if limits else _float_of_rank
        edge = bisect.bisect(ranks, False, key=lambda rank: not gives(number(rank)))
        values = list(map(number, ranks[max(edge - 1, 0) : edge + 1]))
    possible = [value for value in dict.fromkeys(values) if not limits or limits[0] <= value <= limits[1]]
    return [value for value in possible if gives(value) == answer]


def _float_of_rank(rank: int) -> float:
    """Counts float32 numbers from zero. It skips the subnormal ones, which XLA takes for zero."""
    return float(np.sign(rank) * np.uint32(abs(rank) + 2**23 - 1).view(np.float32))


def _put(x: Flat, columns: Sequence[Column], place: int, value: float) -> None:
    """A tree is pruned on the promise that at most one flag of a group is on."""
    if (own := columns[place].flag) and value == np.float32(own.on):
        for index, column in enumerate(columns):
            if column.flag and column.flag.group == own.group:
                x[index] = np.float32(column.flag.off)
    x[place] = value
