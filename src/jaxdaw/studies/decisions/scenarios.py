"""A scenarios file: each name, with the options of the environment that it stands for."""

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


def read_scenarios(source: Scenarios) -> dict[str, dict[str, Any]]:
    if isinstance(source, str | os.PathLike):
        return _checked(_from_file(path := Path(source).expanduser()), str(path))
    return _checked(source, "scenarios")


def _from_file(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            data = file.read(yaml_files.MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read the scenarios file {path}: {error.strerror}.") from None
    if len(data) > yaml_files.MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {yaml_files.MAX_BYTES:,} bytes.")
    values = yaml_files.parse_yaml(data, str(path))
    if not isinstance(values, dict):
        return values
    # The nodes still have the text as it was typed. As values, the names +10, 1.50 and Off would be 10, 1.5 and False.
    node = yaml.compose(data, yaml_files._Loader)
    inner = next(iter(values.values()), None)
    if [str(name).lower() for name in values] == ["scenarios"] and isinstance(inner, dict | list):
        values, node = inner, node.value[0][1]
        if isinstance(values, list):
            return values
    if len(node.value) != len(values):
        raise InputError(f"{path} has names that YAML reads as one, such as 1 and 1.0. Put them in quotes.")
    for _, options in node.value:
        _refuse_slips(options, path)
    return {name.value: options for (name, _), options in zip(node.value, values.values(), strict=True)}


def _refuse_slips(node: yaml.Node, path: Path) -> None:
    """These are valid YAML, and would reach the environment as something that was not meant."""
    for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
        where = f"{path}, line {key.start_mark.line + 1}:"
        plain = isinstance(value, yaml.ScalarNode) and not value.style
        if plain and (re.fullmatch(r"[-+]?\d+,\d+", value.value) or (not value.value and key.value.isdigit())):
            raise InputError(f"{where} a comma in a number is ambiguous. Write 1234.5, or put text in quotes.")
        if plain and not value.value:
            raise InputError(
                f"{where} {key.value!r} has no value. Write `option: value`, with a space, or null for none."
            )
        if isinstance(value, yaml.ScalarNode) and value.style and re.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?", value.value):
            message = f"{where} {key.value} is in quotes, so it is the text {value.value!r}, and not a number."
            warnings.warn(printable(message), RunWarning, stacklevel=2)
        _refuse_slips(value, path)


def _checked(values: Any, where: str) -> dict[str, dict[str, Any]]:
    if not values or not isinstance(values, Mapping):
        problem = "has no scenarios" if not values else "is a list" if isinstance(values, list) else "is not a mapping"
        raise InputError(f"{where} {problem}. {_FORM}.")
    scenarios = {}
    for name, options in values.items():
        if not (name := str(name).strip()) or name in scenarios:
            raise InputError(f"{where} has {f'the name {name!r} twice' if name else 'a scenario with no name'}.")
        if isinstance(options, Mapping) and list(options) == ["env_options"]:
            options = options["env_options"]
        if not isinstance(options, Mapping | None):
            raise InputError(
                f"{where}: the scenario {name!r} is {options!r:.60}, but must map options to values. "
                f"{_FORM}, or indent the options beneath the name."
            )
        scenarios[name] = dict(options or {})
    return scenarios
