"""Splits settings into what shapes the compiled program and what is merely an argument of it."""

import copy
from collections.abc import Mapping
from typing import Any, TypeVar

import jax
import numpy as np

from jaxdaw.settings.fields import walk

T = TypeVar("T")


def split_hyperparams(settings: T) -> tuple[T, dict[str, Any]]:
    """Returns `settings` with their floats and periods set to zero, and those values by dotted name."""
    hyperparams: dict[str, Any] = {}
    for name, field, value in walk(settings):
        if isinstance(value, float):
            hyperparams[name] = np.float32(value)
        elif isinstance(value, np.generic | jax.Array):
            # `with_hyperparams` has put it there.
            hyperparams[name] = value
        elif field.metadata["traced"] and value is not None:
            hyperparams[name] = np.int32(value)
    return with_hyperparams(settings, dict.fromkeys(hyperparams, 0)), hyperparams


def with_hyperparams(settings: T, hyperparams: Mapping[str, Any]) -> T:
    """Returns a copy of `settings` that holds `hyperparams`. It skips the checks, which tracers could not pass."""
    result = copy.copy(settings)
    for name, value in hyperparams.items():
        *groups, last = name.split(".")
        owner = result
        for group in groups:
            # Groups are shared with the original, so each is copied before it changes.
            object.__setattr__(owner, group, copy.copy(getattr(owner, group)))
            owner = getattr(owner, group)
        object.__setattr__(owner, last, value)
    return result
