"""For each tracked pair: the error, its change in a step, and its clamped sum."""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxdaw.core.policy_state.protocol import Feature, numbers_at
from jaxdaw.core.spaces import Tracked
from jaxdaw.core.steps import Percept


class ErrorMemory(NamedTuple):
    error: Float[Array, "batch pairs"]
    change: Float[Array, "batch pairs"]
    sum: Float[Array, "batch pairs"]
    largest: Float[Array, "batch pairs"]
    """The largest size that the error has had in this episode. It gives the clamp the error's own units."""


@dataclass(frozen=True)
class Errors:
    tracked: tuple[Tracked, ...]
    sum_limit: float

    @property
    def features(self) -> list[Feature]:
        kinds = ("error", "error_change", "error_sum")
        return [Feature(f"{kind}({pair.name})") for pair in self.tracked for kind in kinds]

    def start(self, percept: Percept) -> ErrorMemory:
        error = self._error(percept)
        return ErrorMemory(error, change=jnp.zeros_like(error), sum=error, largest=jnp.abs(error))

    def after(self, memory: ErrorMemory, action: Float[Array, "batch size"], percept: Percept) -> ErrorMemory:
        error = self._error(percept)
        largest = jnp.maximum(memory.largest, jnp.abs(error))
        limit = self.sum_limit * largest
        return ErrorMemory(error, error - memory.error, jnp.clip(memory.sum + error, -limit, limit), largest)

    def values(self, memory: ErrorMemory) -> list[Float[Array, "batch _"]]:
        by_pair = jnp.stack([memory.error, memory.change, memory.sum], axis=2)
        return [by_pair.reshape(len(by_pair), -1)]

    def applied(self, memory: ErrorMemory, action: Float[Array, "*batch size"]) -> Float[Array, "*batch size"]:
        return action

    def _error(self, percept: Percept) -> Float[Array, "batch pairs"]:
        errors = []
        for pair in self.tracked:
            wanted = pair.constant if pair.wanted is None else numbers_at(percept.observation, [pair.wanted])
            errors.append(wanted - numbers_at(percept.observation, [pair.measured]))
        return jnp.concatenate(errors, axis=1)
