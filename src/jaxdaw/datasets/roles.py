"""Which of a table's columns is which."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from jaxdaw.datasets.table_file import TableFile, folded
from jaxdaw.errors import InputError
from jaxdaw.settings.columns import Columns

# A trace of several seeds, runs or scenarios numbers the episodes of each from 0.
_GROUPS = ("scenario", "run", "seed")
_ENDS = {"done", "dones", "terminal", "terminals", "terminations", "timeout", "timeouts", "truncations"}


class Roles(NamedTuple):
    """Places among the file's columns."""

    labels: list[int]
    step: int | None
    features: list[int]
    action: list[int]
    reward: int
    terminated: int | None
    truncated: int | None

    @property
    def numbers(self) -> list[int]:
        single = self.step, self.reward, self.terminated, self.truncated
        return [*self.features, *self.action, *(column for column in single if column is not None)]


def expected_names(columns: Columns) -> list[str]:
    return [columns.episode, columns.step, columns.reward, "action", *columns.action, *columns.features]


def find_roles(file: TableFile, columns: Columns, feature_names: Sequence[str] | None) -> Roles:
    """`feature_names` are the environment's, if there is one."""
    names, path = list(map(folded, file.names)), file.path

    def find(name: str) -> int | None:
        if len(places := [place for place, own in enumerate(names) if own == folded(name)]) > 1:
            numbers = " and ".join(str(place + 1) for place in places)
            raise InputError(f"{path} has {len(places)} columns called {name!r}: numbers {numbers}. Keep one.")
        return places[0] if places else None

    def require(name: str, role: str) -> int:
        if (place := find(name)) is None:
            present = ", ".join(map(str.strip, filter(None, file.names)))
            raise InputError(f"{path} has no column {name!r}. It has: {present:.400}. Name it with --columns.{role}.")
        return place

    def optional(role: str) -> int | None:
        name = getattr(columns, role)
        return find(name) if name == role else require(name, role)

    indexed = sorted((x for x in names if re.fullmatch(r"action\[\d+\]", x)), key=lambda name: (len(name), name))
    if indexed and "action" in names and not columns.action:
        raise InputError(f"{path} has both 'action' and {indexed[0]!r}. Choose with --columns.action.")
    numbered = [f"action[{index}]" for index in range(len(indexed))]
    action = [require(name, "action") for name in columns.action or numbered or ["action"]]
    episode, reward = require(columns.episode, "episode"), require(columns.reward, "reward")
    step, terminated, truncated = map(optional, ("step", "terminated", "truncated"))
    taken = [episode, step, *action, reward, terminated, truncated]
    if columns.features:
        features = [require(name, "features") for name in columns.features]
    elif feature_names is not None:
        # A trace renames a feature that is called as one of its own columns is.
        spelt = [f"observation.{x}" if folded(f"observation.{x}") in names else x for x in feature_names]
        features = [require(name, "features") for name in spelt]
    else:
        others = [name for place, name in enumerate(names) if name and place not in taken and name not in _GROUPS]
        for name in _ENDS.intersection(others):
            raise InputError(
                f"The column {name!r} of {path} seems to say where episodes end. Name it with --columns.terminated or "
                "--columns.truncated, or list --columns.features."
            )
        # pandas saves its index too, and some logs repeat the next row's observation.
        idle = [x for x in others if re.fullmatch(r"__index_level_\d+__|unnamed: \d+", x)]
        idle += [x for x in others if x.startswith("next_") and x.removeprefix("next_") in others]
        features = [require(name, "features") for name in others if name not in idle]
    if not features:
        raise InputError(f"{path} has no column left for the observation.")
    if feature_names is not None and len(features) != len(feature_names):
        raise InputError(
            f"columns.features names {len(features)}, but the observation has {len(feature_names)} numbers."
        )
    # The step may be a feature too.
    used = [episode, *features, *action, reward, terminated, truncated]
    if twice := [place for place in used if place is not None and used.count(place) > 1]:
        raise InputError(
            f"The column {file.names[twice[0]]!r} of {path} is given two roles. Check the columns settings."
        )
    groups = [place for name in _GROUPS if (place := find(name)) is not None and place not in (*taken, *features)]
    return Roles([*groups, episode], step, features, action, reward, terminated, truncated)
