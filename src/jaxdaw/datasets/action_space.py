"""Infers the space of a table's actions, for a run that has no environment to say it."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from jaxdaw.core.spaces import Box, Choices, Space
from jaxdaw.errors import InputError

Column = Float[np.ndarray, " rows"]

# Whole numbers that span more are amounts, unless there are only a few of them.
_WIDEST_SPAN = 32
_FEW_VALUES = 12
# A short log has few values of anything.
_LEAST_REPEATS = 5
_MOST_CHOICES = 10_000
_LARGEST_EXACT_INTEGER = 2**24


def infer_action_space(columns: Sequence[Column], names: Sequence[str], kind: str, *, fills_gaps: bool = True) -> Space:
    """`kind` is the setting `data_actions`. Without `fills_gaps`, an action of a few values has no other choices."""
    if kind == "continuous":
        return _box(columns)
    values = [np.unique(column).astype(float) for column in columns]
    rows = len(columns[0])
    are_few = [len(each) <= min(_FEW_VALUES, rows / _LEAST_REPEATS) for each in values]
    are_counts = [_are_whole(each) and np.ptp(each) < _WIDEST_SPAN for each in values]
    are_choices = [few or counts for few, counts in zip(are_few, are_counts, strict=True)]
    if kind == "discrete" or all(are_choices):
        return _choices(values, are_few, are_counts, fills_gaps=fills_gaps)
    for name, each, few in zip(names, values, are_few, strict=True):
        if few and len(each) > 1:
            raise InputError(
                f"The action {name!r} takes only {len(each)} values, but others are continuous, and an action cannot "
                "be both. With --data-actions continuous, the policy may also give it the values between those."
            )
    return _box(columns)


def _are_whole(values: Float[np.ndarray, " values"]) -> bool:
    return bool((values == values.round()).all() and np.abs(values).max() <= _LARGEST_EXACT_INTEGER)


def _choices(
    values: Sequence[Float[np.ndarray, " _"]], are_few: Sequence[bool], are_counts: Sequence[bool], *, fills_gaps: bool
) -> Choices:
    """A run of whole numbers keeps those that the log happens to lack. Other choices are the values that it has."""
    most = max(map(len, values))
    if most >= _MOST_CHOICES:
        raise InputError(f"data_actions is discrete, but an action takes {most:,} values.")
    are_whole = all(map(_are_whole, values))
    shape = () if len(values) == 1 and are_whole else (len(values),)
    spans = [int(np.ptp(each)) + 1 for each in values]
    are_dense = [span <= (2 if fills_gaps else 1) * len(each) for each, span in zip(values, spans, strict=True)]
    kinds = zip(are_dense, are_counts, are_few, strict=True)
    if are_whole and all(dense or (counts and not few) for dense, counts, few in kinds):
        return Choices(shape, "int64", sizes=tuple(spans), starts=tuple(int(each[0]) for each in values))
    levels = tuple(tuple((each.astype(int) if are_whole else each).tolist()) for each in values)
    dtype = "int64" if are_whole else "float32"
    return Choices(shape, dtype, sizes=tuple(map(len, values)), starts=(0,) * len(values), levels=levels)


def _box(columns: Sequence[Column]) -> Box:
    low = _as_bound([float(column.min()) for column in columns])
    high = _as_bound([float(column.max()) for column in columns])
    return Box((len(columns),), "float32", low, high)


def _as_bound(values: Sequence[float]) -> tuple[float, ...]:
    """A bound for each element, or just one if they are all equal."""
    return tuple(values[:1] if len(set(values)) == 1 else values)
