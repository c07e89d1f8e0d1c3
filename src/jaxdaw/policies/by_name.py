"""An observation that is given by its features' names: a mapping, a named tuple, or a row of a pandas table."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxdaw.core.naming import folded, named_features
from jaxdaw.core.spaces import Spaces, part_at
from jaxdaw.errors import InputError


def rows_of(observations: Any) -> Sequence[Any]:
    """The rows of a pandas table. Any other sequence is its own rows."""
    if hasattr(observations, "iterrows"):
        return [row for _, row in observations.iterrows()]
    return observations


def in_own_form(spaces: Spaces, observation: Any) -> Any:
    """The observation as the environment gives it. Entries that name no feature, such as a log's reward, are unread."""
    entries = _entries(observation)
    if not entries or _has_own_form(spaces, observation):
        return observation
    names = list(named_features(spaces, largest_image=spaces.size).values())
    labels = [label for label, _ in entries]
    places = [_place_of(name, labels) for name in names]
    found = [place for place in places if place is not None]
    if len(found) < len(names):
        is_table_row = not isinstance(observation, Mapping)
        has_no_names = spaces.paths == ((),) and not spaces.feature_names
        is_faulty_dict = not is_table_row and any(path and path[0] in observation for path in spaces.paths)
        if is_faulty_dict or (is_table_row and has_no_names and not found):
            return observation
        lacking = [name for name, place in zip(names, places, strict=True) if place is None]
        raise InputError(
            f"The observation lacks the features {', '.join(lacking):.400}. It has {', '.join(labels):.400}."
        )
    numbers = [_number(*entries[place]) for place in found]
    boundaries = np.cumsum([math.prod(space.shape) for space in spaces.observation])[:-1]
    parts = np.split(np.array(numbers), boundaries)
    return spaces.nest([part.reshape(space.shape) for part, space in zip(parts, spaces.observation, strict=True)])


def _entries(observation: Any) -> list[tuple[str, Any]]:
    """The values whose labels are text."""
    if hasattr(observation, "iterrows") and len(observation) == 1:
        observation = observation.iloc[0]
    if hasattr(observation, "_asdict"):
        observation = observation._asdict()
    if not hasattr(observation, "items"):
        return []
    return [(label, value) for label, value in observation.items() if isinstance(label, str)]


def _has_own_form(spaces: Spaces, observation: Any) -> bool:
    """Whether it is a Dict's or a Tuple's own observation."""
    if spaces.paths == ((),) or not isinstance(observation, Mapping | tuple):
        return False
    try:
        shapes = [np.shape(part_at(observation, path)) for path in spaces.paths]
    except (LookupError, TypeError, ValueError):
        return False
    return shapes == [space.shape for space in spaces.observation]


def _place_of(name: str, labels: Sequence[str]) -> int | None:
    """Letter case counts only where it must. A trace renames a feature such as `reward` to `observation.reward`."""
    for spelling in (str, folded):
        for wanted in (f"observation.{name}", name):
            places = [place for place, label in enumerate(labels) if spelling(label) == spelling(wanted)]
            if len(places) > 1:
                raise InputError(f"The observation has {len(places)} entries for the feature {name}. Keep one.")
            if places:
                return places[0]
    return None


def _number(label: str, value: Any) -> float:
    try:
        return np.asarray(value, float).item()
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"The feature {label} is {value!r:.80}, but must be one number.") from None
