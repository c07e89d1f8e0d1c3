"""A preset's other values for a Gymnasium environment, whose steps cost about a hundred times a compiled one's."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from jaxdaw.settings.config import Config
from jaxdaw.settings.fields import dotted, own_spelling, updated
from jaxdaw.settings.spellings import canonical


def on_host_after(config: Config, changes: Mapping[str, Any]) -> dict[str, Any]:
    """The entries of `on_host` once `changes` apply. A value in `changes` holds on any environment, so it wins."""
    given = _by_dotted_name(config, changes)
    kept = {}
    for name, value in _by_dotted_name(config, config.on_host).items():
        is_overridden = any(name == other or name.startswith(f"{other}.") for other in given)
        if not is_overridden:
            kept[name] = value
    added = {name.removeprefix("on_host."): value for name, value in given.items() if name.startswith("on_host.")}
    return kept | _by_dotted_name(config, added)


def settled(config: Config, *, on_host: bool) -> Config:
    """`config` with its `on_host` values applied or dropped, once the kind of environment is known."""
    if on_host:
        config = updated(config, config.on_host)
    return dataclasses.replace(config, on_host={})


def _by_dotted_name(config: Config, values: Mapping[str, Any]) -> dict[str, Any]:
    return {own_spelling(config, canonical(name)): value for name, value in dotted(values)}
