"""Puts a list of names on the numbers of an observation.

Gymnasium sorts the keys of a Dict that is made from a plain dict, so a place in the list says little about the key.
"""

import dataclasses
import itertools
import math
import re
import warnings
from collections.abc import Iterable, Sequence

import numpy as np

from jaxdaw.core.spaces import MASK_KEY, Box, Choices, Path, Spaces, name_of
from jaxdaw.errors import RunWarning

Parts = dict[Path, list[str]]
"""The names under each innermost key. Arrays and Tuples keep the order that they were written in, so are one part."""


def parts_of(shapes: Iterable[tuple[Path, tuple[int, ...]]]) -> Parts:
    """Each number is named by its place, as in `observation['goal'][1]`."""
    parts: Parts = {}
    for path, shape in shapes:
        depth = max((index + 1 for index, key in enumerate(path) if isinstance(key, str)), default=0)
        parts.setdefault(path[:depth], []).extend(name_of((*path, *index)) for index in np.ndindex(shape))
    return parts


def shapes_of(spaces: Spaces) -> list[tuple[Path, tuple[int, ...]]]:
    return [(path, space.shape) for path, space in zip(spaces.paths, spaces.observation, strict=True)]


def may_be_sorted(paths: Iterable[Path]) -> bool:
    """Whether some Dict has its keys in alphabetical order, which may then not be the order that was written."""
    keys: dict[Path, dict[str, None]] = {}
    for path in paths:
        for depth, key in enumerate(path):
            if isinstance(key, str):
                keys.setdefault(path[:depth], {})[key] = None
    return any(len(inside) > 1 and list(inside) == sorted(inside) for inside in keys.values())


def by_key(names: Sequence[str], parts: Parts) -> Parts | None:
    """The names that go with each key, if their words settle it. A key may have no name, or one for all its numbers."""
    owners = [_spelt(name, parts) for name in names]
    unnamed = [path for path in parts if path not in owners]
    guesses = [owner or _mentioned(name, unnamed) for name, owner in zip(names, owners, strict=True)]
    remaining = [path for path in unnamed if path != (MASK_KEY,)]
    if len(remaining) == 1:
        guesses = [remaining[0] if guess is None else guess for guess in guesses]
    found = {path: [name for name, owner in zip(names, guesses, strict=True) if owner == path] for path in parts}
    if None in guesses:
        return None
    names_every_number = len(names) == sum(map(len, parts.values()))
    for path, places in parts.items():
        count = len(found[path])
        if count != len(places) and (names_every_number or count > 1):
            return None
    return found


def by_position(names: Sequence[str], parts: Parts) -> Parts | None:
    """The names dealt out in order: one for each number, or one for each key. A mask may be left out."""
    for paths in (list(parts), [path for path in parts if path != (MASK_KEY,)]):
        for counts in ([len(parts[path]) for path in paths], [1] * len(paths)):
            if sum(counts) == len(names) and paths != [()]:
                rest = iter(names)
                return {path: [next(rest) for _ in range(count)] for path, count in zip(paths, counts, strict=True)}
    return None


def contradicts(found: Parts, parts: Parts) -> bool:
    """Whether a name sits on one key, but speaks of another."""
    for path, names in found.items():
        for name in names:
            meant = _spelt(name, parts) or _mentioned(name, parts)
            if meant and meant != path:
                return True
    return False


def in_order(found: Parts, parts: Parts) -> tuple[str, ...]:
    """A name for every number of the flattened observation."""

    def filled(given: list[str], places: list[str]) -> list[str]:
        if len(given) == 1 and len(places) > 1:
            return [f"{given[0]}[{index}]" for index in range(len(places))]
        return given or places

    return tuple(name for path, places in parts.items() for name in filled(found.get(path, []), places))


def with_matched_names(spaces: Spaces) -> Spaces:
    """Mends the spaces of a run that stored a Dict's names as they were listed."""
    names = spaces.feature_names
    if not names or not may_be_sorted(spaces.paths):
        return spaces
    parts = parts_of(shapes_of(spaces))
    found = by_key(names, parts)
    if found is None and len(names) == spaces.size:
        message = "This run's feature_names do not say which key of its Dict each is for, so the keys are shown."
        warnings.warn(message, RunWarning, stacklevel=2)
    matched = in_order(found, parts) if found else ()
    groups = spaces.one_hot_groups if matched == names else ()
    return dataclasses.replace(spaces, feature_names=matched, one_hot_groups=groups)


def _words(text: object) -> list[str]:
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(text)).casefold())


def _spelt(name: str, paths: Iterable[Path]) -> Path | None:
    """The one key that `name` is, with or without the keys around it. Case and punctuation matter only in a tie."""
    letters = "".join(_words(name))
    literal = [path for path in paths if path[-1:] == (name,)]
    alike = [path for path in paths if letters and letters in ("".join(_words(path[n:])) for n in range(len(path)))]
    if len(literal) == 1:
        return literal[0]
    return alike[0] if len(alike) == 1 else None


def _mentioned(name: str, paths: Iterable[Path]) -> Path | None:
    """The one key of which `name` has the most words."""
    text = f" {' '.join(_words(name))} "
    scores = {}
    for path in paths:
        mentioned_keys = [words for words in map(_words, path) if f" {' '.join(words)} " in text]
        scores[path] = sum(map(len, mentioned_keys))
    best = [path for path, score in scores.items() if score == max(scores.values()) > 0]
    return best[0] if len(best) == 1 else None


def folded(name: str) -> str:
    """A name in the form in which it is compared with a column's."""
    # A trace puts an apostrophe before a name that a spreadsheet would run.
    return name.strip().lstrip("'").strip().replace("\N{NO-BREAK SPACE}", " ").casefold()


def has_own_names(spaces: Spaces) -> bool:
    """Whether the observation has `feature_names` or a Dict's keys, and not only places."""
    has_keys = any(isinstance(key, str) for path in spaces.paths for key in path)
    return has_keys or len(spaces.feature_names) == spaces.size


def component_names(spaces: Spaces) -> tuple[str, ...]:
    """The `action_names`, if they are those of the action's components, and not of its choices."""
    shape = spaces.action.shape
    return spaces.action_names if shape and len(spaces.action_names) == math.prod(shape) else ()


def choice_names(spaces: Spaces) -> list[tuple[str, ...]]:
    """The names of each component's choices, if the `action_names` are those."""
    if not isinstance(spaces.action, Choices) or len(spaces.action_names) != spaces.mask_size:
        return []
    edges = itertools.accumulate(spaces.action.sizes, initial=0)
    return [spaces.action_names[start:stop] for start, stop in itertools.pairwise(edges)]


def are_reordered(ours: Sequence[str], theirs: Sequence[str]) -> bool:
    """Whether the names are the same, in another order. Letter case does not count, since a log's names lose theirs."""
    here = [name.casefold() for name in ours]
    there = [name.casefold() for name in theirs]
    return here != there and sorted(here) == sorted(there)


def named_features(spaces: Spaces, largest_image: int) -> dict[int, str]:
    """A name for each place in the flattened observation, but for images of over `largest_image` numbers.

    Without `feature_names`, a Dict's keys name them.
    """
    has_names = len(spaces.feature_names) == spaces.size
    names = {}
    start = 0
    for space, path in zip(spaces.observation, spaces.paths, strict=True):
        size = math.prod(space.shape)
        is_left_out = isinstance(space, Box) and space.is_image and size > largest_image
        if not is_left_out:
            for place, name in enumerate(_names_by_key(path, space.shape), start):
                names[place] = spaces.feature_names[place] if has_names else name
        start += size
    return names


def all_feature_names(spaces: Spaces) -> tuple[str, ...]:
    return tuple(named_features(spaces, largest_image=spaces.size).values())


def _names_by_key(path: Path, shape: tuple[int, ...]) -> list[str]:
    starts_with_key = bool(path) and isinstance(path[0], str)
    stem = ".".join(map(str, path if starts_with_key else ("observation", *path)))
    if math.prod(shape) == 1:
        return [stem]
    return [stem + "".join(f"[{each}]" for each in index) for index in np.ndindex(shape)]
