"""The features that a tree may test: each number of a Box, and each value of a choice."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxdaw.core.normalisation import CLIP, Normaliser
from jaxdaw.core.spaces import Box, Choices, Observation, Space, Spaces, name_of
from jaxdaw.networks.encoder import flat_features, flat_width


class Flag(NamedTuple):
    """A Box's number that is always at one of its bounds. In a group, at most one is on."""

    group: int
    off: float
    on: float


class Column(NamedTuple):
    """One number of a flattened raw observation."""

    name: str
    values: range | None = None
    """What a choice can be. A Box's numbers have none."""
    flag: Flag | None = None

    @property
    def is_number(self) -> bool:
        return self.values is None and self.flag is None


def columns_of(spaces: Spaces) -> list[Column]:
    groups = {column: group for group, members in enumerate(spaces.one_hot_groups) for column in members}
    columns = []
    for space, path in zip(spaces.observation, spaces.paths, strict=True):
        for position, index in enumerate(np.ndindex(space.shape)):
            column = Column(name_of(path) + "".join(f"[{each}]" for each in index))
            if isinstance(space, Choices):
                start = space.starts[position]
                column = column._replace(values=range(start, start + space.sizes[position]))
            elif len(columns) in groups:
                off, on = (bound[position % len(bound)] for bound in (space.low, space.high))
                column = column._replace(flag=Flag(groups[len(columns)], off, on))
            columns.append(column)
    if len(spaces.feature_names) == len(columns):
        return [column._replace(name=name) for column, name in zip(columns, spaces.feature_names, strict=True)]
    return columns


def feature_sources(columns: list[Column]) -> list[tuple[int, int | None]]:
    """For each feature, its column, and the value that it flags if that column is a choice."""
    return [(index, value) for index, column in enumerate(columns) for value in column.values or [None]]


def feature_count(spaces: tuple[Space, ...]) -> int:
    return sum(map(flat_width, spaces))


def features_of(spaces: tuple[Space, ...], observation: Observation) -> Float[Array, "batch features"]:
    return jnp.concatenate([flat_features(*pair) for pair in zip(spaces, observation, strict=True)], axis=1)


def signed_features(spaces: tuple[Space, ...], observation: Observation) -> Float[Array, "batch features"]:
    """What trees train on. Thresholds start near zero, so a choice's flags are -1 and 1."""
    pieces = [(space, flat_features(space, array)) for space, array in zip(spaces, observation, strict=True)]
    return jnp.concatenate([flat if isinstance(space, Box) else 2 * flat - 1 for space, flat in pieces], axis=1)


def raw_units(spaces: tuple[Space, ...], normaliser: Normaliser) -> Float[Array, "3 features"]:
    """The centre and width that turn each signed, normalised feature into a raw one, and where it is clipped."""
    pieces = []
    for space, moments in zip(spaces, normaliser.moments, strict=True):
        rows = (0.5, 0.5, math.inf) if isinstance(space, Choices) else (0, 1, math.inf)
        if moments is not None:
            rows = moments.mean.ravel(), moments.std.ravel(), CLIP
        pieces.append(jnp.stack([jnp.broadcast_to(jnp.float32(row), flat_width(space)) for row in rows]))
    return jnp.concatenate(pieces, axis=1)


def raw_thresholds(
    spaces: tuple[Space, ...], normaliser: Normaliser, tested: Int[Array, "*nodes"], thresholds: Float[Array, "*nodes"]
) -> Float[Array, "*nodes"]:
    centre, width, clip = raw_units(spaces, normaliser)[:, tested]
    # A threshold beyond the normaliser's clip sends every sample one way.
    beyond = jnp.where(thresholds > clip, jnp.inf, jnp.where(thresholds <= -clip, -jnp.inf, 0))
    raw = thresholds * width + centre
    # A constant feature's width is so small that its threshold can round onto the constant itself.
    raw = jnp.where((raw == centre) & (thresholds > 0) & (centre != 0), jnp.nextafter(raw, jnp.inf), raw)
    return jnp.nan_to_num(beyond + raw, nan=jnp.nan)
