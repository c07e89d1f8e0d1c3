"""Which of a config's values its user chose, as against those that came with a preset or a class."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from jaxdaw.settings.config import Config
from jaxdaw.settings.fields import default_of, dotted, switchable, walk

LEFT_TO_A_SIMULATOR = ("lags", "track", "teacher")
"""A simulator suggests these, so it counts as a choice to give one its default."""


def values_of(config: Config) -> dict[str, Any]:
    """Every setting by its dotted name, the kinds of groups included."""
    return {name: value for name, _, value in (*switchable(config), *walk(config))}


def with_choices(before: Config, after: Config, changes: Mapping[str, Any]) -> Config:
    """`after`, which is `before` with `changes`, with a note in `chosen` of the values that they changed."""
    old_values = values_of(before)
    fields = {name: field for name, field, _ in walk(after)}
    # A group whose kind is new, or that is passed whole, brings defaults that nobody chose.
    brought = set(fields.values()) - {field for _, field, _ in walk(before)}
    for _, change in dotted(changes):
        if dataclasses.is_dataclass(change):
            brought |= {field for _, field, value in walk(change) if value == default_of(field)}
    chosen = dict(before.chosen)
    for name, value in values_of(after).items():
        field = fields.get(name)
        is_new = name not in old_values
        if field is not None and (is_new or field in brought) and value == default_of(field):
            chosen.pop(name, None)
        elif is_new or value != old_values[name] or (name in LEFT_TO_A_SIMULATOR and name in changes):
            chosen[name] = True
    return dataclasses.replace(after, chosen=chosen)


def as_given(config: Config) -> Config:
    """`config` with no value counted as the user's choice, as befits a preset or a config that is only read back."""
    return dataclasses.replace(config, chosen={})


def as_listed(config: Config) -> Config:
    """`config` with its choices in doubt, as befits a file that jaxdaw wrote in full and a user may have edited."""
    return dataclasses.replace(config, chosen=dict.fromkeys(config.chosen, False))
