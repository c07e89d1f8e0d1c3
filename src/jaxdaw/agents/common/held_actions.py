"""Exploring by holding a random action for a random time, which is ez-greedy (Dabney, Ostrovski and Barreto 2021)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxdaw.core.steps import Percept
from jaxdaw.policies.q_policy import QPolicy


class HeldActions(NamedTuple):
    choice: Int[Array, " envs"]
    """The joint action that each copy took last."""
    ticks_left: Int[Array, " envs"]

    @classmethod
    def none(cls, envs: int) -> "HeldActions":
        return cls(choice=jnp.zeros(envs, jnp.int32), ticks_left=jnp.zeros(envs, jnp.int32))

    def act(
        self, policy: QPolicy, percept: Percept, longest: int, key: PRNGKeyArray
    ) -> tuple["HeldActions", Int[Array, "envs size"]]:
        """A copy that holds no action starts to with the policy's chance epsilon, and otherwise acts greedily."""
        hold_key, choice_key = jax.random.split(key)
        start_draw, length_draw = jax.random.uniform(hold_key, (2, len(self.choice)))
        goes_on = (self.ticks_left > 0) & ~percept.first
        starts = ~goes_on & (start_draw < policy.epsilon)

        # Ties are broken evenly. So equal values give a random action, as does a held one that the mask forbids.
        values = jnp.where(starts[:, None], 0, policy.scores(percept))
        values = jnp.where(goes_on[:, None], jax.nn.one_hot(self.choice, policy.actions.count), values)
        action = policy.actions.choose(values, percept.action_mask, jnp.float32(0), choice_key)

        ticks = jnp.where(starts, _length(length_draw, longest), jnp.where(goes_on, self.ticks_left, 1))
        return HeldActions(policy.actions.index(action), ticks - 1), action


def _length(uniform: Float[Array, " envs"], longest: int) -> Int[Array, " envs"]:
    """A hold lasts at least n ticks with the chance 1 / n, whose tail is that of the paper's zeta distribution."""
    return jnp.minimum(1 / (1 - uniform), longest).astype(jnp.int32)
