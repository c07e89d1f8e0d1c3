"""Finds what each name in a limit stands for: a feature, an element of the action, or an entry of `info`."""

import math
from typing import Literal, NamedTuple

from jaxdaw.core.naming import all_feature_names, component_names
from jaxdaw.core.spaces import Spaces
from jaxdaw.errors import InputError

_INFO = "info."


class Place(NamedTuple):
    source: Literal["observation", "action", "info"]
    key: int | str
    """A place in the flattened observation or action, or a key of `info`."""


def declared_places(spaces: Spaces) -> dict[str, Place]:
    """Any other name is one of `info`. Places such as `observation[2]` and `action[0]` work beside the names."""
    actions = range(math.prod(spaces.action.shape))
    places = {f"observation[{index}]": Place("observation", index) for index in range(spaces.size)}
    places |= {f"action[{index}]": Place("action", index) for index in actions}
    if len(actions) == 1:
        places["action"] = Place("action", 0)
    places |= {name: Place("action", index) for index, name in enumerate(component_names(spaces))}
    return places | {name: Place("observation", index) for index, name in enumerate(all_feature_names(spaces))}


def place_of(name: str, spaces: Spaces, declared: dict[str, Place]) -> Place:
    """`info.temp` is the entry of `info`, even if a feature is called `temp`."""
    if [*spaces.feature_names, *component_names(spaces)].count(name) > 1:
        raise InputError(
            f"A limit has {name!r}, which names several features or actions. Give its place, as in observation[0] "
            "or action[0]."
        )
    return declared.get(name, Place("info", name.removeprefix(_INFO)))
