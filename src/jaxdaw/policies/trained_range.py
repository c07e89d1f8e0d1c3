"""The range of observations that a policy was trained on, and the test of whether one lies outside it."""

import functools
import math
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Float

from jaxdaw.core.naming import all_feature_names
from jaxdaw.core.spaces import MASK_KEY, Box, Observation, Spaces
from jaxdaw.errors import printable
from jaxdaw.networks.trees.features import columns_of
from jaxdaw.networks.trees.text import number

# A number's range is widened at each end by this share of its width,
_MARGIN = 0.1
# and by this share of its size, so that rounding cannot take a constant out of it.
_ROUNDING = 1e-5
# With more values than this, a choice is a count or a place, and a sample would miss some that do occur.
_MOST_KINDS = 32
_FLOAT32 = np.finfo(np.float32)

Seen = list[Float[np.ndarray, " _"]]
"""The `distinct_values` of each of the `tested_places`."""


class Bounds(NamedTuple):
    """What one feature may be. Its place is in the flattened observation."""

    place: int
    low: float
    high: float
    unseen: tuple[int, ...] = ()
    """The values of a choice that lie between `low` and `high`, and yet never occurred."""


@dataclass(frozen=True)
class TrainedRange:
    bounds: tuple[Bounds, ...]

    @staticmethod
    def around(seen: Seen, spaces: Spaces) -> "TrainedRange":
        columns = columns_of(spaces)
        bounds = []
        for place, values in zip(tested_places(spaces), seen, strict=True):
            kinds = columns[place].values
            is_kind = kinds is not None and len(kinds) <= _MOST_KINDS
            bounds.append(_of_kinds(place, values) if is_kind else _of_numbers(place, values))
        return TrainedRange(tuple(bounds))

    @staticmethod
    def from_rows(rows: list[list[Any]]) -> "TrainedRange":
        """Reads `bounds` as JSON holds them."""
        return TrainedRange(tuple(Bounds(place, low, high, tuple(unseen)) for place, low, high, unseen in rows))

    def is_outside(self, observation: Observation, xp: Any) -> Bool[Array, " batch"]:
        """NaN is outside. `xp` is NumPy or `jax.numpy`."""
        return self.excludes(tested_values(observation, self._places, xp))

    def excludes(self, x: Float[Array | np.ndarray, "batch tested"]) -> Any:
        low, high = self._limits
        is_inside = ((x >= low) & (x <= high)).all(axis=1)
        for column, value in self._unseen:
            is_inside = is_inside & (x[:, column] != value)
        return ~is_inside

    def describe(self, spaces: Spaces) -> list[str]:
        """A line for each feature."""
        names = all_feature_names(spaces)
        lines = []
        for place, low, high, unseen in self.bounds:
            line = f"{number(low)} <= {printable(names[place])} <= {number(high)}"
            lines.append(f"{line}, but not {', '.join(map(str, unseen))}" if unseen else line)
        return lines

    @functools.cached_property
    def _places(self) -> set[int]:
        return {each.place for each in self.bounds}

    @functools.cached_property
    def _limits(self) -> Float[np.ndarray, "2 tested"]:
        return np.array([(each.low, each.high) for each in self.bounds], np.float32).T

    @functools.cached_property
    def _unseen(self) -> list[tuple[int, int]]:
        return [(column, value) for column, each in enumerate(self.bounds) for value in each.unseen]


def tested_places(spaces: Spaces) -> list[int]:
    """All but those of an action mask and of images, in which the range of each pixel says nothing of the picture."""
    is_tested = [
        path != (MASK_KEY,) and not (isinstance(space, Box) and space.is_image) and spaces.frame_stack == 1
        for space, path in zip(spaces.observation, spaces.paths, strict=True)
    ]
    return np.flatnonzero(np.repeat(is_tested, [math.prod(space.shape) for space in spaces.observation])).tolist()


def tested_values(observation: Sequence[Any], places: Container[int], xp: Any) -> Float[Array, "batch tested"]:
    """The arrays that start at one of the `places`, side by side."""
    tested = []
    start = 0
    for array in observation:
        if start in places:
            tested.append(array.reshape(len(array), -1).astype(np.float32))
        start += math.prod(array.shape[1:])
    return xp.concatenate(tested, axis=1)


def distinct_values(columns: Iterable[Float[np.ndarray, " _"]]) -> Seen:
    """All that a range needs of each column. Of many values, that is the lowest and the highest."""
    distinct = (np.unique(column.astype(np.float32)) for column in columns)
    return [values if len(values) <= _MOST_KINDS else values[[0, -1]] for values in distinct]


def _of_kinds(place: int, values: Float[np.ndarray, " rows"]) -> Bounds:
    seen = values.astype(int).tolist()
    return Bounds(place, seen[0], seen[-1], tuple(value for value in range(seen[0], seen[-1]) if value not in seen))


def _of_numbers(place: int, values: Float[np.ndarray, " rows"]) -> Bounds:
    low = float(values.min())
    high = float(values.max())
    margin = _MARGIN * (high - low) + _ROUNDING * max(abs(low), abs(high))
    if margin:
        # People read these numbers, so they keep no digits beyond the margin's second.
        digits = 1 - math.floor(math.log10(margin))
        low = round(low - margin, digits)
        high = round(high + margin, digits)
    return Bounds(place, *np.clip([low, high], _FLOAT32.min, _FLOAT32.max).tolist())
