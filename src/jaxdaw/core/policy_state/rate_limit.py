"""Bounds an action's change in a step. An episode's first action is free, since none came before it."""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxdaw.core.policy_state.protocol import Feature
from jaxdaw.core.spaces import Box
from jaxdaw.core.steps import Percept


class Reach(NamedTuple):
    """The bounds of the next action."""

    low: Float[Array, "*batch size"]
    high: Float[Array, "*batch size"]


@dataclass(frozen=True)
class RateLimit:
    space: Box
    limits: tuple[float, ...]

    @property
    def features(self) -> list[Feature]:
        """The agent sees the last action as a lag."""
        return []

    def start(self, percept: Percept) -> Reach:
        shape = (len(percept.first), len(self.limits))
        _, _, low, high = self.space.scaling()
        return Reach(jnp.broadcast_to(low, shape), jnp.broadcast_to(high, shape))

    def after(self, memory: Reach, action: Float[Array, "batch size"], percept: Percept) -> Reach:
        limits = np.array(self.limits, np.float32)
        return Reach(action - limits, action + limits)

    def values(self, memory: Reach) -> list[Float[Array, "batch _"]]:
        return []

    def applied(self, memory: Reach, action: Float[Array, "*batch size"]) -> Float[Array, "*batch size"]:
        return jnp.clip(action, memory.low, memory.high)
