"""A preset's other values for some kinds of task.

`on_host` is for a Gymnasium environment, whose steps cost about a hundred times a compiled one's. `on_track` is for a
continuous action that holds tracked errors near zero. `on_simulator` is for one that `jaxdaw fit` made.
"""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

from jaxdaw.settings.config import Config
from jaxdaw.settings.fields import dotted, own_spelling, updated
from jaxdaw.settings.spellings import canonical

CONDITIONS = ("on_host", "on_track", "on_simulator")


def entries_after(config: Config, condition: str, changes: Mapping[str, Any]) -> dict[str, Any]:
    """The entries of one of `CONDITIONS` once `changes` apply. A value in `changes` holds on any task, so it wins."""
    given = _by_dotted_name(config, changes)
    earlier = _by_dotted_name(config, getattr(config, condition))
    kept = {name: earlier[name] for name in not_given(config, earlier, changes)}
    prefix = f"{condition}."
    added = {name.removeprefix(prefix): value for name, value in given.items() if name.startswith(prefix)}
    return kept | _by_dotted_name(config, added)


def not_given(config: Config, names: Iterable[str], changes: Mapping[str, Any]) -> list[str]:
    """Those of the dotted `names` to which `changes` give no value."""
    given = _by_dotted_name(config, changes)
    return [name for name in names if not any(name == other or name.startswith(f"{other}.") for other in given)]


def settled(config: Config, *, on_host: bool, is_continuous: bool, on_simulator: bool = False) -> Config:
    """`config` with its conditional values applied or dropped, and its clips final, once the task is known."""
    if on_host:
        config = updated(config, config.on_host)
    if config.track and is_continuous and config.data is None:
        config = updated(config, config.on_track)
    if on_simulator:
        config = updated(config, config.on_simulator)
    return dataclasses.replace(config, on_host={}, on_track={}, on_simulator={}, task_clips=())


def _by_dotted_name(config: Config, values: Mapping[str, Any]) -> dict[str, Any]:
    return {own_spelling(config, canonical(name)): value for name, value in dotted(values)}
