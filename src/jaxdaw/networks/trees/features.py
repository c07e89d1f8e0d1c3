"""The features that a tree may test: each number of a Box, and each value of a choice."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxdaw.core.spaces import Box, Observation, Space, Spaces, name_of
from jaxdaw.networks.encoder import flat_features

# SYMPOL's limit on the bounds that features are scaled by.
_WIDEST = 10


class Column(NamedTuple):
    """One number of a flattened raw observation."""

    name: str
    values: range | None
    """What a choice can be. A Box's numbers have none."""


def columns_of(spaces: Spaces) -> list[Column]:
    columns = []
    for space, path in zip(spaces.observation, spaces.paths, strict=True):
        for position, index in enumerate(np.ndindex(space.shape)):
            start, size = (0, 0) if isinstance(space, Box) else (space.starts[position], space.sizes[position])
            name = name_of(path) + "".join(f"[{each}]" for each in index)
            columns.append(Column(name, range(start, start + size) if size else None))
    if len(spaces.feature_names) == len(columns):
        return [column._replace(name=name) for column, name in zip(columns, spaces.feature_names, strict=True)]
    return columns


def feature_sources(columns: list[Column]) -> list[tuple[int, int | None]]:
    """For each feature, its column, and the value that it flags if that column is a choice."""
    return [(index, value) for index, column in enumerate(columns) for value in column.values or [None]]


def features_of(spaces: tuple[Space, ...], observation: Observation) -> Float[Array, "batch features"]:
    return jnp.concatenate([flat_features(*pair) for pair in zip(spaces, observation, strict=True)], axis=1)


def centres_and_widths(spaces: tuple[Space, ...], by_bounds: bool) -> Float[np.ndarray, "2 features"]:
    """Thresholds start near zero, so flags are moved to -1 and 1, and boxes optionally to -0.5 and 0.5."""
    pieces = []
    for space in spaces:
        if isinstance(space, Box):
            low, high = np.clip(space.low, -_WIDEST, _WIDEST), np.clip(space.high, -_WIDEST, _WIDEST)
            pair = ((low + high) / 2, np.where(high > low, high - low, 1)) if by_bounds else (0, 1)
            pieces.append([np.broadcast_to(values, math.prod(space.shape)) for values in pair])
        else:
            pieces.append(np.full((2, sum(space.sizes)), 0.5))
    return np.concatenate(pieces, axis=1, dtype=np.float32)
