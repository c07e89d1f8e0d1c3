"""The one check of whether a policy that was trained on some spaces can act in others.

Names decide wherever both sides have them: the same names in another order are matched, and other names are refused.
Where either side has none, places decide.
"""

import dataclasses
import itertools
import math
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Real

from jaxdaw.core.naming import are_reordered, choice_names, component_names, folded, has_own_names, named_features
from jaxdaw.core.spaces import Box, Choices, Space, Spaces, name_of
from jaxdaw.errors import InputError, RunWarning

Order = tuple[int, ...]
"""For each thing that a policy was trained on, its place among those that it now finds."""

# A bound that was read from a table's text may be rounded outward by this share.
_BOUND_SLACK = 1e-5
# What a trace calls a feature that has no name.
_PLACE = re.compile(r"observation(\.\d+|\[\d+\])*")


@dataclass(frozen=True)
class Match:
    """How a policy's features and actions lie in the spaces that it finds. An order of `None` is its own."""

    found: Spaces
    trained: Spaces
    features: Order | None = None
    actions: Order | None = None
    """It orders choices, end to end as in a mask. For a Box, or if the action is converted, it orders components."""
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
    found = found.scaled_as(trained)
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


def order_of_components(found: Spaces, trained: Spaces, *, found_in: str, trained_in: str) -> Order:
    """For each component of the action that was trained, its place in the one that was found."""
    try:
        return _order_of_components(found, trained) or tuple(range(math.prod(found.action.shape)))
    except _Mismatch as mismatch:
        raise _refusal(found_in, trained_in, str(mismatch)) from None


def _refusal(found_in: str, trained_in: str, difference: str) -> InputError:
    return InputError(f"The spaces of {found_in} are not those that {trained_in} was trained on: {difference}.")


def _match(found: Spaces, trained: Spaces) -> Match:
    if set(found.paths) != set(trained.paths):
        raise _other_paths(found, trained)
    features = _match_features(found, trained)
    if trained.masked and not found.masked:
        raise _Mismatch("it has no action masks")
    return Match(found, trained, features, _match_actions(found, trained))


def _other_paths(found: Spaces, trained: Spaces) -> _Mismatch:
    gives = ", ".join(map(name_of, found.paths))
    takes = ", ".join(map(name_of, trained.paths))
    return _Mismatch(f"it gives {gives}, and the run takes {takes}")


def _match_features(found: Spaces, trained: Spaces) -> Order | None:
    parts = dict(zip(found.paths, found.observation, strict=True))
    pairs = [(path, parts[path], space) for path, space in zip(trained.paths, trained.observation, strict=True)]
    order = None
    if all(ours.shape == theirs.shape for _, ours, theirs in pairs):
        order = _order_of_features(found, trained)
    if order is None:
        for path, ours, theirs in pairs:
            if ours.shape != theirs.shape or not np.array_equal(_kinds(ours), _kinds(theirs)):
                raise _Mismatch(f"its {name_of(path)} is {_described(ours)}, not {_described(theirs)}")
        return None
    found_kinds, kinds = (np.concatenate(list(map(_kinds, each.observation))) for each in (found, trained))
    if len(order) == len(kinds) and np.array_equal(found_kinds[list(order)], kinds):
        return order
    if found.paths != trained.paths:
        raise _other_paths(found, trained)
    raise _reordered("feature_names", found.feature_names, trained.feature_names)


def _order_of_features(found: Spaces, trained: Spaces) -> Order | None:
    """By `feature_names` if both have them, and otherwise by the keys of a Dict."""
    order = _order_by_name("feature_names", found.feature_names, trained.feature_names)
    if order is not None or found.paths == trained.paths:
        return order
    if found.feature_names and trained.feature_names:
        return tuple(range(found.size))
    places = dict(zip(found.paths, _blocks([math.prod(space.shape) for space in found.observation]), strict=True))
    return tuple(place for path in trained.paths for place in places[path])


def _match_actions(found: Spaces, trained: Spaces) -> Order | None:
    ours = found.action
    theirs = trained.action
    differs = _Mismatch(f"its action is {_described(ours)}, not {_described(theirs)}")
    if type(ours) is not type(theirs) or ours.shape != theirs.shape:
        raise differs
    if isinstance(ours, Box) and ours.dtype != theirs.dtype:
        raise differs
    components = _order_of_components(found, trained)
    places = list(components or range(math.prod(ours.shape)))
    if not np.array_equal(_limits(ours)[:, places], _limits(theirs)):
        raise differs
    if not isinstance(ours, Choices) or not isinstance(theirs, Choices):
        return components
    if [tuple(ours.values[place]) for place in places] != list(map(tuple, theirs.values)):
        raise differs
    order = _order_of_choices(found, trained, places)
    if order is not None and found.mask_in_observation:
        raise _reordered("action_names", found.action_names, trained.action_names)
    return order


def _order_of_components(found: Spaces, trained: Spaces) -> Order | None:
    """Components have names of their own, or else are known by the names of their choices."""
    ours = choice_names(found)
    theirs = choice_names(trained)
    if len(ours) < 2 or not theirs:
        return _order_by_name("action_names", component_names(found), component_names(trained))
    ours, theirs = (["/".join(sorted(names, key=folded)) for names in each] for each in (ours, theirs))
    return _order_by_name("action_names", ours, theirs)


def _order_of_choices(found: Spaces, trained: Spaces, components: Sequence[int]) -> Order | None:
    assert isinstance(found.action, Choices)
    blocks = _blocks(found.action.sizes)
    ours = choice_names(found)
    theirs = choice_names(trained)
    order = []
    for index, component in enumerate(components):
        block = blocks[component]
        within = _order_by_name("action_names", ours[component], theirs[index]) if ours and theirs else None
        order += block if within is None else [block[place] for place in within]
    return None if order == sorted(order) else tuple(order)


def _blocks(sizes: Sequence[int]) -> list[range]:
    """The places of parts of those sizes that lie end to end."""
    return [range(*edges) for edges in itertools.pairwise(itertools.accumulate(sizes, initial=0))]


def _order_by_name(kind: str, found: Sequence[str], trained: Sequence[str]) -> Order | None:
    """`None` if the names agree as they lie, or cannot be compared. Letter case counts only where it must."""
    if len(found) != len(trained):
        return None
    for spelling in (str, folded):
        given = [spelling(name) for name in found]
        wanted = [spelling(name) for name in trained]
        if given == wanted:
            return None
        if sorted(given) == sorted(set(wanted)):
            places = {name: place for place, name in enumerate(given)}
            return tuple(places[name] for name in wanted)
    if are_reordered(found, trained):
        raise _reordered(kind, found, trained)
    raise _Mismatch(f"its {kind} are {tuple(found)!s:.400}, but the run's are {tuple(trained)!s:.400}")


def _reordered(kind: str, found: Sequence[str], trained: Sequence[str]) -> _Mismatch:
    return _Mismatch(f"its {kind} are {tuple(found)}, but the run's come in the order {tuple(trained)}")


def _require_untranslated(match: Match) -> None:
    found = match.found
    trained = match.trained
    if found.paths != trained.paths:
        raise _other_paths(found, trained)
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
    features = _place_columns(found, table)
    if features is None or found.masked or math.prod(found.action.shape) != math.prod(table.action.shape):
        return None
    if choice_names(found) and choice_names(table):
        return Match(found, table, features, _match_actions(found, table))
    components = _order_by_name("action_names", component_names(found), component_names(table))
    if not _allows(found.action, table.action, components):
        return None
    return Match(found, table, features, components, converts_action=True)


def _place_columns(found: Spaces, table: Spaces) -> Order | None:
    columns = table.feature_names
    names = list(named_features(found, largest_image=found.size).values())
    places = list(named_features(dataclasses.replace(found, feature_names=()), largest_image=found.size).values())
    lacking = list(columns)
    for known, spelling in itertools.product((names, places), (str, folded)):
        place_of = {spelling(name): place for place, name in enumerate(known)}
        wanted = [name if name in place_of else name.removeprefix("observation.") for name in map(spelling, columns)]
        lacking = min(lacking, [name for name in wanted if name not in place_of], key=len)
        if wanted and not lacking:
            return tuple(place_of[name] for name in wanted)
    # A table whose run has rules 1 or 2 has always played by place if no name agrees.
    names_decide = table.rules > 2 and has_own_names(found) and not all(map(_PLACE.fullmatch, columns))
    if names_decide or len(lacking) < len(columns):
        raise InputError(
            f"The log had the features {', '.join(lacking):.400}, but the environment has only "
            f"{', '.join(names):.400}. Rename them, or train with --env and list the columns in the environment's "
            "order with --columns.features."
        )
    if len(columns) != len(names):
        return None
    if has_own_names(found) and not all(map(_PLACE.fullmatch, columns)):
        pairs = ", ".join(f"{name} as {column}" for name, column in zip(names, columns, strict=True))
        message = f"This run of an earlier release knows none of these features, so it takes {pairs:.400}."
        warnings.warn(message, RunWarning, stacklevel=1)
    return tuple(range(len(names)))


def _allows(space: Space, logged: Space, components: Order | None) -> bool:
    """Whether every logged action is one of `space`. A few values may have been logged of a Box."""
    if isinstance(space, Choices) and not (isinstance(logged, Choices) and _can_be(space, logged, components)):
        return False
    low, high = _limits(space)[:, list(components or range(math.prod(space.shape)))]
    logged_low, logged_high = _limits(logged)
    above = logged_low >= low - _BOUND_SLACK * np.abs(low)
    below = logged_high <= high + _BOUND_SLACK * np.abs(high)
    return bool((above & below).all())


def _can_be(space: Choices, logged: Choices, components: Order | None) -> bool:
    places = components or range(len(space.sizes))
    return all(value in space.values[place] for place, own in zip(places, logged.values, strict=True) for value in own)


def _limits(space: Space) -> Real[np.ndarray, "2 size"]:
    """The lowest and the highest value of each element."""
    if isinstance(space, Choices):
        return np.array([(values[0], values[-1]) for values in space.values]).T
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
    if space.levels:
        return f"one of {', '.join(map(str, space.levels)):.60}"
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
