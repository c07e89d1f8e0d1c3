"""Checks the settings `track`, `lags` and `rate_limit` against a task's spaces, and widens those for the agent."""

import math
import re

import numpy as np

from jaxdaw.core.limits import Limits
from jaxdaw.core.naming import all_feature_names, folded
from jaxdaw.core.policy_state.state import PolicyState
from jaxdaw.core.spaces import Added, Box, Spaces, Tracked, name_of
from jaxdaw.errors import InputError, unknown
from jaxdaw.settings.config import Config

_MOST_LAGGED = 10_000
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def agent_spaces(spaces: Spaces, config: Config) -> Spaces:
    """The spaces of a task as the run's agent sees them."""
    limits = Limits.of(spaces)
    # A log has no info to add up.
    totals = tuple(total.text for total in limits.sums) if limits and config.data is None else ()
    if not (config.has_policy_state or totals):
        return spaces
    if spaces.frame_stack > 1:
        raise InputError("track, lags, rate_limit and sum(...) add numbers, which a stack of frames has no place for.")
    names = all_feature_names(spaces)
    _check_lags(spaces, config.lags)
    added = Added(
        own_arrays=len(spaces.observation),
        own_names=spaces.feature_names,
        tracked=_tracked(config.track, names),
        sum_limit=config.sum_limit,
        lags=config.lags,
        rate_limit=_rate_limit(spaces, config.rate_limit),
        totals=totals,
    )
    return PolicyState(spaces, added).spaces


def _tracked(entries: tuple[str, ...], names: tuple[str, ...]) -> tuple[Tracked, ...]:
    pairs = [_pair(entry, names) for entry in entries]
    measured_places = [measured for measured, _, _ in pairs]
    tracked = []
    for index, (measured, wanted, constant) in enumerate(pairs):
        if pairs.index(pairs[index]) < index:
            raise InputError(f"track has {entries[index]!r} twice. Keep one.")
        name = names[measured]
        if measured_places.count(measured) > 1:
            name += f"={constant:g}" if wanted is None else f"={names[wanted]}"
        tracked.append(Tracked(name, measured, wanted, constant, error=len(names) + 3 * index))
    return tuple(tracked)


def _pair(entry: str, names: tuple[str, ...]) -> tuple[int, int | None, float]:
    """The measured place, and the wanted place or else the constant."""
    # A name may have an equals sign of its own.
    splits = [(entry[:at].strip(), entry[at + 1 :].strip()) for at, sign in enumerate(entry) if sign == "="]
    left, right = next((sides for sides in splits if sides[0] in names), splits[0] if splits else ("", ""))
    if not left or not right:
        raise InputError(f"track has {entry!r}, but takes MEASURED=WANTED, such as level=target, level=1.5 or 0=2.")
    measured = _place(left, names, entry)
    are_places = left.isdecimal() and right.isdecimal()
    if _NUMBER.fullmatch(right) and right not in names and not are_places:
        if abs(float(right)) > np.finfo(np.float32).max.item():
            raise InputError(f"track has {entry!r}, but {right} is too large for float32.")
        return measured, None, float(right)
    wanted = _place(right, names, entry)
    if wanted == measured:
        raise InputError(f"track has {entry!r}, whose two sides are one feature. Write a constant as in 0=0.0.")
    return measured, wanted, 0.0


def _place(given: str, names: tuple[str, ...], entry: str) -> int:
    for spelling in (str, folded):
        places = [place for place, name in enumerate(names) if spelling(name) == spelling(given)]
        if len(places) > 1:
            raise InputError(f"track has {entry!r}, but {given!r} names the places {places}. Give one of those.")
        if places:
            return places[0]
    if not given.isdecimal():
        raise unknown("tracked feature", given, names)
    if int(given) >= len(names):
        raise InputError(
            f"track has {entry!r}, but the observation's places are 0 to {len(names) - 1}. "
            "Beside a place, write a constant with a decimal point, as in 0=2.0."
        )
    return int(given)


def _check_lags(spaces: Spaces, lags: int) -> None:
    for space, path in zip(spaces.observation, spaces.paths, strict=True):
        if lags and isinstance(space, Box) and space.is_image:
            raise InputError(f"lags is {lags}, but {name_of(path)} is an image. Use an agent with a memory.")
    if lags * spaces.size > _MOST_LAGGED:
        raise InputError(
            f"lags is {lags}, which would add {lags * spaces.size:,} features, over the limit of {_MOST_LAGGED:,}. "
            "Lower it, or use an agent with a memory."
        )


def _rate_limit(spaces: Spaces, limits: tuple[float, ...]) -> tuple[float, ...]:
    """A limit for each element of the action, or none."""
    if not limits:
        return ()
    space = spaces.action
    if not isinstance(space, Box):
        raise InputError("rate_limit bounds the change of a continuous action, but this one is discrete. Leave it out.")
    size = math.prod(space.shape)
    if len(limits) not in (1, size):
        raise InputError(f"rate_limit has {len(limits)} numbers, but the action has {size}. Give one, or one for each.")
    if np.dtype(space.dtype).kind != "f" and not all(float(limit).is_integer() for limit in limits):
        raise InputError(f"rate_limit is {list(limits)}, but the action is whole numbers, so it must be too.")
    return limits * (size // len(limits))
