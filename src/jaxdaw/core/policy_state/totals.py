"""The total so far of each `sum(...)` in a limit. Without it, a policy cannot know how much it has left."""

from dataclasses import dataclass

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxdaw.core.limits import Limits
from jaxdaw.core.policy_state.protocol import Feature
from jaxdaw.core.steps import Percept
from jaxdaw.errors import InputError


@dataclass(frozen=True)
class Totals:
    limits: Limits

    @property
    def features(self) -> list[Feature]:
        return [Feature(total.text) for total in self.limits.sums]

    def start(self, percept: Percept) -> Float[Array, "batch sums"]:
        return jnp.zeros((len(percept.first), len(self.limits.sums)), jnp.float32)

    def after(
        self, memory: Float[Array, "batch sums"], action: Float[Array, "batch size"], percept: Percept
    ) -> Float[Array, "batch sums"]:
        info = percept.info or {}
        for key in self.limits.summed_info_keys:
            if key not in info:
                raise InputError(f"This policy keeps the total of {key!r} for a limit, and is not given that here.")
        values = self.limits.values(percept.observation, action, info, jnp)
        added = self.limits.summands(values, len(memory), jnp)
        # A formula with no value breaks its limit, but must not spoil every later action.
        return memory + jnp.where(jnp.isfinite(added), added, 0)

    def values(self, memory: Float[Array, "batch sums"]) -> list[Float[Array, "batch _"]]:
        return [memory]

    def applied(self, memory: Array, action: Float[Array, "*batch size"]) -> Float[Array, "*batch size"]:
        return action
