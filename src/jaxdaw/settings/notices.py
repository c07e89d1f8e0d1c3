"""Tells users of the values that they chose in vain."""

import functools
import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from jaxdaw.errors import RunWarning
from jaxdaw.settings.choices import values_of
from jaxdaw.settings.config import Config
from jaxdaw.settings.fields import default_of, own_spelling, walk
from jaxdaw.settings.sources import build_config, presets
from jaxdaw.settings.sweeps import Values, own_settings

# What the converters write whether or not it matters, by agent.
_CONVERTED = {
    "ppo": "*.vote_rate",
    "distil": "*.vote_rate",
    "tandem": "*.day_steps",
    "recurrent-dqn": "*.curve *.normalise_observations *.epsilon_share",
}


class Checked(NamedTuple):
    """A point of a sweep, and why each of its inert settings is so."""

    values: Values
    config: Config
    inert: Mapping[str, str]


def warn_of_choices(config: Config, inert: Mapping[str, str]) -> None:
    _warn({name: reason for name, reason in inert.items() if _is_chosen(config, name)}, "{} {} no effect: {}.")


def warn_of_inert_points(points: Sequence[Checked]) -> None:
    """Names what a sweep varies in vain. What it holds fixed need only matter at one point."""
    tried, varied, unused, used = defaultdict(set), {}, {}, set()
    for values, config, inert in points:
        held, own = values_of(config), own_settings(values)
        for name in inert.keys() & {own_spelling(config, key) + end for key in own for end in ("", ".kind")}:
            tried[name].add(held[name])
            varied[name] = inert[name]
        unused |= {name: reason for name, reason in inert.items() if _is_chosen(config, name)}
        used |= config.chosen.keys() - inert.keys()
    varied = {name: reason for name, reason in sorted(varied.items()) if len(tried[name]) > 1}
    _warn(varied, "The sweep varies {} at points where that {} no effect: {}.", verb="has")
    _warn({name: why for name, why in unused.items() if name not in {*used, *varied}}, "{} {} no effect: {}.")


def _warn(inert: Mapping[str, str], form: str, verb: str | None = None) -> None:
    for reason in dict.fromkeys(inert.values()):
        names = [name for name in inert if inert[name] == reason]
        message = form.format(", ".join(names), verb or ("has" if len(names) == 1 else "have"), reason)
        warnings.warn(message, RunWarning, stacklevel=5)


def _is_chosen(config: Config, name: str) -> bool:
    """A stored config does not say where a value came from. It is the user's if jaxdaw never gives it."""
    if (typed := config.chosen.get(name)) is not False:
        return bool(typed)
    if any(fnmatchcase(name, pattern) for pattern in _CONVERTED.get(config.agent.name, "").split()):
        return False
    value = values_of(config)[name]
    defaults = [default_of(field) for path, field, _ in walk(config) if path == name]
    return value not in defaults and value not in _preset_values()[config.agent.name, name]


@functools.cache
def _preset_values() -> dict[tuple[str, str], list[Any]]:
    found, configs = defaultdict(list), [build_config(name) for name in presets()]
    tiny = [build_config(name, {"debug": True}) for name in presets() if "/" not in name]
    for config in configs + tiny:
        for name, value in values_of(config).items():
            found[config.agent.name, name].append(value)
    return found
