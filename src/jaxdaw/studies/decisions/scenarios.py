"""Reads scenarios. Each is a name, with the options of the environment that it stands for."""

import os
import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from jaxdaw.errors import InputError, RunWarning, printable
from jaxdaw.settings import yaml_files

Scenarios = Mapping[str, Mapping[str, Any] | None] | str | os.PathLike

_FORM = "Write each as a name and its options, such as `Night peak: {tariff: night}`"
_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?")
_NUMBER_WITH_COMMA = re.compile(r"[-+]?\d+,\d+")


def read_scenarios(source: Scenarios) -> dict[str, dict[str, Any]]:
    """Returns each scenario's options, from a mapping or a YAML file."""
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


def _checked(values: Any, where: str) -> dict[str, dict[str, Any]]:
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
        if isinstance(options, Mapping) and list(options) == ["env_options"]:
            options = options["env_options"]
        if not isinstance(options, Mapping | None):
            raise InputError(
                f"{where}: the scenario {name!r} is {options!r:.60}, but must map options to values. "
                f"{_FORM}, or indent the options beneath the name."
            )
        scenarios[name] = dict(options or {})
    return scenarios
