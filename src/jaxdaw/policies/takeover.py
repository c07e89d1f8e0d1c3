"""One step of a policy in which a fallback may act in its place. Playing and every export share this arithmetic."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxdaw.core.spaces import Box, RawAction, Space
from jaxdaw.core.steps import Percept
from jaxdaw.policies.law import LawPolicy
from jaxdaw.policies.player import Player
from jaxdaw.policies.recurrent import ActorCarry
from jaxdaw.policies.stateful import StatefulPolicy


class Takeover(NamedTuple):
    outside: Bool[Array, " batch"]
    action: Float[Array, "batch size"]
    """The fallback's, in the environment's units. It means nothing in the rows that are inside the range."""


def overruled(policy: Player, space: Space, takeover: Takeover | None) -> Player:
    """The policy for this step. The fallback acts inside its state, and so meets its rate limit and enters its lags."""
    if takeover is None:
        return policy
    if isinstance(policy, StatefulPolicy):
        return dataclasses.replace(policy, inner=_Overruled(policy.inner, space, takeover))
    return _Overruled(policy, space, takeover)


@dataclass(frozen=True)
class _Overruled:
    policy: Player
    space: Space
    takeover: Takeover

    def blank_memory(self, batch: int) -> Any:
        return self.policy.blank_memory(batch)

    def __call__(self, memory: Any, percept: Percept, key: PRNGKeyArray | None) -> tuple[Any, Any]:
        space = self.space
        outside = self.takeover.outside[:, None]
        own: Any
        following, own = self.policy(memory, percept, key)
        if isinstance(space, Box):
            _, _, low, high = space.scaling()
            raw = jnp.clip(self.takeover.action, low, high)
            given = space.to_agent(raw)
            action = RawAction(jnp.where(outside, raw, space.from_agent(own).reshape(-1, math.prod(space.shape))))
        else:
            given = jnp.clip(space.to_agent(self.takeover.action), 0, np.array(space.sizes, np.int32) - 1)
            action = jnp.where(outside, given, own)
        if isinstance(following, ActorCarry):
            following = following._replace(action=jnp.where(outside, given, following.action))
        elif isinstance(self.policy, LawPolicy) and memory is not None:
            # An integral that acts on nothing would wind up.
            following = jnp.where(outside, memory, following)
        return following, action
