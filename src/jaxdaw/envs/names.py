"""Reads the names that an environment gives its features and actions, and puts each on the right number."""

import collections
import dataclasses
import enum
import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from typing import Any, NamedTuple

import numpy as np

from jaxdaw.core import naming
from jaxdaw.core.naming import Parts
from jaxdaw.core.spaces import Box, Choices, Path, Space, Spaces, name_of
from jaxdaw.envs.problems import EnvProblem
from jaxdaw.errors import InputError

KINDS = ("feature_names", "action_names", "one_hot_groups")
"""The members in which an environment describes its spaces."""


class Layout(NamedTuple):
    """The arrays that lie end to end in a flattened observation."""

    shapes: Sequence[tuple[Path, tuple[int, ...]]]
    returned: Sequence[Path]
    """Their order in what `reset` returns, which is the only trace of the order in which a Dict was written."""

    def is_misleading(self, paths: Collection[Path]) -> bool:
        """Whether the author may take these arrays, or the parts that hold them, to be in another order."""
        as_returned = dict.fromkeys(path for leaf in self.returned for path in paths if leaf[: len(path)] == path)
        return naming.may_be_sorted(paths) and list(as_returned) != list(paths)


def paths_in(observation: Any, path: Path = ()) -> list[Path]:
    """The paths to the arrays of an observation, in its own order."""
    if not isinstance(observation, Mapping | tuple):
        return [path]
    items = observation.items() if isinstance(observation, Mapping) else enumerate(observation)
    return [found for key, inner in items for found in paths_in(inner, (*path, key))]


def with_names(spaces: Spaces, declared: Mapping[str, Any], layout: Layout) -> tuple[Spaces, list[EnvProblem]]:
    """Returns `spaces` with its names, and their problems. `declared` has the environment's members among `KINDS`."""
    features = _as_collection(declared.get("feature_names"))
    actions = _as_collection(declared.get("action_names"))
    groups = _as_collection(declared.get("one_hot_groups"))
    problems: list[EnvProblem] = []

    names = _feature_names(features, layout, problems) if len(features) else ()
    spaces = dataclasses.replace(spaces, feature_names=_made_unique(names, "feature_names", problems))
    if len(actions):
        spaces = dataclasses.replace(spaces, action_names=_action_names(actions, spaces.action, problems))
    if len(groups):
        were_listed = bool(names) and not isinstance(features, Mapping)
        names_moved = were_listed and list(names) != _as_list(features, len(names))
        places = _one_hot_groups(groups, spaces, layout, names_moved=names_moved, problems=problems)
        spaces = dataclasses.replace(spaces, one_hot_groups=places)
    return spaces, problems


def _as_collection(member: Any) -> Any:
    """A declared member as something with a length. It may be a method or a generator, or an Enum class."""
    if member is None:
        return ()
    if isinstance(member, type):
        return member
    if callable(member):
        member = member()
    return member if isinstance(member, Collection | type) else list(member)


def _feature_names(given: Any, layout: Layout, problems: list[EnvProblem]) -> tuple[str, ...]:
    """A name for each number of the flattened observation, or none if those given cannot be placed."""
    parts = naming.parts_of(layout.shapes)
    if _is_keyed_by_part(given, parts):
        try:
            return naming.in_order(dict(_names_by_mapping(given, parts, ())), parts)
        except InputError as error:
            problems.append(EnvProblem(str(error), fatal=True))
            return ()

    size = sum(len(places) for places in parts.values())
    names = _as_list(given, size)
    if len(parts) == 1 and len(names) == size:
        return tuple(names)
    if names and () not in parts:
        by_key = naming.by_key(names, parts)
        if by_key:
            return naming.in_order(by_key, parts)

    by_position = naming.by_position(names, parts)
    if not by_position:
        problems.append(_miscounted("feature_names", given, names, f"the observation has {size} numbers"))
        return ()
    if naming.may_be_sorted(by_position):
        keys = ", ".join(".".join(map(str, path)) for path in parts)
        problem = f"its feature_names do not say which key each is for, and Gymnasium sorts a Dict's keys ({keys})"
        remedy = "Use the keys in the names, or give a mapping: feature_names = {key: name or list of names}"
        if layout.is_misleading(by_position) or naming.contradicts(by_position, parts):
            problems.append(EnvProblem(f"{problem}. {remedy}", fatal=True))
            return ()
        text = f"{problem}. They are taken in that order, which is also that of its observations. {remedy}"
        problems.append(EnvProblem(text))
    return naming.in_order(by_position, parts)


def _is_keyed_by_part(given: Any, parts: Parts) -> bool:
    if not isinstance(given, Mapping) or _is_numbering(given):
        return False
    return any(path[0] in given for path in parts if path)


def _names_by_mapping(given: Mapping, parts: Parts, outer: Path) -> Iterator[tuple[Path, list[str]]]:
    for key, value in given.items():
        path = (*outer, key)
        inside = {inner: places for inner, places in parts.items() if inner[: len(path)] == path}
        if not inside:
            raise InputError(f"its feature_names have the key {key!r}, but there is no {name_of(path)}")
        if isinstance(value, Mapping) and path not in parts:
            yield from _names_by_mapping(value, inside, path)
            continue
        names = [value] if isinstance(value, str) else _as_list(value, 0)
        found = naming.by_key(names, inside)
        if not found:
            wanted = f"{len(parts[path])} names or one" if path in parts else "a mapping of its own keys"
            raise InputError(f"its feature_names give {name_of(path)} the names {names}, but it needs {wanted}")
        yield from found.items()


def _action_names(given: Any, space: Space, problems: list[EnvProblem]) -> tuple[str, ...]:
    """A name for each value of a Discrete. Other spaces have one for each component, or for each value of each."""
    if isinstance(space, Choices) and not space.shape:
        count = space.sizes[0]
        start = space.starts[0]
    else:
        count = math.prod(space.shape)
        start = 0
    names = _as_list(given, count, start)
    if len(names) == count:
        return _made_unique(names, "action_names", problems)
    if isinstance(space, Choices) and len(names) == sum(space.sizes):
        return tuple(names)
    wanted = f"{count} components" if space.shape else f"{count} actions, from {start}"
    problems.append(_miscounted("action_names", given, names, f"there are {wanted}"))
    return ()


def _one_hot_groups(
    given: Any, spaces: Spaces, layout: Layout, *, names_moved: bool, problems: list[EnvProblem]
) -> tuple[tuple[int, ...], ...]:
    """Each group as places in the flattened observation. `names_moved` says if matching keys reordered the names."""
    members = list(itertools.chain.from_iterable(given))
    paths = [path for path, _ in layout.shapes]
    order_is_unsure = layout.is_misleading(paths) or (names_moved and len(paths) > 1)
    if order_is_unsure and not all(isinstance(member, str) for member in members):
        text = (
            "its one_hot_groups list places by number, but its Dict's keys are not in the order of its names or its "
            "observations, so trees are not pruned with them. List feature names in place of the numbers"
        )
        problems.append(EnvProblem(text))
        return ()

    place_by_name = {name: place for place, name in enumerate(spaces.feature_names)}

    def place_of(member: Any) -> int:
        return place_by_name.get(member, -1) if isinstance(member, str) else int(member)

    free = _places_in_bounded_boxes(spaces)
    for member in members:
        if place_of(member) not in free:
            raise InputError(f"its one_hot_groups list {member}, but must list places in a bounded Box, each once")
        free.remove(place_of(member))
    return tuple(tuple(map(place_of, group)) for group in given)


def _places_in_bounded_boxes(spaces: Spaces) -> set[int]:
    places = set()
    start = 0
    for space in spaces.observation:
        end = start + math.prod(space.shape)
        if isinstance(space, Box) and np.isfinite(space.low + space.high).all():
            places.update(range(start, end))
        start = end
    return places


def _is_numbering(given: Mapping) -> bool:
    """Whether a mapping goes from numbers to names, or from names to numbers."""
    return all(map(_is_integer, given.keys())) or all(map(_is_integer, given.values()))


def _is_integer(value: Any) -> bool:
    return isinstance(value, int | np.integer)


def _as_list(given: Any, count: int, start: int = 0) -> list[str]:
    """The names in order. There are none if they have no order, or are numbered otherwise than from `start`.

    Text is split into names, unless `count` says that only one is expected.
    """
    if isinstance(given, enum.EnumMeta):
        members: Any = given
        given = {member.name: member.value for member in members}
    if isinstance(given, str):
        if count == 1:
            return [given]
        separator = "," if "," in given else None
        return [name.strip() for name in given.split(separator)]
    if isinstance(given, Mapping) and _is_numbering(given):
        return _in_numbered_order(given, start)
    if isinstance(given, set | frozenset) and len(given) > 1:
        return []
    names = []
    for item in given:
        if isinstance(item, list | tuple | np.ndarray):
            names += _as_list(item, 0)
        else:
            names.append(str(item))
    return names


def _in_numbered_order(numbering: Mapping, start: int) -> list[str]:
    if _is_integer(next(iter(numbering))):
        by_number = numbering
    else:
        by_number = {number: name for name, number in numbering.items()}
    numbers = range(start, start + len(numbering))
    if set(by_number) != set(numbers):
        return []
    return [str(by_number[number]) for number in numbers]


def _miscounted(kind: str, given: Any, names: list[str], wanted: str) -> EnvProblem:
    if names:
        found = f"{len(names)} names"
    elif isinstance(given, Set):
        found = "no order"
    else:
        found = "other numbers"
    return EnvProblem(f"its {kind} have {found}, but {wanted}, so they are not used. Give a list with a name for each")


def _made_unique(names: Sequence[str], kind: str, problems: list[EnvProblem]) -> tuple[str, ...]:
    counts = collections.Counter(names)
    repeated = [name for name, count in counts.items() if count > 1]
    if repeated:
        text = f"its {kind} repeat {repeated[0]!r}, so each repeat is shown with its place in the list"
        problems.append(EnvProblem(text))
    return tuple(f"{name} [{place}]" if counts[name] > 1 else name for place, name in enumerate(names))
