"""Which observations a policy acts on once it has left its run. Loaded policies and every export share this rule.

Each number must be finite in float32. Choices, and Boxes of bytes or flags, must also be whole and within their limits.
A Box's bounds play no part, since environments do leave them.
"""

from typing import Any

import numpy as np
from jaxtyping import Int

from jaxdaw.core.spaces import Choices, Space, Spaces, name_of, part_at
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
    """Checks the raw numbers, since converting them to their stored type would cut or wrap those that do not fit."""
    for space, path in zip(spaces.observation, spaces.paths, strict=True):
        try:
            numbers = np.asarray(part_at(observation, path), np.float64)
        except (LookupError, TypeError, ValueError, OverflowError) as error:
            raise InputError(f"{name_of(path)} does not fit its space: {error!r}") from None
        if numbers.shape != space.shape:
            raise InputError(f"{name_of(path)} has shape {numbers.shape}, but its space has {space.shape}")
        flat = numbers.ravel()
        limits = whole_limits(space)
        valid = np.abs(flat) < OVERFLOW if limits is None else flat == np.floor(flat).clip(*limits)
        if valid.all():
            continue
        place = int(valid.argmin())
        name = name_of(path) + "".join(f"[{index}]" for index in np.unravel_index(place, space.shape))
        if limits is None:
            wanted = "finite in float32: not NaN or infinity"
        else:
            low, high = limits[:, place % limits.shape[1]]
            wanted = f"a whole number from {low} to {high}"
        value = "NaN" if np.isnan(flat[place]) else flat[place]
        raise InputError(f"{name} is {value}, but must be {wanted}.")
