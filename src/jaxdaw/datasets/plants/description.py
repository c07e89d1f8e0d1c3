"""The description of a plant: where its log is, what each tag is for, and what is wanted of it."""

import codecs
import contextlib
import dataclasses
import keyword
import zoneinfo
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jaxdaw.core.naming import folded
from jaxdaw.datasets.plants.durations import as_duration, seconds_of
from jaxdaw.errors import InputError, unknown
from jaxdaw.settings.expressions import parse_expression
from jaxdaw.settings.limits import parse_limit
from jaxdaw.settings.yaml_files import dump_yaml, is_yaml, read_mapping

HOUR = "hour"
ROLES = ("actions", "states", "outcomes", "disturbances")
DATE_ORDERS = ("dmy", "mdy", "ymd")
METERS = ("amount", "rate", "total")

_REQUIRED = ("files", "time", "actions", "states", "reward")


class _KeyFault(InputError):
    """What is wrong under one key, whose line a message can then name."""

    def __init__(self, message: str, key: str = "") -> None:
        super().__init__(message)
        self.key = key


@dataclass(frozen=True, kw_only=True)
class Plant:
    """Each role maps the names that the reward and the limits use to the log's tags."""

    files: tuple[str, ...] = ()
    time: tuple[str, ...] = ()
    """The tag of the time, or those of the date and of the time of day."""
    time_zone: str = "UTC"
    actions: Mapping[str, str]
    states: Mapping[str, str]
    outcomes: Mapping[str, str] = field(default_factory=dict)
    disturbances: Mapping[str, str] = field(default_factory=dict)
    reward: str
    limits: tuple[str, ...] = ()
    step: float | None = None
    """In seconds, as is `longest_hold`."""
    lags: int | None = None
    manual: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """A row is in manual if one of these tags has one of its values."""
    bad_values: tuple[str, ...] = ()
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    replace: Mapping[str, float] = field(default_factory=dict)
    encoding: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    written_in: str | None = None
    """The zone of the times in the files, if it is not the plant's."""
    on_change: bool | None = None
    longest_hold: float | None = None
    meters: Mapping[str, str] = field(default_factory=dict)
    continuous: bool | None = None

    def __post_init__(self) -> None:
        _check_names(self)
        _check_tags(self)
        _check_formulas(self)

    @property
    def tags(self) -> dict[str, str]:
        return {**self.actions, **self.states, **self.outcomes, **self.disturbances}

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.tags)

    def as_dict(self) -> dict[str, Any]:
        """The keys that are set, in the form that `plant_of` reads."""
        values = {key: _plain(value) for key, value in dataclasses.asdict(self).items() if value not in (None, (), {})}
        durations = {key: as_duration(values[key]) for key in ("step", "longest_hold") if key in values}
        return values | durations

    def to_yaml(self) -> str:
        return dump_yaml(self.as_dict())


def is_description(name: str | Path) -> bool:
    return is_yaml(name)


def read_plant(path: Path) -> Plant:
    """Reads a description, whose `files` are relative to its own folder."""
    values = read_mapping(path, needs="keys such as `files` and `actions`, which `jaxdaw fit FILE.csv` prints")
    try:
        plant = plant_of(values)
        for key in _REQUIRED:
            if not getattr(plant, key):
                raise _missing(key)
    except InputError as error:
        raise InputError(f"{_place(path, error)}: {error}") from None
    return dataclasses.replace(plant, files=tuple(str(path.parent / Path(name).expanduser()) for name in plant.files))


def plant_of(values: Mapping[str, Any]) -> Plant:
    """A key with no value counts as left out."""
    read: dict[str, Any] = {}
    for key, value in values.items():
        if key not in _READERS:
            raise unknown("key", key, _READERS)
        if value is not None:
            with _under(key, lead=f"under `{key}`, "):
                read[key] = _READERS[key](value)
    for key in ("actions", "states", "reward"):
        if key not in read:
            raise _missing(key)
    return Plant(**read)


@contextlib.contextmanager
def _under(key: str, lead: str = "") -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise _KeyFault(f"{lead}{error}", key) from None


def _place(path: Path, error: InputError) -> str:
    lines = path.read_text("utf-8-sig", errors="replace").splitlines()
    keys = [line.partition(":")[0].strip("\"' ") for line in lines]
    if isinstance(error, _KeyFault) and error.key in keys:
        return f"{path}, line {keys.index(error.key) + 1}"
    return str(path)


def _missing(key: str) -> InputError:
    return InputError(f"`{key}` is missing or empty. `jaxdaw fit FILE.csv` prints a description to start from.")


def _check_names(plant: Plant) -> None:
    names = [name for role in ROLES for name in getattr(plant, role)]
    for name in names:
        if not name.isidentifier() or keyword.iskeyword(name):
            raise InputError(f"{name!r} cannot be a name in a formula. Write `name: tag`, with a name such as temp_1.")
        if name == HOUR:
            raise InputError("`hour` is the local time of day, which every plant has. Give the tag another name.")
        if names.count(name) > 1:
            raise InputError(f"the name {name!r} is given twice. Give each tag its own.")
    for name in plant.ranges:
        if name not in names:
            raise unknown("name under `ranges`,", name, names)
    for name in plant.meters:
        if name not in plant.outcomes:
            raise unknown("outcome under `meters`,", name, plant.outcomes)


def _check_tags(plant: Plant) -> None:
    """A tag in two roles could show a policy its own action, or that action's outcome."""
    owners: dict[str, str] = {}
    for name, tag in plant.tags.items():
        owner = owners.setdefault(folded(tag), name)
        if owner != name:
            raise InputError(f"the tag {tag!r} is both {owner} and {name}. Keep one.")


def _check_formulas(plant: Plant) -> None:
    def check(formula: Any) -> None:
        for name in formula.names:
            if name not in known:
                raise InputError(f"{formula.text!r:.200} cannot be worked out. {unknown('name', name, known)}")

    known = (*plant.names, HOUR)
    with _under("reward"):
        check(parse_expression(plant.reward, "reward"))
    with _under("limits"):
        for limit in plant.limits:
            check(parse_limit(limit))


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    return list(value) if isinstance(value, tuple) else value


def _text(value: Any) -> str:
    if isinstance(value, bool):
        raise InputError(f"YAML has read a word such as ON, OFF or NO as {str(value).lower()}. Put it in quotes.")
    if not isinstance(value, str | int | float):
        raise InputError(f"{value!r:.80} must be text. Put it in quotes.")
    return str(value)


def _texts(value: Any) -> tuple[str, ...]:
    return tuple(map(_text, value if isinstance(value, list) else [value]))


def _number(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise InputError(f"{value!r:.80} must be a number.")
    return float(value)


def _count(value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < 0:
        raise InputError(f"{value!r:.80} must be a whole number of steps, such as 4.")
    return value


def _flag(value: Any) -> bool:
    if not isinstance(value, bool):
        raise InputError(f"{value!r:.80} must be true or false.")
    return value


def _range(value: Any) -> tuple[float, float]:
    if not isinstance(value, list) or len(value) != 2 or _number(value[0]) >= _number(value[1]):
        raise InputError(f"{value!r:.80} must be the least and the greatest good value, such as [0, 100].")
    return _number(value[0]), _number(value[1])


def _duration(value: Any) -> float:
    seconds = seconds_of(str(value))
    if not seconds:
        raise InputError(f"{value!r:.80} must be a length of time with its unit, such as 30s, 15min or 1h.")
    return seconds


def _zone(value: Any) -> str:
    zones = zoneinfo.available_timezones() | {"UTC"}
    if _text(value) not in zones:
        raise InputError(f"{value!r:.80} must be a zone such as Europe/Berlin, America/Chicago or UTC.")
    return value


def _encoding(value: Any) -> str:
    try:
        "".encode(_text(value))
    except LookupError:
        raise InputError(f"{value!r:.80} must be an encoding such as utf-8, utf-16 or windows-1252.") from None
    return codecs.lookup(_text(value)).name


def _one_of(*options: str) -> Callable[[Any], str]:
    def read(value: Any) -> str:
        if value not in options:
            raise InputError(f"{value!r:.80} must be {' or '.join(map(repr, options))}.")
        return value

    return read


def _mapping(read: Callable[[Any], Any], example: str) -> Callable[[Any], dict[str, Any]]:
    def read_all(value: Any) -> dict[str, Any]:
        if not isinstance(value, dict):
            raise InputError(f"{value!r:.80} must be a mapping such as {example}.")
        return {_text(key): read(each) for key, each in value.items()}

    return read_all


_READERS: dict[str, Callable[[Any], Any]] = {
    "files": _texts,
    "time": _texts,
    "time_zone": _zone,
    **dict.fromkeys(ROLES, _mapping(_text, '{temp: "TT-204.PV"}')),
    "reward": _text,
    "limits": _texts,
    "step": _duration,
    "lags": _count,
    "manual": _mapping(_texts, '{"K-201.MODE": MAN}'),
    "bad_values": _texts,
    "ranges": _mapping(_range, "{temp: [-10, 40]}"),
    "replace": _mapping(_number, '{"OFF": 0}'),
    "encoding": _encoding,
    "decimal": _one_of(".", ","),
    "date_order": _one_of(*DATE_ORDERS),
    "written_in": _zone,
    "on_change": _flag,
    "longest_hold": _duration,
    "meters": _mapping(_one_of(*METERS), "{kwh: total}"),
    "continuous": _flag,
}
