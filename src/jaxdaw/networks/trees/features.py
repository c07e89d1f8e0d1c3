"""The features that a tree may test: each number of a Box, and each value of a choice."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxdaw.core.naming import choice_names
from jaxdaw.core.normalisation import CLIP, Normaliser
from jaxdaw.core.spaces import Box, Choices, Observation, Space, Spaces, name_of
from jaxdaw.core.unvaried import Unvaried
from jaxdaw.networks.encoder import flat_features, flat_width

# Nothing that is divided by this width makes a difference.
_BOUNDLESS_WIDTH = 1e18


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
    words: tuple[str, ...] = ()
    """The name of each of its `values`, if it is an earlier action whose choices have names."""

    @property
    def is_number(self) -> bool:
        return self.values is None and self.flag is None


def columns_of(spaces: Spaces) -> list[Column]:
    """Describes each number of a flattened observation, under the environment's name for it if it has one."""
    groups = {column: group for group, members in enumerate(spaces.one_hot_groups) for column in members}
    columns = []
    for space, path in zip(spaces.observation, spaces.paths, strict=True):
        for position, index in enumerate(np.ndindex(space.shape)):
            column = Column(name_of(path) + "".join(f"[{each}]" for each in index))
            if isinstance(space, Choices):
                start = space.starts[position]
                column = column._replace(values=range(start, start + space.sizes[position]))
            elif len(columns) in groups:
                # A bound has an entry for each element, or one for all.
                off = space.low[position % len(space.low)]
                on = space.high[position % len(space.high)]
                column = column._replace(flag=Flag(groups[len(columns)], off, on))
            columns.append(column)
    for place, words in enumerate(_words_of_lagged_actions(spaces)[::-1], start=1):
        columns[-place] = columns[-place]._replace(words=words)
    if len(spaces.feature_names) == len(columns):
        return [column._replace(name=name) for column, name in zip(columns, spaces.feature_names, strict=True)]
    return columns


def _words_of_lagged_actions(spaces: Spaces) -> list[tuple[str, ...]]:
    """Earlier choices are an agent's last columns. Levels, such as 0, 50 and 100, are lagged as plain numbers."""
    action = spaces.action
    if spaces.added is None or not isinstance(action, Choices) or action.levels:
        return []
    return choice_names(spaces) * spaces.added.lags


def feature_sources(columns: list[Column]) -> list[tuple[int, int | None]]:
    """Gives each feature's column, and the value that the feature flags if that column is a choice."""
    sources: list[tuple[int, int | None]] = []
    for index, column in enumerate(columns):
        if column.values:
            sources += [(index, value) for value in column.values]
        else:
            sources.append((index, None))
    return sources


def feature_count(spaces: tuple[Space, ...]) -> int:
    return sum(map(flat_width, spaces))


def features_of(spaces: tuple[Space, ...], observation: Observation) -> Float[Array, "batch features"]:
    """Gives the features that a tree in raw units tests, in which a choice's flags are 0 and 1."""
    pieces = [flat_features(space, array) for space, array in zip(spaces, observation, strict=True)]
    return jnp.concatenate(pieces, axis=1)


def signed_features(spaces: tuple[Space, ...], observation: Observation) -> Float[Array, "batch features"]:
    """Gives the features that trees train on. Thresholds start near zero, so a choice's flags are -1 and 1."""
    pieces = []
    for space, array in zip(spaces, observation, strict=True):
        flat = flat_features(space, array)
        pieces.append(flat if isinstance(space, Box) else 2 * flat - 1)
    return jnp.concatenate(pieces, axis=1)


def raw_units(spaces: tuple[Space, ...], normaliser: Normaliser) -> Float[Array, "3 features"]:
    """Gives the centre and width that turn each signed, normalised feature into a raw one, and where it is clipped."""
    pieces = []
    hidden = normaliser.hidden or [None] * len(spaces)
    for space, moments, unvaried in zip(spaces, normaliser.moments, hidden, strict=True):
        if moments is not None:
            rows = [moments.mean.ravel(), moments.std.ravel(), CLIP]
        elif isinstance(space, Choices):
            rows = [0.5, 0.5, math.inf]
        else:
            rows = [0, 1, math.inf]
        if unvaried is not None:
            centre, width, clip = rows
            rows = [*_blind_to(unvaried, space, centre, width), clip]
        pieces.append(jnp.stack([jnp.broadcast_to(jnp.float32(row), flat_width(space)) for row in rows]))
    return jnp.concatenate(pieces, axis=1)


def _blind_to(unvaried: Unvaried, space: Space, centre: Any, width: Any) -> list[Float[Array, " features"]]:
    """Gives a centre and a width under which a constant reads as it did in training, whatever its value is now."""
    learned = flat_features(space, jnp.broadcast_to(unvaried.value, space.shape)[None])[0]
    constant = jnp.broadcast_to(unvaried.constant, space.shape).ravel()
    if isinstance(space, Choices):
        constant = constant[np.repeat(np.arange(len(space.sizes)), space.sizes)]
    far_centre = -_BOUNDLESS_WIDTH * (learned - centre) / width
    return [jnp.where(constant, far_centre, centre), jnp.where(constant, _BOUNDLESS_WIDTH, width)]


def raw_thresholds(
    spaces: tuple[Space, ...], normaliser: Normaliser, tested: Int[Array, "*nodes"], thresholds: Float[Array, "*nodes"]
) -> Float[Array, "*nodes"]:
    """Converts thresholds on signed, normalised features into thresholds on raw ones."""
    centre, width, clip = raw_units(spaces, normaliser)[:, tested]
    # A threshold beyond the normaliser's clip sends every sample one way.
    beyond = jnp.where(thresholds > clip, jnp.inf, jnp.where(thresholds <= -clip, -jnp.inf, 0))
    raw = thresholds * width + centre
    # A constant feature's width is so small that its threshold can round onto the constant itself.
    raw = jnp.where((raw == centre) & (thresholds > 0) & (centre != 0), jnp.nextafter(raw, jnp.inf), raw)
    return jnp.nan_to_num(beyond + raw, nan=jnp.nan)
