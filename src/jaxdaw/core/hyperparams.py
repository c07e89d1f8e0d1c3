"""Splits settings into what shapes the compiled program and what is merely an argument of it."""

import copy
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np

from jaxdaw.settings.fields import walk

T = TypeVar("T")


def split_hyperparams(settings: T) -> tuple[T, dict[str, Any]]:
    """Settings with their floats and periods blanked, and those values by dotted name."""
    hyperparams = {
        name: np.float32(value) if isinstance(value, float) else np.int32(value)
        for name, field, value in walk(settings)
        if isinstance(value, float) or (field.metadata["traced"] and value is not None)
    }
    return with_hyperparams(settings, dict.fromkeys(hyperparams, 0)), hyperparams


def with_hyperparams(settings: T, hyperparams: Mapping[str, Any]) -> T:
    """A copy of `settings` that holds `hyperparams`. It skips the checks, which tracers could not pass."""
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
