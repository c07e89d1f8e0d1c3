"""The observations on which an export is checked: those of real episodes, and those that episodes would miss."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float

from jaxdaw.core.spaces import MASK_KEY, Box, Spaces
from jaxdaw.envs.registry import Env
from jaxdaw.exports.legend import part_places
from jaxdaw.networks.trees.features import Column, columns_of
from jaxdaw.networks.trees.plain import Forest, Node, Split
from jaxdaw.policies.protocol import Policy
from jaxdaw.policies.validity import whole_limits
from jaxdaw.runs.evaluation.episode import play_episode

_EPISODES, _EPISODE_STEPS, _PLAYED, _DRAWN = 20, 1000, 3000, 300
# Keeps the cases of an image within about 100 MB.
_MOST_NUMBERS = 10**7
_SINGLE = np.finfo(np.float32)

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
            rows[:, own] = rng.integers(*limits, shape, endpoint=True)
            continue
        assert isinstance(space, Box)
        centre, half_width = space.scaling()[:2].astype(float)
        if seen:
            values = np.stack([case.x[own] for case in seen])
            centre, half_width = (values.max(0) + values.min(0)) / 2, np.ptp(values, axis=0)
        rows[:, own] = np.float32((centre + half_width * rng.uniform(-1, 1, shape)).clip(_SINGLE.min, _SINGLE.max))
    columns = columns_of(spaces)
    for group, row in itertools.product(spaces.one_hot_groups, rows):
        _raise_flag(row, columns, int(rng.choice(group)))
    outside = spaces.masked and not spaces.mask_in_observation
    return [Case("a random observation", x, rng.random(spaces.mask_size) < 0.7 if outside else None) for x in rows]


def at_tests(forest: Forest, bases: list[Case]) -> list[Case]:
    """For each test of a tree, two observations that reach it and fall as near as can be on either side."""
    spaces, turns = forest.spaces, itertools.cycle(bases)
    limits = []
    for space, places in zip(spaces.observation, part_places(spaces), strict=True):
        whole = whole_limits(space)
        limits += [None] * len(places) if whole is None else np.broadcast_to(whole.T, (len(places), 2)).tolist()

    def visit(node: Node, path: list[tuple[Split, bool]]) -> Iterator[Case]:
        if not isinstance(node, Split):
            return
        for answer, child in ((True, node.yes), (False, node.no)):
            base = next(turns)
            x, way = base.x.copy(), [*path, (node, answer)]
            for split, wanted in way:
                here = x[split.column]
                holds = here == np.float32(split.value) if forest.is_choice(split) else here < split.value
                if split is node or holds != wanted:
                    _answer(x, forest, split, wanted, limits[split.column], way)
            yield Case(f"beside a test of {forest.columns[node.column].name}", x, base.mask)
            yield from visit(child, way)

    return [case for tree in forest.trees for case in visit(tree, [])]


def invalid(spaces: Spaces, base: Case) -> list[Case]:
    """One observation for each part, which every form of a policy must refuse."""
    cases = []
    for space, places in zip(spaces.observation, part_places(spaces), strict=True):
        x, limits = base.x.copy(), whole_limits(space)
        x[places[-1]] = np.nan if limits is None else 2 * np.abs(limits).max() + 2
        cases.append(Case("an invalid observation", x, base.mask))
    return cases


def _answer(
    x: Flat, forest: Forest, split: Split, answer: bool, limits: list[int] | None, way: list[tuple[Split, bool]]
) -> None:
    """Changes `x` as little as it can from the test's own value, so that the test gives `answer`."""
    column, value = forest.columns[split.column], split.value
    if column.flag and answer:
        _raise_flag(x, list(forest.columns), split.column)
    elif column.flag:
        x[split.column] = np.float32(column.flag.off)
    elif column.values:
        excluded = {other.value for other, wanted in way if other.column == split.column and not wanted}
        x[split.column] = value if answer else next((each for each in column.values if each not in excluded), value)
    elif limits:
        x[split.column] = np.clip(np.ceil(value) - answer, *limits)
    else:
        below = np.nextafter(np.float32(value), -_SINGLE.max)
        # XLA takes a subnormal number for zero.
        x[split.column] = np.float32(value) if not answer else below if abs(below) >= _SINGLE.tiny else -_SINGLE.tiny


def _raise_flag(x: Flat, columns: list[Column], chosen: int) -> None:
    """A tree is pruned on the promise that at most one flag of a group is on."""
    own = columns[chosen].flag
    for index, column in enumerate(columns):
        if own and column.flag and column.flag.group == own.group:
            x[index] = np.float32(column.flag.on if index == chosen else column.flag.off)
