"""Reads and checks what a user calls a policy with: one observation or a batch, with its rewards and its masks.

A batch is told by its form, and never by its length. Either each of its arrays has one more axis than its space, or
it is a list of observations. For a Tuple space, a tuple holds the parts and a list holds the observations.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxdaw.core.spaces import Spaces, name_of, part_at
from jaxdaw.errors import InputError
from jaxdaw.policies.by_name import in_own_form, is_named
from jaxdaw.policies.validity import OVERFLOW, array_at, refuse_invalid_part


class Observations(NamedTuple):
    parts: list[np.ndarray]
    """An array for each part of the space, in the type that was given, with a row for each observation."""
    is_batch: bool

    @property
    def rows(self) -> int:
        return len(self.parts[0])


def read_observations(spaces: Spaces, given: Any) -> Observations:
    if _is_list_of_observations(spaces, given):
        return _from_rows(spaces, given)
    observation = in_own_form(spaces, given)
    arrays = [array_at(observation, path) for path in spaces.paths]
    is_batch = arrays[0].ndim == len(spaces.observation[0].shape) + 1
    if is_batch and _tuple_size(spaces):
        _require_parts_in_a_tuple(spaces, observation)
    batch_shape = arrays[0].shape[:1] if is_batch else ()
    parts = []
    for array, space, path in zip(arrays, spaces.observation, spaces.paths, strict=True):
        refuse_invalid_part(array, space, path, batch_shape)
        parts.append(array if is_batch else array[None])
    return Observations(parts, is_batch)


def read_batch(spaces: Spaces, given: Any) -> Observations:
    """For a caller that takes only batches, so that any sequence is one of observations."""
    if not (is_named(given) or isinstance(given, np.ndarray)) and isinstance(given, Iterable):
        return _from_rows(spaces, list(given))
    observations = read_observations(spaces, given)
    if not observations.is_batch:
        raise InputError("This is one observation, but a batch is needed. Put it in a list.")
    return observations


def read_rewards(reward: Any, rows: int) -> Float[np.ndarray, " rows"]:
    """One number stands for all the rows."""
    return np.zeros(rows) if reward is None else _read_numbers(reward, rows, "The reward")


def read_info(info: Any, keys: Sequence[str], rows: int) -> dict[str, Float[np.ndarray, " rows"]]:
    """The entries that a policy adds up. Any others are left alone, so an environment's own info may be passed."""
    entries = {}
    for key in keys:
        if not hasattr(info, "keys") or key not in info:
            raise InputError(
                f"This policy keeps the total of {key!r}, for a limit. "
                f"Call it as policy(observation, info={{{key!r}: value}}), with 0 for a step that had none."
            )
        entries[key] = _read_numbers(info[key], rows, f"info[{key!r}]").astype(np.float32)
    return entries


def _read_numbers(given: Any, rows: int, name: str) -> Float[np.ndarray, " rows"]:
    try:
        numbers = np.full(rows, given, float)
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"{name} is {given!r:.80}, but must be a number for each observation.") from None
    if not np.abs(numbers).max(initial=0) < OVERFLOW:
        wrong = numbers[~(np.abs(numbers) < OVERFLOW)]
        raise InputError(f"{name} is {wrong[0]}, but must be a finite number in float32.")
    return numbers


def read_flags(rows: Any) -> Bool[np.ndarray, " rows"]:
    """The rows in which `reset` is to start an episode."""
    flags = np.asarray(rows)
    if flags.dtype != bool or flags.ndim > 1:
        raise InputError(f"reset was given {rows!r:.80}, but takes True or False for each row of the batch.")
    return flags.ravel()


def read_masks(spaces: Spaces, given: Any, observations: Observations) -> Bool[np.ndarray, "rows choices"]:
    """A batch has a mask for each observation."""
    if not observations.is_batch:
        given = given[None] if isinstance(given, np.ndarray) else [given]
    elif isinstance(given, tuple) and any(getattr(piece, "ndim", 0) > 1 for piece in given):
        raise InputError("action_mask is a tuple of arrays with rows. Join them, with a row for each observation.")
    elif hasattr(given, "to_numpy"):
        given = np.asarray(given)
    elif not (isinstance(given, Sequence) or np.ndim(given)):
        given = [given]
    count = len(given)
    if count != observations.rows:
        raise InputError(f"action_mask has {count} masks for {observations.rows} observations. Give one each.")
    shape = (count, spaces.mask_size)
    if isinstance(given, np.ndarray) and given.shape == shape and given.dtype.kind in "biuf" and (given >= 0).all():
        return given.astype(bool)
    return np.array([spaces.flatten_mask(mask, np) for mask in given], bool).reshape(shape)


def _tuple_size(spaces: Spaces) -> int:
    """How many parts the observation has if it is a Tuple, and otherwise 0."""
    last = spaces.paths[-1]
    return last[0] + 1 if last and isinstance(last[0], int) else 0


def _is_list_of_observations(spaces: Spaces, given: Any) -> bool:
    if spaces.paths == ((),):
        # Plain rows are read as one array.
        return isinstance(given, list | tuple) and (not given or any(map(is_named, given)))
    if not isinstance(given, list | tuple | np.ndarray) or is_named(given) or getattr(given, "ndim", 1) == 0:
        return False
    if not _tuple_size(spaces):
        return all(map(is_named, given))
    if isinstance(given, tuple) or _is_one(spaces, given):
        return False
    return all(is_named(row) or _has_length(row, _tuple_size(spaces)) for row in given)


def _is_one(spaces: Spaces, given: Any) -> bool:
    try:
        shapes = [np.shape(part_at(given, path)) for path in spaces.paths]
    except (LookupError, TypeError, ValueError):
        return False
    return shapes == [space.shape for space in spaces.observation]


def _has_length(row: Any, length: int) -> bool:
    is_sequence = isinstance(row, list | tuple) or getattr(row, "ndim", 0) > 0
    return is_sequence and len(row) == length


def _require_parts_in_a_tuple(spaces: Spaces, observation: Any) -> None:
    size = _tuple_size(spaces)
    if not (isinstance(observation, tuple) and len(observation) == size):
        raise InputError(
            f"The observation is a Tuple of {size} parts. Give a batch as a list of observations, or as a tuple of "
            f"{size} arrays with a row for each."
        )


def _from_rows(spaces: Spaces, rows: Sequence[Any]) -> Observations:
    rows = [in_own_form(spaces, row) for row in rows]
    parts = []
    for space, path in zip(spaces.observation, spaces.paths, strict=True):
        arrays = [array_at(row, path) for row in rows]
        for row, array in enumerate(arrays):
            if array.shape != space.shape:
                raise InputError(
                    f"In row {row}, {name_of(path)} has shape {array.shape}, but its space has {space.shape}"
                )
        parts.append(np.array(arrays).reshape(len(rows), *space.shape))
        refuse_invalid_part(parts[-1], space, path, (len(rows),))
    return Observations(parts, is_batch=True)
