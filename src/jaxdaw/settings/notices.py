"""Warns users of the values that they chose and that have no effect."""

import functools
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from jaxdaw.errors import RunWarning
from jaxdaw.settings.choices import values_of
from jaxdaw.settings.config import Config
from jaxdaw.settings.fields import default_of, own_spelling, walk
from jaxdaw.settings.sources import build_config, presets
from jaxdaw.settings.sweeps import Values, own_settings

# Patterns of the settings that the converters write whether or not they matter, by agent.
_CONVERTED = {
    "ppo": ("*.vote_rate",),
    "distil": ("*.vote_rate",),
    "tandem": ("*.day_steps",),
    "recurrent-dqn": ("*.curve", "*.normalise_observations", "*.epsilon_share"),
}


class Checked(NamedTuple):
    """A point of a sweep, with the reason why each of its inert settings has no effect."""

    values: Values
    config: Config
    inert: Mapping[str, str]


def warn_of_choices(config: Config, inert: Mapping[str, str]) -> None:
    _warn(_messages(_chosen_among(config, inert)))


def warn_of_inert_points(points: Sequence[Checked]) -> None:
    """Warns of what a sweep varies to no effect. What it holds fixed need only matter at one point."""
    varied = _varied_while_inert(points)
    _warn(
        [
            f"The sweep varies {', '.join(names)} at points where that has no effect: {reason}."
            for reason, names in _by_reason(varied)
        ]
    )
    unused = {}
    used = set()
    for point in points:
        unused |= _chosen_among(point.config, point.inert)
        used |= point.config.chosen.keys() - point.inert.keys()
    never_used = {name: reason for name, reason in unused.items() if name not in used and name not in varied}
    _warn(_messages(never_used))


def _varied_while_inert(points: Sequence[Checked]) -> dict[str, str]:
    """The settings that take several values among the points where they are inert, each with the reason."""
    tried = defaultdict(set)
    reasons = {}
    for point in points:
        held = values_of(point.config)
        swept = {own_spelling(point.config, key) for key in own_settings(point.values)}
        swept |= {f"{name}.kind" for name in swept}
        for name in swept & point.inert.keys():
            tried[name].add(held[name])
            reasons[name] = point.inert[name]
    return {name: reason for name, reason in sorted(reasons.items()) if len(tried[name]) > 1}


def _by_reason(inert: Mapping[str, str]) -> Iterator[tuple[str, list[str]]]:
    for reason in dict.fromkeys(inert.values()):
        yield reason, [name for name in inert if inert[name] == reason]


def _messages(inert: Mapping[str, str]) -> list[str]:
    messages = []
    for reason, names in _by_reason(inert):
        verb = "has" if len(names) == 1 else "have"
        messages.append(f"{', '.join(names)} {verb} no effect: {reason}.")
    return messages


def _warn(messages: Sequence[str]) -> None:
    for message in messages:
        warnings.warn(message, RunWarning, stacklevel=5)


def _chosen_among(config: Config, inert: Mapping[str, str]) -> dict[str, str]:
    return {name: reason for name, reason in inert.items() if _is_chosen(config, name)}


def _is_chosen(config: Config, name: str) -> bool:
    if name not in config.chosen:
        return False
    if config.chosen[name]:
        return True
    # A stored config does not say where a value came from. It is the user's if jaxdaw never gives it.
    if any(fnmatchcase(name, pattern) for pattern in _CONVERTED.get(config.agent.name, ())):
        return False
    value = values_of(config)[name]
    defaults = [default_of(field) for path, field, _ in walk(config) if path == name]
    return value not in defaults and value not in _preset_values()[config.agent.name, name]


@functools.cache
def _preset_values() -> dict[tuple[str, str], list[Any]]:
    """The values that presets and `--debug` give, by the names of the agent and the setting."""
    configs = [build_config(name) for name in presets()]
    configs += [build_config(name, {"debug": True}) for name in presets() if "/" not in name]
    found = defaultdict(list)
    for config in configs:
        for name, value in values_of(config).items():
            found[config.agent.name, name].append(value)
    return found
