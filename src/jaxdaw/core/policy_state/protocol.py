"""One piece of a policy's state. It may add features, and it may change the action."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxdaw.core.spaces import Observation
from jaxdaw.core.steps import Percept


class Feature(NamedTuple):
    name: str
    low: float = -math.inf
    high: float = math.inf
    is_choice: bool = False
    """Whether it is one of the whole numbers from `low` to `high`."""


class Piece(Protocol):
    """Percepts are the environment's own, and actions are in its units. Each array of a memory has a row for a copy."""

    @property
    def features(self) -> list[Feature]: ...

    def start(self, percept: Percept) -> Any:
        """The memory at an episode's first percept."""

    def after(self, memory: Any, action: Float[Array, "batch size"], percept: Percept) -> Any:
        """The memory once `action` has been applied, and has led to `percept`."""

    def values(self, memory: Any) -> list[Float[Array, "batch _"]]:
        """The values of the features, end to end."""
        ...

    def applied(self, memory: Any, action: Float[Array, "*batch size"]) -> Float[Array, "*batch size"]:
        """What becomes of the action that was asked for."""
        ...


def numbers_at(observation: Observation, places: Sequence[int]) -> Float[Array, "batch places"]:
    """Picks places of the flattened observations, and flattens no array that lies beyond them."""
    sizes = [math.prod(array.shape[1:]) for array in observation]
    needed = observation[: np.searchsorted(np.cumsum(sizes), max(places), side="right") + 1]
    flat = jnp.concatenate([array.reshape(len(array), -1).astype(jnp.float32) for array in needed], axis=1)
    return columns_at(flat, places)


def columns_at(table: Float[Array, "batch columns"], places: Sequence[int]) -> Float[Array, "batch places"]:
    """Each run of neighbouring places is one slice, which costs less than a gather and exports plainly."""
    runs = np.split(np.array(places), np.flatnonzero(np.diff(places) != 1) + 1)
    return jnp.concatenate([table[:, int(run[0]) : int(run[-1]) + 1] for run in runs], axis=1)
