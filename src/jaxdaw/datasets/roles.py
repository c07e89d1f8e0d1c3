"""Finds which of a table's columns holds the episode, the step, the observation, the action and the rest."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from jaxdaw.core.naming import component_names, folded, has_own_names, named_features
from jaxdaw.core.spaces import Spaces
from jaxdaw.datasets import column_names
from jaxdaw.datasets.cells import LEAST_UNIX_TIME, NUMBER
from jaxdaw.datasets.column_names import ACTION, END_FLAG, GROUPS, OUTCOME, TIME, TRACE_END, TRACE_START
from jaxdaw.datasets.table_file import TableFile
from jaxdaw.errors import InputError
from jaxdaw.settings.columns import Columns
from jaxdaw.settings.config import Config

_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d([T ][\d:.]+(Z|[-+][\d:]+)?)?")


class Roles(NamedTuple):
    """The columns that play each role, by their places in the file."""

    groups: list[int]
    """The columns that tell apart episodes of the same name."""
    episode: int | None
    step: int | None
    time: int | None
    """With no step, a column that seems to hold a time."""
    features: list[int]
    action: list[int]
    reward: int
    terminated: int | None
    truncated: int | None
    late: list[int]
    """The columns that would be features, but that the table writes after the action."""
    is_trace: bool
    """Whether the columns are named and ordered as in a trace."""

    @property
    def labels(self) -> list[int]:
        return _present(*self.groups, self.episode)

    @property
    def flags(self) -> list[int]:
        return _present(self.terminated, self.truncated)

    @property
    def clock(self) -> int | None:
        """The column that may order the rows."""
        return self.time if self.step is None else self.step

    @property
    def numbers(self) -> list[int]:
        """The columns that hold numbers."""
        return list(dict.fromkeys(_present(*self.features, *self.action, self.clock, self.reward, *self.flags)))


def expected_names(columns: Columns) -> list[str]:
    """The names by which a table's header can be recognised."""
    named = [columns.episode, columns.step, columns.reward, columns.terminated, columns.truncated]
    return [*filter(None, named), "action", *columns.action, *columns.features]


def find_roles(
    file: TableFile, config: Config, spaces: Spaces | None, *, earlier: bool, readings: Collection[int] = ()
) -> Roles:
    """Gives the file's columns their roles. `readings` are named as groups are, but tell no episodes apart."""
    columns = config.columns
    header = _Header(file)
    action = _action_columns(header, columns, None if earlier else spaces)
    episode = header.optional(columns.episode, "episode")
    reward = header.require(columns.reward, "reward")
    step = header.optional(columns.step, "step")
    terminated = header.optional(columns.terminated, "terminated")
    truncated = header.optional(columns.truncated, "truncated")
    taken = _present(episode, step, *action, reward, terminated, truncated)
    groups = [place for place in _present(*map(header.find, GROUPS)) if place not in (*taken, *readings)]
    is_trace = _is_trace(file, taken)

    late = []
    if columns.features or spaces is not None:
        features = _named_features(header, columns, spaces, earlier=earlier)
    else:
        features = _remaining(header, [*taken, *groups], is_trace=is_trace)
        late = _late(features, _present(episode, step), action, reward)
        outcomes = [place for place in late if is_trace or OUTCOME.fullmatch(header.names[place])]
        features = _without(features, outcomes)
    if not features:
        raise InputError(f"{file.path} has no column left for the observation.")
    # The step may be a feature too.
    _require_one_role_each(file, _present(episode, *features, *action, reward, terminated, truncated))

    seeks_time = step is None and columns.step and not earlier
    roles = Roles(
        groups=[place for place in groups if place not in features],
        episode=episode,
        step=step,
        time=_time_column(header, taken) if seeks_time else None,
        features=features,
        action=action,
        reward=reward,
        terminated=terminated,
        truncated=truncated,
        late=late,
        is_trace=is_trace,
    )
    needs_flags = not roles.flags and config.data_ends == "auto"
    if not earlier and (needs_flags or (episode is None and len(roles.flags) < 2)):
        _refuse_end_flags(header, _without(header.places, [*taken, *features]))
    return roles


def feature_names(file: TableFile, roles: Roles) -> tuple[str, ...]:
    """A trace gives back its environment's names. In any other table, letter case makes no difference."""
    names = [file.names[place] for place in roles.features]
    return tuple(column_names.traced_names(names) if roles.is_trace else map(folded, names))


def action_names(file: TableFile, roles: Roles) -> tuple[str, ...]:
    """The names of the action's components, unless it has only one, or they are only numbered."""
    names = tuple(folded(file.names[place]) for place in roles.action)
    return () if len(names) == 1 or all(map(ACTION.fullmatch, names)) else names


def unread_times(file: TableFile, roles: Roles) -> list[int]:
    """The columns that are named as times, but hold none that could be read."""
    places = [place for place, name in enumerate(file.names) if TIME.fullmatch(folded(name))]
    return _without(places, [*roles.labels, *roles.numbers])


class _Header:
    """Looks up columns by name, in any case."""

    def __init__(self, file: TableFile) -> None:
        self.file = file
        self.names = [folded(name) for name in file.names]
        self.places = range(len(self.names))
        self.places_by_name: dict[str, list[int]] = {}
        for place, name in enumerate(self.names):
            self.places_by_name.setdefault(name, []).append(place)

    def find(self, name: str) -> int | None:
        places = self.places_by_name.get(folded(name), [])
        if len(places) > 1:
            numbers = " and ".join(str(place + 1) for place in places)
            raise InputError(
                f"{self.file.path} has {len(places)} columns called {name!r}: numbers {numbers}. Keep one."
            )
        return places[0] if places else None

    def require(self, name: str, role: str) -> int:
        place = self.find(name)
        if place is None:
            raise missing_column(self.file, name, role)
        return place

    def optional(self, name: str, role: str) -> int | None:
        """Finds the column of a role that a table may lack, unless the user has given it another name."""
        if not name:
            return None
        return self.find(name) if name == role else self.require(name, role)

    def first_number(self, place: int) -> float | None:
        cell = self.file.first_row[place].replace(",", ".")
        return float(cell) if NUMBER.fullmatch(cell) else None

    def is_date(self, place: int) -> bool:
        """Whether the column holds dates in any form. A small number that is only called a time may be a reading."""
        name = self.names[place]
        if not TIME.fullmatch(name):
            return self.is_iso_time(place)
        number = self.first_number(place)
        return number is None or number >= LEAST_UNIX_TIME or "date" in name or "stamp" in name

    def is_iso_time(self, place: int) -> bool:
        return bool(_ISO_TIME.fullmatch(self.file.first_row[place]))


def missing_column(file: TableFile, name: str, role: str) -> InputError:
    present = ", ".join(f'"{own.strip()}"' if "," in own else own.strip() for own in file.names if own)
    message = f"{file.path} has no column {name!r}. It has: {present:.400}. Name it with --columns.{role}."
    if role in ("features", "action"):
        message += " Put commas between names, and double quotes around a name that has a comma."
    return InputError(message)


def _present(*places: int | None) -> list[int]:
    return [place for place in places if place is not None]


def _without(places: Iterable[int], others: Iterable[int | None]) -> list[int]:
    left_out = set(others)
    return [place for place in places if place not in left_out]


def _action_columns(header: _Header, columns: Columns, spaces: Spaces | None) -> list[int]:
    names = component_names(spaces) if spaces else ()
    named = [header.find(name) for name in names]
    if columns.action:
        return _placed_by_name([header.require(name, "action") for name in columns.action], named)
    components = [name for name in header.names if ACTION.fullmatch(name) and name != "action"]
    if not components:
        if named and None not in named:
            return _present(*named)
        return [header.require("action", "action")]
    if "action" in header.names:
        first = min(components, key=lambda name: (len(name), name))
        raise InputError(f"{header.file.path} has both 'action' and {first!r}. Choose with --columns.action.")
    return [header.require(f"action[{index}]", "action") for index in range(len(components))]


def _named_features(header: _Header, columns: Columns, spaces: Spaces | None, *, earlier: bool) -> list[int]:
    """The columns that the user has listed, or else those that have the names of the features of `spaces`."""
    listed = [header.require(name, "features") for name in columns.features]
    if spaces is None:
        return listed
    names = list(named_features(spaces, largest_image=spaces.size).values())
    in_a_trace, _ = column_names.trace_columns(names)
    spellings = []
    for name, traced in zip(names, in_a_trace, strict=True):
        options = [traced, f"observation.{name}"]
        spellings.append(next((option for option in options if folded(option) in header.places_by_name), name))
    if not listed:
        return [header.require(name, "features") for name in spellings]
    if len(listed) != len(names):
        raise InputError(f"columns.features names {len(listed)}, but the observation has {len(names)} numbers.")
    if earlier or not has_own_names(spaces):
        return listed
    return _placed_by_name(listed, [header.find(name) for name in spellings])


def _placed_by_name(listed: list[int], named: Sequence[int | None]) -> list[int]:
    """A listed column that has the name of a place goes there. The others fill the remaining places in order."""
    distinct = set(listed)
    if len(distinct) != len(listed) or len(listed) != len(named):
        return listed
    others = iter(_without(listed, named))
    return [place if place is not None and place in distinct else next(others) for place in named]


def _is_trace(file: TableFile, taken: Collection[int]) -> bool:
    places = sorted(taken)
    names = tuple(file.names[place].strip() for place in places)
    if names[: len(TRACE_START)] != TRACE_START or names[-len(TRACE_END) :] != TRACE_END:
        return False
    from_action = places[len(TRACE_START) :]
    has_features_between = from_action[0] > places[len(TRACE_START) - 1] + 1
    return has_features_between and from_action[-1] - from_action[0] == len(from_action) - 1


def _remaining(header: _Header, taken: Collection[int], *, is_trace: bool) -> list[int]:
    """The columns that have no other role, and so may be features."""
    others = _without(header.places, taken)
    if not is_trace:
        _refuse_end_flags(header, others)
        others = [place for place in others if not header.is_date(place)]
    names = {header.names[place] for place in others}
    kept = [place for place in others if not column_names.is_never_a_feature(header.names[place], names)]
    return [header.require(header.names[place], "features") for place in kept]


def _late(features: Sequence[int], leading: Sequence[int], action: Sequence[int], reward: int) -> list[int]:
    """The features after the action, if the table's columns come in the order in which things happen."""
    first_action = min(action)
    is_in_order = all(place < first_action for place in leading) and first_action < reward
    if not is_in_order or min(features, default=0) > first_action:
        return []
    return [place for place in features if place > first_action]


def _time_column(header: _Header, taken: Collection[int]) -> int | None:
    """The finest time in ISO 8601, or else the largest number that is named as a time."""
    others = _without(header.places, taken)
    if dates := [place for place in others if header.is_iso_time(place)]:
        return max(dates, key=lambda place: len(header.file.first_row[place]))
    named = [(header.first_number(place), place) for place in others if TIME.fullmatch(header.names[place])]
    numbers = [(number, place) for number, place in named if number is not None]
    return max(numbers)[1] if numbers else None


def _refuse_end_flags(header: _Header, places: Sequence[int]) -> None:
    for place in places:
        if END_FLAG.fullmatch(header.names[place]):
            raise InputError(
                f"The column {header.names[place]!r} of {header.file.path} seems to say where episodes end. Name it "
                "with --columns.terminated or --columns.truncated. If it does not, list --columns.features and set "
                "--data-ends."
            )


def _require_one_role_each(file: TableFile, used: list[int]) -> None:
    for place, count in Counter(used).items():
        if count > 1:
            raise InputError(
                f"The column {file.names[place]!r} of {file.path} is given two roles. Check the columns settings."
            )
