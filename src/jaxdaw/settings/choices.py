"""Which of a config's values its user chose, as against those that came with a preset or a class."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from jaxdaw.settings.config import Config
from jaxdaw.settings.fields import default_of, dotted, switchable, walk


def values_of(config: Config) -> dict[str, Any]:
    """Every setting by its dotted name, the kinds of groups included."""
    return {name: value for name, _, value in (*switchable(config), *walk(config))}


def with_choices(before: Config, after: Config, changes: Mapping[str, Any]) -> Config:
    """`after`, which is `before` with `changes`, noting what they changed."""
    old, fields = values_of(before), {name: field for name, field, _ in walk(after)}
    # A group that is passed whole, or whose kind is new, brings defaults that nobody chose.
    whole = [value for _, value in dotted(changes) if dataclasses.is_dataclass(value)]
    brought = {field for group in whole for _, field, value in walk(group) if value == default_of(field)}
    brought |= set(fields.values()) - {field for _, field, _ in walk(before)}
    chosen = dict(before.chosen)
    for name, value in values_of(after).items():
        field = fields.get(name)
        if field and (name not in old or field in brought) and value == default_of(field):
            chosen.pop(name, None)
        elif name not in old or value != old[name]:
            chosen[name] = True
    return dataclasses.replace(after, chosen=chosen)


def as_given(config: Config) -> Config:
    """For a preset, or a config that is merely read back."""
    return dataclasses.replace(config, chosen={})


def as_listed(config: Config) -> Config:
    """For a file that jaxdaw wrote. It lists every setting, and may have been edited since."""
    return dataclasses.replace(config, chosen=dict.fromkeys(config.chosen, False))
