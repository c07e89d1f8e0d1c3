"""The one check of whether a policy that was trained on some spaces can act in others.

Features and actions that have the same names in another order are matched by name.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Real

from jaxdaw.core.naming import are_reordered, named_features
from jaxdaw.core.spaces import Box, Choices, Space, Spaces, name_of
from jaxdaw.datasets.table_file import folded
from jaxdaw.errors import InputError

Order = tuple[int, ...]
"""For each thing that a policy was trained on, its place among those that it now finds."""

# A bound that was read from a table's text may be rounded outward by this share.
_BOUND_SLACK = 1e-5


@dataclass(frozen=True)
class Match:
    """How a policy's features and actions lie in the spaces that it finds. An order of `None` is its own."""

    found: Spaces
    trained: Spaces
    features: Order | None = None
    actions: Order | None = None
    converts_action: bool = False
    """Whether the two scale actions differently, so that one passes between them in the environment's units."""

    @property
    def is_exact(self) -> bool:
        return self.features is None and self.actions is None and not self.converts_action


class _Mismatch(Exception):
    """The first way in which two sets of spaces differ, as a clause about the ones that were found."""


def match_spaces(found: Spaces, trained: Spaces, *, found_in: str, trained_in: str, inferred: bool = False) -> Match:
    """Raises an `InputError` that names the first difference, if the spaces do not fit.

    `inferred` says that `trained` was guessed from a table, which shows only the features and the actions that were
    logged.
    """
    found = found.under_rules(trained.rules)
    try:
        if inferred and (match := _match_table(found, trained)):
            return match
        return _match(found, trained)
    except _Mismatch as mismatch:
        raise _refusal(found_in, trained_in, str(mismatch)) from None


def require_same_spaces(found: Spaces, trained: Spaces, *, found_in: str, trained_in: str) -> None:
    """Weights that go on learning need more than a match, since nothing translates for them."""
    match = match_spaces(found, trained, found_in=found_in, trained_in=trained_in)
    try:
        _require_untranslated(match)
    except _Mismatch as mismatch:
        raise _refusal(found_in, trained_in, str(mismatch)) from None


def _refusal(found_in: str, trained_in: str, difference: str) -> InputError:
    return InputError(f"The spaces of {found_in} are not those that {trained_in} was trained on: {difference}.")


def _match(found: Spaces, trained: Spaces) -> Match:
    if found.paths != trained.paths:
        gives = ", ".join(map(name_of, found.paths))
        takes = ", ".join(map(name_of, trained.paths))
        raise _Mismatch(f"it gives {gives}, and the run takes {takes}")
    for path, ours, theirs in zip(found.paths, found.observation, trained.observation, strict=True):
        if ours.shape != theirs.shape or not np.array_equal(_kinds(ours), _kinds(theirs)):
            raise _Mismatch(f"its {name_of(path)} is {_described(ours)}, not {_described(theirs)}")
    if trained.masked and not found.masked:
        raise _Mismatch("it has no action masks")
    return Match(found, trained, _match_features(found, trained), _match_actions(found, trained))


def _match_features(found: Spaces, trained: Spaces) -> Order | None:
    order = _order_by_name("feature_names", found.feature_names, trained.feature_names)
    if order is None:
        return None
    kinds = np.concatenate([_kinds(space) for space in trained.observation])
    if len(order) != len(kinds) or not np.array_equal(kinds[list(order)], kinds):
        raise _reordered("feature_names", found.feature_names, trained.feature_names)
    return order


def _match_actions(found: Spaces, trained: Spaces) -> Order | None:
    ours = found.action
    theirs = trained.action
    differs = _Mismatch(f"its action is {_described(ours)}, not {_described(theirs)}")
    if type(ours) is not type(theirs) or ours.shape != theirs.shape:
        raise differs
    if isinstance(ours, Box) and ours.dtype != theirs.dtype:
        raise differs
    order = _order_by_name("action_names", found.action_names, trained.action_names)
    limits = _limits(ours)
    if order is not None and isinstance(ours, Box):
        limits = limits[:, list(order)]
    if not np.array_equal(limits, _limits(theirs)):
        raise differs
    if order is not None and isinstance(ours, Choices) and (ours.shape or found.mask_in_observation):
        raise _reordered("action_names", found.action_names, trained.action_names)
    return order


def _order_by_name(kind: str, found: Sequence[str], trained: Sequence[str]) -> Order | None:
    """`None` unless the two have the same names in different orders. Letter case counts only where it must."""
    for spelling in (str, str.casefold):
        given = [spelling(name) for name in found]
        wanted = [spelling(name) for name in trained]
        if given != wanted and sorted(given) == sorted(set(wanted)):
            return tuple(given.index(name) for name in wanted)
    if are_reordered(found, trained):
        raise _reordered(kind, found, trained)
    return None


def _reordered(kind: str, found: Sequence[str], trained: Sequence[str]) -> _Mismatch:
    return _Mismatch(f"its {kind} are {tuple(found)}, but the run's come in the order {tuple(trained)}")


def _require_untranslated(match: Match) -> None:
    found = match.found
    trained = match.trained
    if match.features is not None:
        raise _reordered("feature_names", found.feature_names, trained.feature_names)
    if match.actions is not None:
        raise _reordered("action_names", found.action_names, trained.action_names)
    if found.masked and not trained.masked:
        raise _Mismatch("it has action masks, and the run was trained without them")
    for path, ours, theirs in zip(found.paths, found.observation, trained.observation, strict=True):
        if _reading(ours) != _reading(theirs):
            raise _Mismatch(f"its {name_of(path)} is read as {_reading(ours)}, not as {_reading(theirs)}")


def _match_table(found: Spaces, table: Spaces) -> Match | None:
    """`None` unless the environment has the table's features, by name or else by count, and allows its actions."""
    logged = table.observation[0]
    if table.paths != ((),) or not isinstance(logged, Box) or len(logged.shape) != 1:
        return None
    features = _place_columns(found, table.feature_names)
    if features is None or found.masked or not _allows(found.action, table.action):
        return None
    return Match(found, table, features, converts_action=True)


def _place_columns(found: Spaces, columns: Sequence[str]) -> Order | None:
    names = [folded(name) for name in named_features(found, largest_image=found.size).values()]
    wanted = [name if name in names else name.removeprefix("observation.") for name in columns]
    lacking = [name for name in wanted if name not in names]
    if wanted and not lacking:
        return tuple(names.index(name) for name in wanted)
    if len(lacking) < len(wanted):
        raise InputError(
            f"The log had the features {', '.join(lacking)}, but the environment has only {', '.join(names):.400}."
        )
    if len(wanted) == len(names):
        return tuple(range(len(names)))
    return None


def _allows(space: Space, logged: Space) -> bool:
    """Whether every logged action is one of `space`. Whole numbers may have been logged of a Box."""
    if isinstance(logged, Box) and isinstance(space, Choices):
        return False
    low, high = _limits(space)
    logged_low, logged_high = _limits(logged)
    if low.shape != logged_low.shape:
        return False
    above = logged_low >= low - _BOUND_SLACK * np.abs(low)
    below = logged_high <= high + _BOUND_SLACK * np.abs(high)
    return bool((above & below).all())


def _limits(space: Space) -> Real[np.ndarray, "2 size"]:
    """The lowest and the highest value of each element."""
    if isinstance(space, Choices):
        return np.array([space.starts, np.add(space.starts, space.sizes) - 1])
    return space.scaling()[2:]


def _kinds(space: Space) -> np.ndarray:
    """What each element of an observation is to a network. A Box's bounds play no part."""
    if isinstance(space, Choices):
        return np.array([f"{size} from {start}" for size, start in zip(space.sizes, space.starts, strict=True)])
    return np.full(math.prod(space.shape), space.stored_dtype.name)


def _reading(space: Space) -> str:
    if isinstance(space, Box) and space.is_image:
        return f"an image up to {max(*space.high, 1):g}"
    return "plain numbers"


def _described(space: Space) -> str:
    """The space as Gymnasium would print it."""
    if isinstance(space, Box):
        return f"Box({_bound(space.low)}, {_bound(space.high)}, {space.shape}, {space.dtype})"
    if space.shape:
        text = f"MultiDiscrete({list(space.sizes)!s:.60}"
        start = list(space.starts)
    else:
        text = f"Discrete({space.sizes[0]}"
        start = space.starts[0]
    if any(space.starts):
        text += f", start={start}"
    return f"{text})"


def _bound(values: Sequence[float]) -> str:
    return f"{values[0]:g}" if len(values) == 1 else f"{list(values)!s:.60}"
