"""A preset's other values for a Gymnasium environment, whose steps cost about a hundred times a compiled one's."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from jaxdaw.settings.config import Config
from jaxdaw.settings.fields import dotted, own_spelling, updated
from jaxdaw.settings.spellings import canonical


def outlasting(config: Config, changes: Mapping[str, Any]) -> dict[str, Any]:
    """The entries of `on_host` after a later layer, whose own values hold on any environment."""

    def named(values: Mapping[str, Any]) -> dict[str, Any]:
        return {own_spelling(config, canonical(name)): value for name, value in dotted(values)}

    given, own = named(changes), "on_host."
    kept = {k: v for k, v in named(config.on_host).items() if not any(f"{k}.".startswith(f"{x}.") for x in given)}
    return kept | named({name.removeprefix(own): value for name, value in given.items() if name.startswith(own)})


def settled(config: Config, *, on_host: bool) -> Config:
    return dataclasses.replace(updated(config, config.on_host) if on_host else config, on_host={})
