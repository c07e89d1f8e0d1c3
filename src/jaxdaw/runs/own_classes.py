"""Names what a run has of its user's own: the classes that a package registers, and the objects passed from Python."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping
from typing import Any

from jaxdaw.core.packing import named_leaves
from jaxdaw.networks.foreign import Foreign
from jaxdaw.settings.agents import traits
from jaxdaw.settings.config import Config
from jaxdaw.settings.fields import default_of, settings_in
from jaxdaw.settings.redaction import redacted


def own_classes(config: Config, parts: Mapping[str, Any], policy: Any) -> dict[str, str | None]:
    """Returns each one's name by its place, such as `agent.memory`. The name is `None` if there is none to be found."""
    names: dict[str, str | None] = dict(_registered(config.agent, "agent"))
    passed = [part for part in traits(config.agent).parts if part in config.python_objects]
    built = _built_classes(policy, passed)
    for part in passed:
        names[f"agent.{part}"] = _name_of(parts[part]) or built.get(part)
    return names


def _registered(group: Any, place: str) -> Iterator[tuple[str, str]]:
    name = getattr(type(group), "name" if place == "agent" else "kind", None)
    if isinstance(name, str) and _package_of(group) != "jaxdaw":
        yield place, name
    for field in settings_in(group):
        inner = getattr(group, field.name)
        if dataclasses.is_dataclass(inner):
            yield from _registered(inner, f"{place}.{field.name}")


def _name_of(given: Any) -> str | None:
    if isinstance(given, functools.partial):
        return _with_numbers(_name_of(given.func), given.keywords)
    if dataclasses.is_dataclass(given) and not isinstance(given, type):
        return _with_numbers(type(given).__name__, _changed_settings(given))
    name = getattr(given, "__name__", type(given).__name__)
    # Optax calls every schedule `schedule`, and jaxdaw's wrappers say nothing of what they hold.
    return None if name == "<lambda>" or _package_of(given) in ("optax", "jaxdaw") else name


def _changed_settings(group: Any) -> dict[str, Any]:
    declared = [field for field in settings_in(group) if "help" in field.metadata]
    return {field.name: value for field in declared if (value := getattr(group, field.name)) != default_of(field)}


def _with_numbers(name: str | None, arguments: Mapping[str, Any]) -> str | None:
    """Adds the numbers that tell variants of one class apart."""
    numbers = {key: value for key, value in arguments.items() if isinstance(value, int | float)}
    return name and " ".join([name, *(f"{key}={value}" for key, value in redacted(numbers).items())])


def _built_classes(policy: Any, parts: list[str]) -> dict[str, str]:
    """Returns the class of the module that each part has built in the policy."""
    classes = {}
    for path, node in named_leaves(policy, lambda node: isinstance(node, Foreign)).items():
        owners = [field for field in path.split(".") if field in parts]
        if isinstance(node, Foreign) and owners:
            # The first module under a network is its encoder. A registered memory may follow.
            classes.setdefault(owners[-1], type(node.foreign_weights).__name__)
    return classes


def _package_of(given: Any) -> str:
    return str(getattr(given, "__module__", "")).partition(".")[0]
