"""Which observations a policy acts on once it has left its run. Loaded policies and every export share this rule.

Each number must be finite in float32. Choices, and Boxes of bytes or flags, must also be whole and within their limits.
A Box's bounds play no part, since environments do leave them.
"""

import math
from typing import Any

import numpy as np
from jaxtyping import Int

from jaxdaw.core.spaces import Choices, Path, Space, Spaces, name_of, part_at
from jaxdaw.errors import InputError

OVERFLOW = 2.0**128 - 2.0**103
"""The least number that float32 rounds to infinity."""
_BYTE_LIMITS = {"bool": (0, 1), "uint8": (0, 255), "int8": (-128, 127)}


def whole_limits(space: Space) -> Int[np.ndarray, "2 #size"] | None:
    """The lowest and highest whole number of each element, or one pair for all. A space held as floats has none."""
    if isinstance(space, Choices):
        return np.array([space.starts, np.add(space.starts, space.sizes) - 1])
    limits = _BYTE_LIMITS.get(space.stored_dtype.name)
    return None if limits is None else np.array(limits)[:, None]


def require_mask(spaces: Spaces, action_mask: Any) -> None:
    if action_mask is None and spaces.masked and not spaces.mask_in_observation:
        raise InputError("This policy needs its environment's action mask. Pass it as action_mask=mask.")


def refuse_invalid(spaces: Spaces, observation: Any) -> None:
    for space, path in zip(spaces.observation, spaces.paths, strict=True):
        refuse_invalid_part(array_at(observation, path), space, path, batch_shape=())


def array_at(observation: Any, path: Path) -> np.ndarray:
    """One part of an observation as numbers, in their own type if they have one."""
    try:
        part = part_at(observation, path)
        array = np.asarray(part)
        return array if array.dtype.kind in "biuf" else np.asarray(part, np.float64)
    except (LookupError, TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name_of(path)} does not fit its space: {error!r}") from None


def refuse_invalid_part(array: np.ndarray, space: Space, path: Path, batch_shape: tuple[int, ...]) -> None:
    """Checks the raw numbers, since converting them to their stored type would cut or wrap those that do not fit."""
    if array.shape != batch_shape + space.shape:
        wanted = f"{space.shape}, and this batch needs {batch_shape + space.shape}" if batch_shape else space.shape
        raise InputError(f"{name_of(path)} has shape {array.shape}, but its space has {wanted}")
    if _is_surely_valid(array, space):
        return
    flat = array.astype(np.float64).reshape(-1, math.prod(space.shape))
    limits = whole_limits(space)
    valid = np.abs(flat) < OVERFLOW if limits is None else flat == np.floor(flat).clip(*limits)
    if valid.all():
        return
    row, place = np.argwhere(~valid)[0]
    name = name_of(path) + "".join(f"[{index}]" for index in np.unravel_index(place, space.shape))
    if batch_shape:
        name = f"In row {row}, {name}"
    if limits is None:
        wanted = "finite in float32: not NaN or infinity"
    else:
        low, high = limits[:, place % limits.shape[1]]
        wanted = f"a whole number from {low} to {high}"
    value = "NaN" if np.isnan(flat[row, place]) else flat[row, place]
    raise InputError(f"{name} is {value}, but must be {wanted}.")


def _is_surely_valid(array: np.ndarray, space: Space) -> bool:
    """The full check costs as much as a small network does, and the usual observation needs none of it."""
    if isinstance(space, Choices):
        return array.dtype.kind in "iu" and not array.shape and 0 <= int(array) - space.starts[0] < space.sizes[0]
    if space.stored_dtype.itemsize == 1:
        return array.dtype == space.stored_dtype
    return array.dtype.kind != "f" or float(np.vdot(array, array)) < OVERFLOW
