"""A sweep file: a config file with a `grid` or a `search` added."""

import itertools
import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jaxdaw.errors import InputError, unknown
from jaxdaw.settings.config import Config
from jaxdaw.settings.fields import convert, once_each, setting, settings_class, take, updated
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

    trials: int = setting(20, "Settings to try.", at_least=1, at_most=MAX_POINTS)
    prune: bool = setting(True, "After each quarter of its steps, stop a trial that is below the median.")
    final_seeds: int | None = setting(None, "Fresh seeds for the winner. Unset takes `seeds`.", at_least=1)


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    log: bool


@dataclass(frozen=True)
class Sweep:
    path: Path
    fixed: dict[str, Any]
    """By dotted name, with `base` among them."""
    grids: list[dict[str, list]]
    search: dict[str, list | Range]
    budget: Budget
    loaded_bases: dict[str, Config] = field(default_factory=dict)

    def points(self) -> Iterator[Values]:
        for grid in self.grids:
            yield from (dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values()))

    def config(self, values: Values) -> Config:
        """A point's settings and the fixed ones are one layer, so that neither need be valid without the other."""
        changes = self.fixed | own_settings(values)
        options = {key.partition(".")[2]: changes.pop(key) for key in list(changes) if key.startswith(_OPTIONS + ".")}
        base = changes.pop("base", None)
        return build_config(Config() if base is None else self.base(str(base)), changes | {_OPTIONS: options})

    def base(self, name: str) -> Config:
        if name not in self.loaded_bases:
            self.loaded_bases[name] = load_base(name, self.path.parent)
        return self.loaded_bases[name]

    def bases(self) -> list[str]:
        choices = [names for axes in (*self.grids, self.search) if isinstance(names := axes.get("base"), list)]
        return sorted({str(name) for name in itertools.chain([self.fixed.get("base")], *choices) if name is not None})


def read_sweep(path: Path) -> Sweep:
    if not path.is_file():
        raise InputError(f"There is no sweep file {path}.")
    values = read_mapping(path)
    try:
        own, budget = take(values, "grid", "search"), take(values, *vars(Budget()))
        if len(own) != 1:
            raise InputError("It needs either `grid` or `search`. For a single run, use `jaxdaw train`.")
        if budget and "grid" in own:
            raise InputError(f"`{next(iter(budget))}` is for a search, but this is a grid.")
        fixed = once_each(_flat(values))
        if "search" in own:
            return Sweep(path, fixed, [], _axes(own["search"], "search", _dimension), updated(Budget(), budget))
        several = isinstance(own["grid"], list) and own["grid"]
        grids = [_axes(grid, "grid", _choices) for grid in (several or [own["grid"]])]
        if (count := sum(math.prod(map(len, grid.values())) for grid in grids)) > MAX_POINTS:
            raise InputError(f"The grid has {count:,} points, over the limit of {MAX_POINTS:,}. Use a search.")
        return Sweep(path, fixed, grids, {}, Budget())
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def own_settings(values: Values) -> dict[str, Any]:
    """By dotted name, with linked keys and groups taken apart."""
    return once_each(each for key, value in values.items() for name in key.split(",") for each in _flat({name: value}))


def shown(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str, ensure_ascii=False)


def _flat(values: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Dotted names in their canonical spelling. An environment's options keep their own."""
    for key, value in values.items():
        name = _canonical_name(prefix + str(key))
        if isinstance(value, Mapping) and not name.startswith(_OPTIONS + "."):
            yield from _flat(value, f"{name}.")
        else:
            yield name, value


def _canonical_name(name: str) -> str:
    head, _, rest = name.strip().partition(".")
    return f"{_OPTIONS}.{rest}" if canonical(head) == _OPTIONS and rest else canonical(name)


def _axes(axes: Any, kind: str, read: Any) -> dict[str, Any]:
    if not isinstance(axes, Mapping) or not axes:
        raise InputError(f"{kind} must map settings to their values, such as `agent.gamma: [0.9, 0.99]`.")
    found, names = {}, set()
    for key, value in _unnested(axes, ""):
        linked = [_canonical_name(name) for name in key.split(",")]
        for name in names.intersection(linked):
            raise InputError(f"{name} is in the {kind} twice.")
        names.update(linked)
        found[",".join(linked)] = read(key, value)
    return found


def _unnested(axes: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in axes.items():
        if isinstance(value, Mapping) and value and all(isinstance(x, list | Mapping) for x in value.values()):
            yield from _unnested(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _choices(key: str, values: Any) -> list:
    if not isinstance(values, list) or not values:
        raise InputError(f"{key} is {values!r}, but must be a list of one value or more.")
    if len(set(map(shown, values))) < len(values):
        raise InputError(f"{key} lists a value twice.")
    return values


def _dimension(key: str, values: Any) -> list | Range:
    if not isinstance(values, Mapping):
        return _choices(key, values)
    entries = once_each(((canonical(name), value) for name, value in values.items()), f"{key}.")
    for name in entries.keys() - {"low", "high", "log"}:
        raise unknown(f"part of {key}'s range", name, ["low", "high", "log"])
    kind = int if all(type(entries.get(end)) is int for end in ("low", "high")) else float
    low, high = (_end(kind, entries.get(end), f"{key}.{end}") for end in ("low", "high"))
    log = convert(bool, entries.get("log", False), f"{key}.log")
    if low >= high or (log and low <= 0):
        raise InputError(f"{key} runs from {low} to {high}, but must rise{', from above 0' * log}.")
    return Range(low, high, log)


def _end(kind: type, value: Any, name: str) -> float:
    """1.000 keeps its spelling, so that a setting which counts can refuse it."""
    number = convert(kind, value, name)
    return value if isinstance(value, Written) else read_float(value.strip()) if isinstance(value, str) else number
