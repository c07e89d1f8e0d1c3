"""Checks the observations and masks that copies of a Gymnasium environment return, and gathers them in arrays.

This runs for every step, so a value that is already in its usual form is copied with no further work.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool

from jaxdaw.core.spaces import MASK_KEY, Choices, Path, Space, name_of
from jaxdaw.core.steps import Percept
from jaxdaw.envs.host.masks import MASK_NAMES, TURN_OFF, find_mask
from jaxdaw.envs.host.source import HostEnv
from jaxdaw.errors import InputError

# Python adds up this many floats sooner than NumPy can look at them.
_FEW = 32


class _Form(NamedTuple):
    """The values for one array of an observation that need no conversion."""

    path: Path
    shape: tuple[int, ...]
    dtypes: frozenset[np.dtype]
    scalars: frozenset[type]

    @staticmethod
    def of(space: Space, path: Path) -> "_Form":
        dtypes = {space.stored_dtype}
        scalars: set[type] = set()
        if space.stored_dtype.kind == "f":
            dtypes.add(np.dtype(np.float64))
            scalars = {float, np.float32, np.float64}
        elif isinstance(space, Choices):
            dtypes |= {np.dtype(np.int8), np.dtype(np.int64), np.dtype(bool)}
            scalars = {int, np.int32, np.int64}
        return _Form(path, space.shape, frozenset(dtypes), frozenset(() if space.shape else scalars))


class PerceptWriter:
    """Writes each copy's observation and mask into its row of a percept."""

    def __init__(self, source: HostEnv) -> None:
        spaces = source.spaces
        self.source = source
        self.spaces = spaces
        self._masked = spaces.masked
        self._refuses_masks = spaces.strict and source.refuses_masks
        self._forms = [_Form.of(space, path) for space, path in zip(spaces.observation, spaces.paths, strict=True)]
        first = spaces.observation[0]
        is_plain = spaces.paths == ((),) and first.stored_dtype.kind == "f" and not spaces.masked
        self.plain_shape = first.shape if is_plain else None
        """If set, an array of this shape that comes with no `info` may simply be assigned to its row."""
        self._floats: list[int] = []
        self._ranges: list[tuple[int, np.ndarray, np.ndarray]] = []
        """The place of each array of choices, with its lowest and its highest values."""
        for place, space in enumerate(spaces.observation):
            if isinstance(space, Choices):
                lowest = np.reshape(space.starts, space.shape)
                self._ranges.append((place, lowest, lowest + np.reshape(space.sizes, space.shape) - 1))
            elif space.stored_dtype == np.float32:
                self._floats.append(place)

    def blank(self, count: int) -> Any:
        spaces = self.spaces
        observation: Any = tuple(np.zeros((count, *space.shape), space.stored_dtype) for space in spaces.observation)
        mask: Any = np.ones((count, spaces.mask_size), bool) if spaces.masked else None
        reward: Any = np.zeros(count, np.float32)
        first: Any = np.zeros(count, bool)
        return Percept(observation, mask, reward, first)

    def write(self, percept: Any, row: int, env: Any, observation: Any, info: Any) -> None:
        if not self._copied_as_it_is(observation, percept.observation, row):
            for rows, array in zip(percept.observation, self.spaces.flatten(observation, np), strict=True):
                rows[row] = array
        if self._masked:
            percept.action_mask[row] = self._mask(env, observation, info, is_first=percept.first[row])
        elif info and self._refuses_masks and any(name in info and info[name] is not None for name in MASK_NAMES):
            raise InputError(
                "its info now has an action mask, but had none at the first reset, so this run has no masks. "
                f"Start a new run with a mask in reset's info too, {TURN_OFF}"
            )

    def check(self, percept: Any, written: Bool[np.ndarray, " copies"]) -> None:
        """Refuses numbers that are not finite, and choices outside their space in the rows that were `written`."""
        if not math.isfinite(sum(percept.reward.tolist())):
            raise InputError("the reward is NaN or infinite")
        for place in self._floats:
            if not _is_finite(percept.observation[place]):
                raise InputError(f"{name_of(self.spaces.paths[place])} holds NaN or infinity")
        for place, lowest, highest in self._ranges:
            rows = percept.observation[place]
            outside = (rows < lowest) | (rows > highest)
            if np.count_nonzero(outside) and outside[written].any():
                name = name_of(self.spaces.paths[place])
                raise InputError(f"{name} is outside its space: it may need a `start`, or more values")

    def _copied_as_it_is(self, observation: Any, arrays: tuple[np.ndarray, ...], row: int) -> bool:
        """Copies `observation` into the row, unless some part of it must be converted or refused."""
        try:
            for place, (path, shape, dtypes, scalars) in enumerate(self._forms):
                value = observation
                for key in path:
                    value = value[key]
                if type(value) is np.ndarray:
                    if value.shape != shape or value.dtype not in dtypes:
                        return False
                elif type(value) not in scalars:
                    return False
                arrays[place][row] = value
        except (LookupError, TypeError, OverflowError):
            return False
        return True

    def _mask(self, env: Any, observation: Any, info: Any, is_first: Any) -> Any:
        spaces = self.spaces
        if spaces.mask_in_observation:
            mask = observation[MASK_KEY]
        else:
            is_stale = is_first and not self.source.mask_at_reset
            mask = find_mask(env, None if is_stale else self.source.mask_member, observation, info)
        if mask is None:
            return True
        if type(mask) is np.ndarray and mask.dtype == bool and mask.shape == (spaces.mask_size,):
            return mask
        return spaces.flatten_mask(mask, np)


def _is_finite(floats: np.ndarray) -> bool:
    if floats.size <= _FEW:
        return math.isfinite(sum(floats.ravel().tolist()))
    return np.count_nonzero(np.isfinite(floats)) == floats.size
