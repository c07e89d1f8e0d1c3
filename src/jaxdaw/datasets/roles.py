"""Finds which of a table's columns holds the episode, the step, the observation, the action and the rest."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from jaxdaw.datasets.table_file import TableFile, folded
from jaxdaw.errors import InputError
from jaxdaw.settings.columns import Columns

# A trace of several seeds, runs or scenarios numbers the episodes of each from 0.
_GROUPS = ("scenario", "run", "seed")
_END_FLAGS = {"done", "dones", "terminal", "terminals", "terminations", "timeout", "timeouts", "truncations"}
_PANDAS_INDEX = re.compile(r"__index_level_\d+__|unnamed: \d+")
_ACTION_COMPONENT = re.compile(r"action\[\d+\]")


class Roles(NamedTuple):
    """The columns that play each role, by their places in the file."""

    labels: list[int]
    """The columns that together name an episode."""
    step: int | None
    features: list[int]
    action: list[int]
    reward: int
    terminated: int | None
    truncated: int | None

    @property
    def numbers(self) -> list[int]:
        """The columns that hold numbers."""
        single = [self.step, self.reward, self.terminated, self.truncated]
        return [*self.features, *self.action, *(column for column in single if column is not None)]


def expected_names(columns: Columns) -> list[str]:
    """The names by which a table's header can be recognised."""
    return [columns.episode, columns.step, columns.reward, "action", *columns.action, *columns.features]


def find_roles(file: TableFile, columns: Columns, feature_names: Sequence[str] | None) -> Roles:
    """Gives the file's columns their roles. `feature_names` are the environment's, if there is one."""
    header = _Header(file)
    action = [header.require(name, "action") for name in _action_names(header, columns)]
    episode = header.require(columns.episode, "episode")
    reward = header.require(columns.reward, "reward")
    step = header.optional(columns.step, "step")
    terminated = header.optional(columns.terminated, "terminated")
    truncated = header.optional(columns.truncated, "truncated")
    taken = [episode, step, *action, reward, terminated, truncated]

    if columns.features:
        wanted = columns.features
    elif feature_names is not None:
        wanted = [_as_in_a_trace(header, name) for name in feature_names]
    else:
        wanted = _remaining_names(header, taken)
    features = [header.require(name, "features") for name in wanted]
    if not features:
        raise InputError(f"{file.path} has no column left for the observation.")
    if feature_names is not None and len(features) != len(feature_names):
        raise InputError(
            f"columns.features names {len(features)}, but the observation has {len(feature_names)} numbers."
        )
    # The step may be a feature too.
    _require_one_role_each(file, [episode, *features, *action, reward, terminated, truncated])

    groups = []
    for name in _GROUPS:
        place = header.find(name)
        if place is not None and place not in taken and place not in features:
            groups.append(place)
    return Roles(
        labels=[*groups, episode],
        step=step,
        features=features,
        action=action,
        reward=reward,
        terminated=terminated,
        truncated=truncated,
    )


class _Header:
    """Looks up columns by name, in any case."""

    def __init__(self, file: TableFile) -> None:
        self.file = file
        self.names = [folded(name) for name in file.names]

    def find(self, name: str) -> int | None:
        wanted = folded(name)
        places = [place for place, own in enumerate(self.names) if own == wanted]
        if len(places) > 1:
            numbers = " and ".join(str(place + 1) for place in places)
            raise InputError(
                f"{self.file.path} has {len(places)} columns called {name!r}: numbers {numbers}. Keep one."
            )
        return places[0] if places else None

    def require(self, name: str, role: str) -> int:
        place = self.find(name)
        if place is None:
            present = ", ".join(own.strip() for own in self.file.names if own)
            raise InputError(
                f"{self.file.path} has no column {name!r}. It has: {present:.400}. Name it with --columns.{role}."
            )
        return place

    def optional(self, name: str, role: str) -> int | None:
        """Finds the column of a role that a table may lack, unless the user has given it another name."""
        return self.find(name) if name == role else self.require(name, role)


def _action_names(header: _Header, columns: Columns) -> Sequence[str]:
    if columns.action:
        return columns.action
    components = [name for name in header.names if _ACTION_COMPONENT.fullmatch(name)]
    if not components:
        return ["action"]
    if "action" in header.names:
        first = min(components, key=lambda name: (len(name), name))
        raise InputError(f"{header.file.path} has both 'action' and {first!r}. Choose with --columns.action.")
    return [f"action[{index}]" for index in range(len(components))]


def _as_in_a_trace(header: _Header, feature: str) -> str:
    """The name of a feature's column. A trace renames a feature that is called as one of its own columns is."""
    renamed = f"observation.{feature}"
    return renamed if folded(renamed) in header.names else feature


def _remaining_names(header: _Header, taken: Collection[int | None]) -> list[str]:
    """The names of the columns that have no other role, and so are taken to be features."""
    others = [name for place, name in enumerate(header.names) if name and place not in taken and name not in _GROUPS]
    end_flags = [name for name in others if name in _END_FLAGS]
    if end_flags:
        raise InputError(
            f"The column {end_flags[0]!r} of {header.file.path} seems to say where episodes end. Name it with "
            "--columns.terminated or --columns.truncated, or list --columns.features."
        )
    features = []
    for name in others:
        repeats_next_row = name.startswith("next_") and name.removeprefix("next_") in others
        if not repeats_next_row and not _PANDAS_INDEX.fullmatch(name):
            features.append(name)
    return features


def _require_one_role_each(file: TableFile, used: list[int | None]) -> None:
    for place in used:
        if place is not None and used.count(place) > 1:
            raise InputError(
                f"The column {file.names[place]!r} of {file.path} is given two roles. Check the columns settings."
            )
