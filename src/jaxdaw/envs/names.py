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


class Layout(NamedTuple):
    """The arrays that lie end to end in a flattened observation."""

    shapes: Sequence[tuple[Path, tuple[int, ...]]]
    returned: Sequence[Path]
    """Their order in what `reset` returns, which is the only trace of the order in which a Dict was written."""

    def is_misleading(self, paths: Collection[Path]) -> bool:
        """Whether the author may take these arrays, or the parts that hold them, to be in another order."""
        returned = dict.fromkeys(path for leaf in self.returned for path in paths if leaf[: len(path)] == path)
        return naming.may_be_sorted(paths) and list(returned) != list(paths)


def paths_in(observation: Any, path: Path = ()) -> list[Path]:
    if not isinstance(observation, Mapping | tuple):
        return [path]
    items = observation.items() if isinstance(observation, Mapping) else enumerate(observation)
    return [found for key, inner in items for found in paths_in(inner, (*path, key))]


def with_names(spaces: Spaces, declared: Mapping[str, Any], layout: Layout) -> tuple[Spaces, list[EnvProblem]]:
    """`declared` has the environment's members that are among `KINDS`."""
    problems: list[EnvProblem] = []
    given: dict[str, Any] = {kind: value for kind, value in declared.items() if value is not None}
    given = {
        kind: value() if callable(value) and not isinstance(value, type) else value for kind, value in given.items()
    }
    # An Enum class has a length, and a generator has none.
    sized: Any = {kind: x if isinstance(x, Collection | type) else list(x) for kind, x in given.items()}
    features, actions, groups = (sized.get(kind, ()) for kind in KINDS)
    names = _features(features, layout, problems) if len(features) else ()
    spaces = dataclasses.replace(spaces, feature_names=_told_apart(names, "feature_names", problems))
    if len(actions):
        spaces = dataclasses.replace(spaces, action_names=_actions(actions, spaces.action, problems))
    if len(groups):
        moved = bool(names) and not isinstance(features, Mapping) and list(names) != _listed(features, len(names))
        spaces = dataclasses.replace(spaces, one_hot_groups=_groups(groups, spaces, layout, moved, problems))
    return spaces, problems


def _features(given: Any, layout: Layout, problems: list[EnvProblem]) -> tuple[str, ...]:
    parts = naming.parts_of(layout.shapes)
    if isinstance(given, Mapping) and not _is_numbering(given) and any(path and path[0] in given for path in parts):
        try:
            return naming.in_order(dict(_by_mapping(given, parts, ())), parts)
        except InputError as error:
            problems.append(EnvProblem(str(error), fatal=True))
            return ()
    size = sum(map(len, parts.values()))
    names, keys = _listed(given, size), ", ".join(".".join(map(str, path)) for path in parts)
    if len(parts) == 1 and len(names) == size:
        return tuple(names)
    if () not in parts and names and (found := naming.by_key(names, parts)):
        return naming.in_order(found, parts)
    if not (found := naming.by_position(names, parts)):
        problems.append(_miscounted("feature_names", given, names, f"the observation has {size} numbers"))
        return ()
    if naming.may_be_sorted(found):
        problem = f"its feature_names do not say which key each is for, and Gymnasium sorts a Dict's keys ({keys})"
        remedy = "Use the keys in the names, or give a mapping: feature_names = {key: name or list of names}"
        if layout.is_misleading(found) or naming.contradicts(found, parts):
            problems.append(EnvProblem(f"{problem}. {remedy}", fatal=True))
            return ()
        problems.append(
            EnvProblem(f"{problem}. They are taken in that order, which is also that of its observations. {remedy}")
        )
    return naming.in_order(found, parts)


def _by_mapping(given: Mapping, parts: Parts, outer: Path) -> Iterator[tuple[Path, list[str]]]:
    for key, value in given.items():
        path = (*outer, key)
        inside = {inner: places for inner, places in parts.items() if inner[: len(path)] == path}
        if not inside:
            raise InputError(f"its feature_names have the key {key!r}, but there is no {name_of(path)}")
        if isinstance(value, Mapping) and path not in parts:
            yield from _by_mapping(value, inside, path)
            continue
        names = [value] if isinstance(value, str) else _listed(value, 0)
        if not (found := naming.by_key(names, inside)):
            wanted = f"{len(parts[path])} names or one" if path in parts else "a mapping of its own keys"
            raise InputError(f"its feature_names give {name_of(path)} the names {names}, but it needs {wanted}")
        yield from found.items()


def _actions(given: Any, space: Space, problems: list[EnvProblem]) -> tuple[str, ...]:
    """A name for each value of a Discrete. Other spaces have one for each component, or for each value of each."""
    counts, start = [math.prod(space.shape)], 0
    if isinstance(space, Choices):
        counts, start = ([*counts, sum(space.sizes)], 0) if space.shape else (list(space.sizes), space.starts[0])
    names = _listed(given, counts[0], start)
    if len(names) not in counts:
        wanted = f"{counts[0]} components" if space.shape else f"{counts[0]} actions, from {start}"
        problems.append(_miscounted("action_names", given, names, f"there are {wanted}"))
        return ()
    return _told_apart(names, "action_names", problems) if len(names) == counts[0] else tuple(names)


def _groups(
    given: Any, spaces: Spaces, layout: Layout, moved: bool, problems: list[EnvProblem]
) -> tuple[tuple[int, ...], ...]:
    members = list(itertools.chain(*given))
    places = {name: place for place, name in enumerate(spaces.feature_names)}
    paths = [path for path, _ in layout.shapes]
    unsure = layout.is_misleading(paths) or (moved and len(paths) > 1)
    if unsure and not all(isinstance(member, str) for member in members):
        text = (
            "its one_hot_groups list places by number, but its Dict's keys are not in the order of its names or its "
            "observations, so trees are not pruned with them. List feature names in place of the numbers"
        )
        problems.append(EnvProblem(text))
        return ()
    groups = tuple(tuple(places.get(x, -1) if isinstance(x, str) else int(x) for x in group) for group in given)
    arrays = spaces.observation
    free = [isinstance(s, Box) and np.isfinite(s.low + s.high).all() for s in arrays for _ in range(math.prod(s.shape))]
    for member, place in zip(members, itertools.chain(*groups), strict=True):
        if not (0 <= place < len(free) and free[place]):
            raise InputError(f"its one_hot_groups list {member}, but must list places in a bounded Box, each once")
        free[place] = False
    return groups


def _is_numbering(given: Mapping) -> bool:
    return any(all(isinstance(x, int | np.integer) for x in side) for side in (given, given.values()))


def _listed(given: Any, count: int, start: int = 0) -> list[str]:
    """The names in order. There are none if they have no order, or are numbered otherwise than from `start`."""
    if isinstance(given, enum.EnumMeta):
        members: Any = given
        given = {member.name: member.value for member in members}
    if isinstance(given, str):
        return [given] if count == 1 else [name.strip() for name in given.split("," if "," in given else None)]
    if isinstance(given, Mapping) and _is_numbering(given):
        by_number = given if isinstance(next(iter(given)), int | np.integer) else {n: x for x, n in given.items()}
        numbers = range(start, start + len(given))
        return [str(by_number[number]) for number in numbers] if set(by_number) == set(numbers) else []
    if isinstance(given, set | frozenset) and len(given) > 1:
        return []
    rows = (_listed(item, 0) if isinstance(item, list | tuple | np.ndarray) else [str(item)] for item in given)
    return list(itertools.chain(*rows))


def _miscounted(kind: str, given: Any, names: list[str], wanted: str) -> EnvProblem:
    found = f"{len(names)} names" if names else "no order" if isinstance(given, Set) else "other numbers"
    return EnvProblem(f"its {kind} have {found}, but {wanted}, so they are not used. Give a list with a name for each")


def _told_apart(names: Sequence[str], kind: str, problems: list[EnvProblem]) -> tuple[str, ...]:
    counts = collections.Counter(names)
    if repeated := [name for name, count in counts.items() if count > 1]:
        problems.append(
            EnvProblem(f"its {kind} repeat {repeated[0]!r}, so each repeat is shown with its place in the list")
        )
    return tuple(f"{name} [{place}]" if counts[name] > 1 else name for place, name in enumerate(names))
