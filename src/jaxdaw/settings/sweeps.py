"""A sweep file: a config file with a `grid` or a `search` added."""

import dataclasses
import itertools
import json
import math
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from jaxdaw.errors import InputError, unknown
from jaxdaw.settings.config import Config
from jaxdaw.settings.fields import convert, once_each, own_spelling, setting, settings_class, take, updated
from jaxdaw.settings.figures import Figures
from jaxdaw.settings.migrations import RENAMED_SETTINGS
from jaxdaw.settings.numerals import Written, read_float
from jaxdaw.settings.sources import build_config, load_base
from jaxdaw.settings.spellings import canonical
from jaxdaw.settings.yaml_files import read_mapping

MAX_POINTS = 10_000
_OPTIONS = "env_options"

Values = dict[str, Any]
"""A point's own settings, by the keys of the grid or the search."""


@settings_class
class Budget:
    """How a search spends its runs."""

    trials: int = setting(20, "Combinations of settings to try.", at_least=1, at_most=MAX_POINTS)
    prune: bool = setting(True, "After each quarter of its steps, stop a trial that is below the median.")
    final_seeds: int | None = setting(
        None, "Fresh seeds on which the best trial is trained again. Unset takes `seeds`.", at_least=1
    )


@dataclasses.dataclass(frozen=True)
class Range:
    """The interval from which a search draws a number. With `log`, it draws evenly in the logarithm."""

    low: float
    high: float
    log: bool


@dataclasses.dataclass(frozen=True)
class Sweep:
    """A sweep file's contents. A key of a grid or a search is a dotted name, or several that commas link."""

    path: Path
    fixed: dict[str, Any]
    """The settings that every point has, by dotted name, with `base` among them."""
    grids: list[dict[str, list]]
    search: dict[str, list | Range]
    budget: Budget
    figures: Figures | None = None
    """What to draw at the end. It decides no point, so it may change while the sweep goes on."""
    loaded_bases: dict[str, Config] = dataclasses.field(default_factory=dict)
    earlier_names: frozenset[str] = frozenset()
    """The settings that this sweep calls by an earlier release's name, because it began under that release."""

    def points(self) -> Iterator[Values]:
        for grid in self.grids:
            for values in itertools.product(*grid.values()):
                yield dict(zip(grid, values, strict=True))

    def config(self, values: Values) -> Config:
        """A point's config. Its own settings and the fixed ones are one layer, so neither need be valid alone."""
        changes = {}
        options = {}
        for name, value in (self.fixed | own_settings(values)).items():
            if name.startswith(f"{_OPTIONS}."):
                options[name.removeprefix(f"{_OPTIONS}.")] = value
            else:
                changes[name] = value
        changes[_OPTIONS] = options
        base_name = changes.pop("base", None)
        base = Config() if base_name is None else self.base(str(base_name))
        agent = _agent_name(base, changes)
        return build_config(base, once_each((self._current(name, agent), value) for name, value in changes.items()))

    def setting_of(self, key: str, config: Config) -> str:
        """The name in `config` of the first setting that `key` varies."""
        first = key.partition(",")[0]
        return own_spelling(config, self._current(first, config.agent.name))

    def base(self, name: str) -> Config:
        if name not in self.loaded_bases:
            self.loaded_bases[name] = load_base(name, self.path.parent)
        return self.loaded_bases[name]

    def bases(self) -> list[str]:
        names = [self.fixed.get("base")]
        for axes in (*self.grids, self.search):
            choices = axes.get("base")
            if isinstance(choices, list):
                names += choices
        return sorted({str(name) for name in names if name is not None})

    def continuing(self, stored: Mapping[str, Any]) -> "Sweep":
        """This sweep, with each renamed setting called what `stored`, the record of its beginning, calls it.

        Its folders, its table and Optuna's study all hold those names. The file may give either name.
        """
        names = _names_in_record(stored)
        earlier = {}
        for renamed in RENAMED_SETTINGS.values():
            earlier |= {f"agent.{new}": f"agent.{old}" for old, new in renamed.items() if f"agent.{old}" in names}

        def as_stored(axes: Mapping[str, Any]) -> dict[str, Any]:
            keys = [",".join(earlier.get(name, name) for name in key.split(",")) for key in axes]
            return once_each(zip(keys, axes.values(), strict=True))

        return dataclasses.replace(
            self,
            fixed=as_stored(self.fixed),
            grids=[as_stored(grid) for grid in self.grids],
            search=as_stored(self.search),
            earlier_names=frozenset(earlier.values()),
        )

    def _current(self, name: str, agent: str) -> str:
        """The name that `agent` has in this release for the setting that this sweep calls `name`."""
        if name not in self.earlier_names:
            return name
        field = name.removeprefix("agent.")
        return "agent." + RENAMED_SETTINGS.get(agent, {}).get(field, field)


def read_sweep(path: Path) -> Sweep:
    if not path.is_file():
        raise InputError(f"There is no sweep file {path}.")
    values = read_mapping(path)
    try:
        figures = _figures(take(values, "figures").get("figures", False))
        return dataclasses.replace(_sweep_of(path, values), figures=figures)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _figures(written: Any) -> Figures | None:
    if isinstance(written, bool):
        return Figures() if written else None
    if not isinstance(written, Mapping):
        raise InputError(f"figures is {written!r}, but must be true, or a group such as `figures: {{plot: [loss]}}`.")
    return updated(Figures(), written, "figures.")


def _sweep_of(path: Path, values: dict[str, Any]) -> Sweep:
    varied = take(values, "grid", "search")
    budget = take(values, *vars(Budget()))
    if len(varied) != 1:
        raise InputError("It needs either `grid` or `search`. For a single run, use `jaxdaw train`.")
    if budget and "grid" in varied:
        raise InputError(f"`{next(iter(budget))}` is for a search, but this is a grid.")
    fixed = once_each(_flat(values))
    if "search" in varied:
        search = _axes(varied["search"], "search", _choices_or_range)
        return Sweep(path, fixed, grids=[], search=search, budget=updated(Budget(), budget))
    written = varied["grid"]
    if not isinstance(written, list) or not written:
        written = [written]
    grids = [_axes(grid, "grid", _choices) for grid in written]
    count = sum(math.prod(map(len, grid.values())) for grid in grids)
    if count > MAX_POINTS:
        raise InputError(f"The grid has {count:,} points, over the limit of {MAX_POINTS:,}. Use a search.")
    return Sweep(path, fixed, grids=grids, search={}, budget=Budget())


def own_settings(values: Values) -> dict[str, Any]:
    """A point's own settings by dotted name, with linked keys and groups taken apart."""
    entries = []
    for key, value in values.items():
        for name in key.split(","):
            entries += _flat({name: value})
    return once_each(entries)


def shown(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str, ensure_ascii=False)


def _agent_name(base: Config, changes: Mapping[str, Any]) -> str:
    for key in ("agent.name", "agent"):
        if key in changes:
            return canonical(changes[key])
    return getattr(base.agent, "name", "")


def _names_in_record(stored: Mapping[str, Any]) -> set[str]:
    """The settings that a sweep's stored record fixes or varies."""
    axes = list(stored["search"].items())
    for grid in stored["grid"]:
        axes += grid
    names = set(stored["settings"])
    for key, choices in axes:
        # A choice may be a whole group of settings. A range holds no names.
        values = choices if isinstance(choices, list) else [None]
        for value in values:
            names.update(own_settings({key: value}))
    return names


def _flat(values: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The entries of `values` by dotted name, in the canonical spelling. An environment's options keep their own."""
    for key, value in values.items():
        name = _canonical_name(prefix + str(key))
        if isinstance(value, Mapping) and not name.startswith(_OPTIONS + "."):
            yield from _flat(value, f"{name}.")
        else:
            yield name, value


def _canonical_name(name: str) -> str:
    head, _, rest = name.strip().partition(".")
    return f"{_OPTIONS}.{rest}" if canonical(head) == _OPTIONS and rest else canonical(name)


def _axes(axes: Any, kind: str, read: Callable[[str, Any], Any]) -> dict[str, Any]:
    """The keys of a grid or a search, as `kind` says, each with what `read` makes of its values."""
    if not isinstance(axes, Mapping) or not axes:
        raise InputError(f"{kind} must map settings to their values, such as `agent.gamma: [0.9, 0.99]`.")
    found = {}
    seen = set()
    for key, value in _unnested(axes, ""):
        linked = [_canonical_name(name) for name in key.split(",")]
        repeated = [name for name in linked if name in seen]
        if repeated:
            raise InputError(f"{repeated[0]} is in the {kind} twice.")
        seen.update(linked)
        found[",".join(linked)] = read(key, value)
    return found


def _unnested(axes: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    """The axes by dotted name. A mapping of lists or mappings is a group of axes, and any other is a range."""
    for key, value in axes.items():
        if isinstance(value, Mapping) and value and all(isinstance(item, list | Mapping) for item in value.values()):
            yield from _unnested(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _choices(key: str, values: Any) -> list:
    if not isinstance(values, list) or not values:
        raise InputError(f"{key} is {values!r}, but must be a list of one value or more.")
    if len(set(map(shown, values))) < len(values):
        raise InputError(f"{key} lists a value twice.")
    return values


def _choices_or_range(key: str, values: Any) -> list | Range:
    if not isinstance(values, Mapping):
        return _choices(key, values)
    entries = once_each(((canonical(name), value) for name, value in values.items()), f"{key}.")
    strangers = [name for name in entries if name not in ("low", "high", "log")]
    if strangers:
        raise unknown(f"part of {key}'s range", strangers[0], ["low", "high", "log"])
    kind = int if all(type(entries.get(end)) is int for end in ("low", "high")) else float
    low = _end(kind, entries.get("low"), f"{key}.low")
    high = _end(kind, entries.get("high"), f"{key}.high")
    log = convert(bool, entries.get("log", False), f"{key}.log")
    if low >= high or (log and low <= 0):
        rule = "must rise, from above 0" if log else "must rise"
        raise InputError(f"{key} runs from {low} to {high}, but {rule}.")
    return Range(low, high, log)


def _end(kind: type, value: Any, name: str) -> float:
    """One end of a range. A number such as 1.000 keeps its spelling, so that a setting which counts can refuse it."""
    number = convert(kind, value, name)
    if isinstance(value, Written):
        return value
    if isinstance(value, str):
        return read_float(value.strip())
    return number
