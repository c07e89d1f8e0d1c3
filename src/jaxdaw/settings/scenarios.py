"""Reads scenarios. Each is a name, with the options of the environment that it stands for."""

import dataclasses
import math
import numbers
import os
import re
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from jaxdaw.errors import InputError, RunWarning, printable, unknown
from jaxdaw.settings import yaml_files
from jaxdaw.settings.fields import convert

Scenarios = Mapping[str, Mapping[str, Any] | None] | str | os.PathLike

AS_GIVEN = "default"
"""The name of the one scenario that there is without a file."""

_FORM = "Write each as a name and its options, such as `Night peak: {tariff: night}`"
_OPTIONS = "env_options"
_RANGE = "between"
_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?")
_NUMBER_WITH_COMMA = re.compile(r"[-+]?\d+,\d+")


@dataclass(frozen=True)
class Between:
    """An option that is drawn evenly from a range, for each episode."""

    low: float
    high: float

    def value_at(self, share: Any) -> Any:
        return self.low + share * (self.high - self.low)


@dataclass(frozen=True)
class Scenario:
    options: Mapping[str, Any]
    """Any of them, at any depth, may be a `Between`."""
    weight: float = 1.0
    """How often training draws it, beside the others."""
    held_out: bool = False
    """Whether it is only scored, and neither trained on nor used to choose a policy."""

    @property
    def ranges(self) -> dict[str, Between]:
        """By dotted name."""
        found: dict[str, Between] = {}
        _with_ranges(self.options, found.setdefault)
        return found

    def at(self, values: Iterable[float]) -> dict[str, Any]:
        """The options, with these values for the `ranges`."""
        by_name = dict(zip(self.ranges, map(float, values), strict=True))
        return _with_ranges(self.options, lambda name, _: by_name[name])

    def values_at(self, shares: Iterable[float]) -> list[float]:
        """The values that lie these shares of the way through the `ranges`. Further shares are ignored."""
        return [each.value_at(float(share)) for each, share in zip(self.ranges.values(), shares, strict=False)]

    def over(self, options: Mapping[str, Any]) -> "Scenario":
        """The scenario with `options` for all that it does not set."""
        return dataclasses.replace(self, options={**options, **self.options})

    @property
    def stored(self) -> dict[str, Any]:
        """The scenario as a file gives it."""
        options = _with_ranges(self.options, lambda _, each: {_RANGE: [each.low, each.high]})
        return {_OPTIONS: options, "weight": self.weight, "held_out": self.held_out}


def _with_ranges(value: Any, change: Callable[[str, Between], Any], name: str = "") -> Any:
    """`value` with what `change` gives in the place of each range."""
    if isinstance(value, Between):
        return change(name.removeprefix("."), value)
    if isinstance(value, Mapping):
        return {key: _with_ranges(item, change, f"{name}.{key}") for key, item in value.items()}
    if isinstance(value, list):
        return [_with_ranges(item, change, f"{name}[{place}]") for place, item in enumerate(value)]
    return value


def read_scenarios(source: Scenarios) -> dict[str, Scenario]:
    """Returns the scenarios of a mapping or a YAML file, by name."""
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        return _checked(_parse_file(path), where=str(path))
    return _checked(source, where="scenarios")


def _read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(yaml_files.MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read the scenarios file {path}: {error.strerror}.") from None
    if len(data) > yaml_files.MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {yaml_files.MAX_BYTES:,} bytes.")
    return data


def _parse_file(path: Path) -> Any:
    data = _read_bytes(path)
    values = yaml_files.parse_yaml(data, str(path))
    if not isinstance(values, dict):
        return values
    # The nodes still have the text as it was typed. As values, the names +10, 1.50 and Off would be 10, 1.5 and False.
    node = yaml.compose(data, yaml_files._Loader)
    if _is_under_heading(values):
        (values,) = values.values()
        _, node = node.value[0]
        if isinstance(values, list):
            return values
    if len(node.value) != len(values):
        raise InputError(f"{path} has names that YAML reads as one, such as 1 and 1.0. Put them in quotes.")
    scenarios = {}
    for (name_node, options_node), options in zip(node.value, values.values(), strict=True):
        _check_for_typos(options_node, path)
        scenarios[name_node.value] = options
    return scenarios


def _is_under_heading(values: dict[Any, Any]) -> bool:
    """Says whether all of a file's content is nested under the one key `scenarios`."""
    if len(values) != 1:
        return False
    ((name, content),) = values.items()
    return str(name).lower() == "scenarios" and isinstance(content, dict | list)


def _check_for_typos(node: yaml.Node, path: Path) -> None:
    """Looks for options that are valid YAML, but would reach the environment as something that was not meant."""
    if not isinstance(node, yaml.MappingNode):
        return
    for key, value in node.value:
        if isinstance(value, yaml.ScalarNode):
            _check_scalar(key, value, where=f"{path}, line {key.start_mark.line + 1}:")
        else:
            _check_for_typos(value, path)


def _check_scalar(key: yaml.Node, value: yaml.ScalarNode, where: str) -> None:
    text = value.value
    is_quoted = bool(value.style)
    if is_quoted:
        if _NUMBER.fullmatch(text):
            message = f"{where} {key.value} is in quotes, so it is the text {text!r}, and not a number."
            warnings.warn(printable(message), RunWarning, stacklevel=2)
        return
    # Inside braces, YAML reads `price: 1,5` as a price of 1 and a key 5 with no value.
    was_split_at_comma = not text and key.value.isdigit()
    if _NUMBER_WITH_COMMA.fullmatch(text) or was_split_at_comma:
        raise InputError(f"{where} a comma in a number is ambiguous. Write 1234.5, or put text in quotes.")
    if not text:
        raise InputError(f"{where} {key.value!r} has no value. Write `option: value`, with a space, or null for none.")


def _checked(values: Any, where: str) -> dict[str, Scenario]:
    if not values:
        raise InputError(f"{where} has no scenarios. {_FORM}.")
    if isinstance(values, list):
        raise InputError(f"{where} is a list. {_FORM}.")
    if not isinstance(values, Mapping):
        raise InputError(f"{where} is not a mapping. {_FORM}.")
    scenarios = {}
    for key, options in values.items():
        name = str(key).strip()
        if not name:
            raise InputError(f"{where} has a scenario with no name.")
        if name in scenarios:
            raise InputError(f"{where} has the name {name!r} twice.")
        try:
            scenarios[name] = _scenario(options)
        except InputError as error:
            raise InputError(f"{where}: the scenario {name!r} {error}") from None
    return scenarios


def _scenario(given: Any) -> Scenario:
    """An environment may have an option called `weight`, so the scenario's own stands only beside `env_options`."""
    entries = _mapping(given)
    held_out = convert(bool, entries.pop("held_out", False), "has a held_out that")
    if _OPTIONS not in entries:
        return Scenario(_read_options(entries), held_out=held_out)
    options = _read_options(_mapping(entries.pop(_OPTIONS)))
    weight = convert(float, entries.pop("weight", 1), "has a weight that")
    if not 0 < weight < math.inf:
        raise InputError(f"has a weight of {weight:g}, but it must be above 0. To score it only, set held_out: true.")
    for key in entries:
        raise InputError(f"has more beside {_OPTIONS}. {unknown('entry', key, ('weight', 'held_out'))}")
    return Scenario(options, weight, held_out)


def _mapping(given: Any) -> dict[str, Any]:
    if not isinstance(given, Mapping | None):
        raise InputError(
            f"is {given!r:.60}, but must map options to values. {_FORM}, or indent the options beneath the name."
        )
    return dict(given or {})


def _read_options(options: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    return {key: _read_value(value, f"{prefix}{key}") for key, value in options.items()}


def _read_value(value: Any, name: str) -> Any:
    if isinstance(value, list):
        return [_read_value(item, name) for item in value]
    if not isinstance(value, Mapping):
        return value
    return _read_range(value[_RANGE], name) if list(value) == [_RANGE] else _read_options(value, f"{name}.")


def _read_range(ends: Any, name: str) -> Between:
    is_pair = isinstance(ends, list | tuple) and len(ends) == 2
    if not is_pair or not all(isinstance(end, numbers.Real) and math.isfinite(end) for end in ends):
        raise InputError(f"has {name} between {ends!r:.60}, but a range is two numbers, as in {{between: [0.7, 1.3]}}.")
    low, high = map(float, ends)
    if low >= high:
        raise InputError(f"has {name} between {low:g} and {high:g}, which is empty. Give the lower end, then a higher.")
    return Between(low, high)
