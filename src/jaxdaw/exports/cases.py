"""The observations on which an export is checked: those of real episodes, and those that episodes would miss."""

import contextlib
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxdaw.core.spaces import MASK_KEY, Box, Spaces
from jaxdaw.envs.registry import Env
from jaxdaw.exports.legend import part_places
from jaxdaw.networks.trees.features import columns_of
from jaxdaw.policies.matching import Match
from jaxdaw.policies.protocol import Policy
from jaxdaw.policies.translated import as_trained, translated
from jaxdaw.policies.validity import whole_limits
from jaxdaw.runs.evaluation.episode import play_episode

_EPISODES = 20
_EPISODE_STEPS = 1000
_MOST_PLAYED = 3000
_MOST_DRAWN = 300
# Keeps the cases of an image within about 100 MB.
_MOST_NUMBERS = 10**7
_FLOAT32 = np.finfo(np.float32)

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
    fallback: Float[np.ndarray, " action"] | None = None
    """What the rule does here, if the policy has one."""
    info: dict[str, float] | None = None
    """The entries that came with the observation."""

    @property
    def info_values(self) -> Float[np.ndarray, " names"]:
        return np.array([*(self.info or {}).values()], np.float32)

    def parts(self, spaces: Spaces) -> tuple[np.ndarray, ...]:
        pairs = zip(spaces.observation, part_places(spaces), strict=True)
        return tuple(self.x[places.start : places.stop].reshape(space.shape) for space, places in pairs)

    def allowed(self, spaces: Spaces) -> Bool[np.ndarray, " choices"] | None:
        if spaces.masked and spaces.mask_in_observation:
            return self.parts(spaces)[spaces.paths.index((MASK_KEY,))].ravel() != 0
        return self.mask


def played(env: Env, policy: Policy, match: Match) -> list[Case]:
    """The steps of greedy episodes, in order, as the policy sees them."""
    spaces = match.trained
    most = min(_MOST_PLAYED, max(_MOST_NUMBERS // spaces.size, 10))
    cases = []
    for episode in range(_EPISODES):
        steps = min(_EPISODE_STEPS, most - len(cases))
        with contextlib.closing(play_episode(env, translated(policy, match), episode)) as moments:
            percepts = [as_trained(moment.percept, match, np) for moment in itertools.islice(moments, steps + 1)]
        # Nothing acts on the last observation, which need not even lie in its space.
        for step, percept in enumerate(percepts[:-1]):
            x = np.concatenate([np.ravel(part) for part in percept.observation], dtype=np.float64)
            mask: Any = None if spaces.mask_in_observation else percept.action_mask
            origin = f"episode {episode}, step {step}"
            info = {key: float(value) for key, value in (percept.info or {}).items()}
            cases.append(Case(origin, x, mask, float(percept.reward), first=step == 0, info=info))
        if len(cases) >= most:
            break
    return cases


def drawn(spaces: Spaces, seen: list[Case]) -> list[Case]:
    """Random observations, from a range twice as wide as what was `seen`, or else from the bounds."""
    rng = np.random.default_rng(0)
    count = min(_MOST_DRAWN, max(_MOST_NUMBERS // 10 // spaces.size, 10))
    rows = np.empty((count, spaces.size))
    for space, places in zip(spaces.observation, part_places(spaces), strict=True):
        own = slice(places.start, places.stop)
        shape = (count, len(places))
        limits = whole_limits(space)
        if limits is not None:
            rows[:, own] = rng.integers(limits[0], limits[1], shape, endpoint=True)
            continue
        assert isinstance(space, Box)
        centre, half_width = space.scaling()[:2].astype(float)
        if seen:
            values = np.stack([case.x[own] for case in seen])
            centre = (values.max(0) + values.min(0)) / 2
            half_width = np.ptp(values, axis=0)
        rows[:, own] = np.float32((centre + half_width * rng.uniform(-1, 1, shape)).clip(_FLOAT32.min, _FLOAT32.max))
    columns = columns_of(spaces)
    for group, row in itertools.product(spaces.one_hot_groups, rows):
        chosen = rng.choice(group)
        for place in group:
            if flag := columns[place].flag:
                row[place] = np.float32(flag.on if place == chosen else flag.off)
    cases = [Case("a random observation", x, None) for x in rows]
    if spaces.masked and not spaces.mask_in_observation:
        return [case._replace(mask=rng.random(spaces.mask_size) < 0.7) for case in cases]
    return cases


def with_info(cases: list[Case], keys: Sequence[str]) -> list[Case]:
    """Gives each case just these entries, in order. Where no episode gave one, it is made up."""
    rng = np.random.default_rng(0)

    def entries(case: Case) -> dict[str, float]:
        return {key: float(np.float32((case.info or {}).get(key, rng.random()))) for key in keys}

    return [case._replace(info=entries(case) or None) for case in cases]


def invalid(spaces: Spaces, base: Case) -> list[Case]:
    """One observation for each part, which every form of a policy must refuse."""
    cases = []
    for space, places in zip(spaces.observation, part_places(spaces), strict=True):
        x = base.x.copy()
        limits = whole_limits(space)
        x[places[-1]] = np.nan if limits is None else 2 * np.abs(limits).max() + 2
        cases.append(Case("an invalid observation", x, base.mask))
    return cases
