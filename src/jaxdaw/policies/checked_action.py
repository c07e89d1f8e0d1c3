"""Checks what a user's rule returned against the action space."""

import itertools
import math
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from jaxdaw.core.spaces import Box, Choices, Space
from jaxdaw.errors import InputError

# A bound such as 0.1 is a different number in float32 and in float64, by up to this share.
_FLOAT32_ROUNDING = 2.0**-23
_WHOLE = (int, np.integer, np.bool_)


class _Invalid(Exception):
    """What is wrong with an action, as a clause that follows its value."""


def checked_action(space: Space, given: Any, mask: Bool[np.ndarray, " choices"] | None) -> Any:
    """An `int` for a Discrete space, and otherwise an array of the space's shape and type."""
    # The full checks cost more than a step of most environments, and the usual answer needs none of them.
    if isinstance(given, _WHOLE) and isinstance(space, Choices) and not (space.shape or space.levels):
        place = int(given) - space.starts[0]
        if 0 <= place < space.sizes[0] and (mask is None or mask[place]):
            return int(given)
    try:
        array = np.asarray(given)
    except ValueError:
        array = np.asarray(None)
    if isinstance(space, Box) and _is_plainly_inside(space, array):
        return array.astype(space.dtype).reshape(space.shape)
    try:
        numbers = _within_bounds(space, _as_numbers(space, array))
        if isinstance(space, Choices) and mask is not None:
            _require_allowed(space, numbers, mask)
    except _Invalid as problem:
        shown = given if array.dtype == object else array.tolist()
        raise InputError(f"it returned {shown!r:.80}, {problem}") from None
    if isinstance(space, Choices) and not space.shape:
        return int(numbers[0])
    return numbers.astype(space.dtype).reshape(space.shape)


def _has_shape_of(space: Space, array: np.ndarray) -> bool:
    """A single number may have any shape."""
    return array.shape == space.shape or array.size == math.prod(space.shape) == 1


def _is_plainly_inside(space: Box, array: np.ndarray) -> bool:
    if not (_has_shape_of(space, array) and array.dtype.kind in "iuf" and space.dtype.startswith("float")):
        return False
    # A Box has one bound for all its elements, or one for each.
    triples = zip(itertools.cycle(space.low), array.ravel().tolist(), itertools.cycle(space.high))
    return all(low <= number <= high and math.isfinite(number) for low, number, high in triples)


def _as_numbers(space: Space, array: np.ndarray) -> Float[np.ndarray, " size"]:
    if array.dtype.kind not in "biuf":
        raise _Invalid("but an action is a number or an array of numbers")
    if not _has_shape_of(space, array):
        raise _Invalid(f"which has shape {array.shape}, but the action space has {space.shape}")
    numbers = array.astype(np.float64).ravel()
    if not np.isfinite(numbers).all():
        raise _Invalid("but an action cannot be NaN or infinite")
    if np.dtype(space.dtype).kind != "f" and (numbers != np.floor(numbers)).any():
        raise _Invalid("but this environment's actions are whole numbers")
    return numbers


def _within_bounds(space: Space, numbers: Float[np.ndarray, " size"]) -> Float[np.ndarray, " size"]:
    """The numbers, with any that only rounding put outside the bounds moved onto them."""
    if isinstance(space, Choices) and space.levels:
        for number, levels in zip(numbers, space.levels, strict=True):
            if np.float32(number) not in np.array(levels, np.float32):
                raise _Invalid(f"but the log's choices are {', '.join(f'{level:g}' for level in levels)}")
        return numbers
    if isinstance(space, Choices):
        low = np.array(space.starts)
        high = low + np.array(space.sizes) - 1
    else:
        low = np.broadcast_to(space.low, numbers.shape)
        high = np.broadcast_to(space.high, numbers.shape)
    nearest = numbers.clip(low, high)
    slack = np.abs(nearest) * _FLOAT32_ROUNDING if np.dtype(space.dtype).kind == "f" else 0
    outside = np.abs(numbers - nearest) > slack
    if outside.any():
        place = int(outside.argmax())
        name = f"action[{place}]" if len(numbers) > 1 else "action"
        raise _Invalid(f"but {name} must be from {low[place]:g} to {high[place]:g}")
    return nearest


def _require_allowed(space: Choices, numbers: Float[np.ndarray, " size"], mask: Bool[np.ndarray, " choices"]) -> None:
    first_choices = np.cumsum((0, *space.sizes[:-1]))
    places = first_choices + (numbers - np.array(space.starts)).astype(int)
    if not mask[places].all():
        raise _Invalid(f"which the action mask {mask.astype(int).tolist()!s:.80} forbids")
