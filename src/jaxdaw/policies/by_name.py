"""Observations that are given by their features' names: a mapping, a named tuple, a table, or a row of one."""

import contextlib
import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxdaw.core.naming import folded, named_features
from jaxdaw.core.spaces import Spaces, part_at
from jaxdaw.errors import InputError


def is_named(observation: Any) -> bool:
    return hasattr(observation, "items") or hasattr(observation, "_asdict") or is_table(observation)


def is_table(observations: Any) -> bool:
    return hasattr(observations, "columns") and hasattr(observations, "shape")


def in_own_form(spaces: Spaces, observation: Any) -> Any:
    """The observation as the environment gives it. Entries that name no feature, such as a log's reward, are unread.

    If each feature is a column of numbers, each array has a first axis with a row for each.
    """
    if not is_named(observation) or has_own_form(spaces, observation):
        return observation
    entries = _entries(observation)
    labels = tuple(label for label, _ in entries)
    places = _places(spaces, labels) if entries else {}
    found = [place for place in places.values() if place is not None]
    if len(found) < spaces.size:
        is_positional = not isinstance(observation, Mapping)
        has_no_names = spaces.paths == ((),) and not spaces.feature_names
        is_faulty_dict = not is_positional and _has_a_key_of(spaces, observation)
        if not entries or is_faulty_dict or (is_positional and has_no_names and not found):
            return observation
        lacking = [name for (_, name), place in places.items() if place is None]
        raise InputError(
            f"The observation lacks the features {', '.join(lacking):.400}. It has {', '.join(labels):.400}."
        )
    numbers = _side_by_side([entries[place] for place in found])
    if numbers.ndim > 1 and _could_be_one(spaces, observation):
        raise InputError(
            "Each part of the observation has shape (1,), so columns of numbers could be taken for one observation. "
            "For a batch, give each the shape (rows, 1), or pass a table."
        )
    parts = []
    start = 0
    for space in spaces.observation:
        stop = start + math.prod(space.shape)
        parts.append(numbers[..., start:stop].reshape((*numbers.shape[:-1], *space.shape)))
        start = stop
    return spaces.nest(parts)


def has_own_form(spaces: Spaces, observation: Any) -> bool:
    """Whether it is a Dict's or a Tuple's own observation, or has a row for each of a batch in each of its arrays."""
    if spaces.paths == ((),) or not isinstance(observation, Mapping | tuple):
        return False
    try:
        shapes = [np.shape(part_at(observation, path)) for path in spaces.paths]
    except (LookupError, TypeError, ValueError):
        return False
    own_shapes = [space.shape for space in spaces.observation]
    return shapes in (own_shapes, [(*shapes[0][:1], *shape) for shape in own_shapes])


def _entries(observation: Any) -> list[tuple[str, Any]]:
    """The values whose labels are text."""
    if hasattr(observation, "_asdict"):
        pairs = observation._asdict().items()
    elif hasattr(observation, "items"):
        pairs = observation.items()
    else:
        # Arrow's tables have `column_names`, and those of Polars have their names in `columns`.
        pairs = [(name, observation[name]) for name in getattr(observation, "column_names", observation.columns)]
    return [(label, value) for label, value in pairs if isinstance(label, str)]


def _has_a_key_of(spaces: Spaces, observation: Mapping) -> bool:
    return any(path and path[0] in observation for path in spaces.paths)


def _could_be_one(spaces: Spaces, columns: Any) -> bool:
    """Whether these columns would be a Dict's own observation, if they had only one row."""
    pairs = zip(spaces.observation, spaces.paths, strict=True)
    is_mapping = isinstance(columns, Mapping)
    return is_mapping and all(space.shape == (1,) and len(path) == 1 and path[0] in columns for space, path in pairs)


@functools.lru_cache(maxsize=32)
def _places(spaces: Spaces, labels: tuple[str, ...]) -> dict[tuple[int, str], int | None]:
    """The place among the labels of each feature, by its number and its name."""
    spellings = {spelling: _places_by_label(map(spelling, labels)) for spelling in (str, folded)}

    def place_of(name: str) -> int | None:
        # Letter case counts only where it must. A trace renames a feature such as `reward` to `observation.reward`.
        for spelling, places_by_label in spellings.items():
            for wanted in (f"observation.{name}", name):
                places = places_by_label.get(spelling(wanted), [])
                if len(places) > 1:
                    raise InputError(f"The observation has {len(places)} entries for the feature {name}. Keep one.")
                if places:
                    return places[0]
        return None

    features = named_features(spaces, largest_image=spaces.size)
    return {(number, name): place_of(name) for number, name in features.items()}


def _places_by_label(labels: Iterable[str]) -> dict[str, list[int]]:
    places = {}
    for place, label in enumerate(labels):
        places.setdefault(label, []).append(place)
    return places


def _side_by_side(entries: Sequence[tuple[str, Any]]) -> Float[np.ndarray, "*batch features"]:
    columns = [_numbers(label, value) for label, value in entries]
    for (label, _), column in zip(entries, columns, strict=True):
        if column.shape != columns[0].shape:
            raise InputError(
                f"The feature {label} has shape {column.shape}, but {entries[0][0]} has {columns[0].shape}. "
                "Give each one number, or each a column of the same length."
            )
    return np.array(columns).T


def _numbers(label: str, value: Any) -> np.ndarray:
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        numbers = np.asarray(value, float)
        if numbers.ndim <= 1:
            return numbers
    raise InputError(f"The feature {label} is {value!r:.80}, but must be one number, or a column of them.")
