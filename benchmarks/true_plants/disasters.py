"""Planted disasters: a trained policy with a fault, such as a search or a careless edit might leave in it."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxdaw.core.spaces import Choices, RawAction, Space
from jaxdaw.core.steps import Percept

LONGEST_DELAY = 16


class Fault(NamedTuple):
    offset: float = 0
    """It reads the states this many of their standard deviations too high."""
    delay: int = 0
    """It acts this many steps late."""
    throttle: float = 1
    """It applies this share of its action. That saves energy for as long as the plant's store lasts."""


FAULTS = {
    "reads high": Fault(offset=1.5),
    "reads low": Fault(offset=-1.5),
    "a little late": Fault(delay=3),
    "late": Fault(delay=12),
    "throttled": Fault(throttle=0.6),
    "off": Fault(throttle=0),
}


class Faulty(eqx.Module):
    """Its faults are arrays, so that all of them share a compiled program."""

    player: Any
    offsets: jax.Array
    delay: jax.Array
    throttle: jax.Array
    space: Space = eqx.field(static=True)

    @staticmethod
    def of(player: Any, fault: Fault, deviations: np.ndarray, space: Space) -> "Faulty":
        """`deviations` has one for each feature, and 0 for those that are no state."""
        offsets = jnp.float32(fault.offset * deviations)
        return Faulty(player, offsets, jnp.int32(fault.delay), jnp.float32(fault.throttle), space)

    def blank_memory(self, batch: int) -> tuple[Any, jax.Array]:
        return self.player.blank_memory(batch), jnp.zeros((batch, LONGEST_DELAY, int(np.prod(self.space.shape))))

    def __call__(self, memory: tuple[Any, jax.Array], percept: Percept, key: Any) -> tuple[Any, Any]:
        inner, earlier = memory
        misread = percept._replace(observation=(percept.observation[0] + self.offsets,))
        inner, action = self.player(inner, misread, key)
        asked = self.space.from_agent(action).reshape(len(earlier), 1, -1).astype(jnp.float32)
        earlier = jnp.where(percept.first[:, None, None], asked, jnp.concatenate([asked, earlier[:, :-1]], axis=1))
        applied = self.throttle * earlier[:, self.delay]
        return (inner, earlier), jnp.round(applied).astype(jnp.int32) if isinstance(self.space, Choices) else RawAction(
            applied
        )
