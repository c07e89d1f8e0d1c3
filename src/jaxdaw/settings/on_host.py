"""A preset's other values for a Gymnasium environment, whose steps cost about a hundred times a compiled one's."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

from jaxdaw.settings.config import Config
from jaxdaw.settings.fields import dotted, own_spelling, updated
from jaxdaw.settings.spellings import canonical


def on_host_after(config: Config, changes: Mapping[str, Any]) -> dict[str, Any]:
    """The entries of `on_host` once `changes` apply. A value in `changes` holds on any environment, so it wins."""
    given = _by_dotted_name(config, changes)
    earlier = _by_dotted_name(config, config.on_host)
    kept = {name: earlier[name] for name in not_given(config, earlier, changes)}
    added = {name.removeprefix("on_host."): value for name, value in given.items() if name.startswith("on_host.")}
    return kept | _by_dotted_name(config, added)


def not_given(config: Config, names: Iterable[str], changes: Mapping[str, Any]) -> list[str]:
    """Those of the dotted `names` to which `changes` give no value."""
    given = _by_dotted_name(config, changes)
    return [name for name in names if not any(name == other or name.startswith(f"{other}.") for other in given)]


def settled(config: Config, *, on_host: bool) -> Config:
    """`config` with its `on_host` values applied or dropped, and its clips final, once the environment is known."""
    if on_host:
        config = updated(config, config.on_host)
    return dataclasses.replace(config, on_host={}, task_clips=())


def _by_dotted_name(config: Config, values: Mapping[str, Any]) -> dict[str, Any]:
    return {own_spelling(config, canonical(name)): value for name, value in dotted(values)}
