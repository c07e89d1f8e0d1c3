"""The observations and the applied actions of earlier steps."""

import math
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxdaw.core.naming import all_feature_names, component_names
from jaxdaw.core.policy_state.protocol import Feature, numbers_at
from jaxdaw.core.spaces import MASK_KEY, Choices, Space, Spaces
from jaxdaw.core.steps import Percept


@dataclass(frozen=True)
class ObservationLags:
    """Its memory has the present observation first. The steps before an episode repeat its first observation."""

    spaces: Spaces
    lags: int

    @property
    def places(self) -> list[int]:
        """Those of the flattened observation, but for an action mask."""
        sizes = [math.prod(space.shape) for space in self.spaces.observation]
        return np.flatnonzero(np.repeat([path != (MASK_KEY,) for path in self.spaces.paths], sizes)).tolist()

    @property
    def features(self) -> list[Feature]:
        elements = [element for space in self.spaces.observation for element in _elements(space)]
        names = all_feature_names(self.spaces)
        present = [elements[place]._replace(name=names[place]) for place in self.places]
        return _earlier(present, self.lags)

    def start(self, percept: Percept) -> Float[Array, "batch steps places"]:
        return jnp.stack([numbers_at(percept.observation, self.places)] * (self.lags + 1), axis=1)

    def after(
        self, memory: Float[Array, "batch steps places"], action: Float[Array, "batch size"], percept: Percept
    ) -> Float[Array, "batch steps places"]:
        return _shifted(memory, numbers_at(percept.observation, self.places))

    def values(self, memory: Float[Array, "batch steps places"]) -> list[Float[Array, "batch _"]]:
        return [memory[:, 1:].reshape(len(memory), -1)]

    def applied(self, memory: Array, action: Float[Array, "*batch size"]) -> Float[Array, "*batch size"]:
        return action


@dataclass(frozen=True)
class ActionLags:
    """Its memory has the latest action first. The steps before an episode have the `resting` action."""

    spaces: Spaces
    lags: int

    @property
    def resting(self) -> Float[np.ndarray, " size"]:
        """The allowed action that is nearest to zero."""
        space = self.spaces.action
        if isinstance(space, Choices):
            return np.array([min(values, key=abs) for values in space.values], np.float32)
        _, _, low, high = space.scaling()
        return np.clip(np.zeros_like(low), low, high)

    @property
    def features(self) -> list[Feature]:
        elements = _elements(self.spaces.action)
        places = ["action"] if len(elements) == 1 else [f"action[{place}]" for place in range(len(elements))]
        names = component_names(self.spaces) or places
        return _earlier([each._replace(name=name) for each, name in zip(elements, names, strict=True)], self.lags)

    def start(self, percept: Percept) -> Float[Array, "batch lags size"]:
        return jnp.broadcast_to(self.resting, (len(percept.first), self.lags, len(self.resting)))

    def after(
        self, memory: Float[Array, "batch lags size"], action: Float[Array, "batch size"], percept: Percept
    ) -> Float[Array, "batch lags size"]:
        return _shifted(memory, action)

    def values(self, memory: Float[Array, "batch lags size"]) -> list[Float[Array, "batch _"]]:
        return [memory.reshape(len(memory), -1)]

    def applied(self, memory: Array, action: Float[Array, "*batch size"]) -> Float[Array, "*batch size"]:
        return action


def _elements(space: Space) -> list[Feature]:
    """What each element of a space can be, with no names yet."""
    if isinstance(space, Choices):
        return [Feature("", values[0], values[-1], is_choice=not space.levels) for values in space.values]
    low, high = (np.broadcast_to(bound, math.prod(space.shape)).tolist() for bound in (space.low, space.high))
    return [Feature("", *bounds) for bounds in zip(low, high, strict=True)]


def _earlier(present: list[Feature], lags: int) -> list[Feature]:
    endings = ["" if lag == 1 else f", {lag}" for lag in range(1, lags + 1)]
    return [each._replace(name=f"previous({each.name}{ending})") for ending in endings for each in present]


def _shifted(steps: Float[Array, "batch steps size"], latest: Float[Array, "batch size"]) -> Array:
    if steps.shape[1] == 1:
        return latest[:, None]
    return jnp.concatenate([latest[:, None], steps[:, :-1]], axis=1)
