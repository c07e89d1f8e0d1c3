"""A player that takes any allowed action."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxdaw.core.distributions import Categorical
from jaxdaw.core.spaces import Choices, Space
from jaxdaw.core.steps import Percept
from jaxdaw.networks.encoder import flat_width


class RandomPlayer(eqx.Module):
    space: Space = eqx.field(static=True)

    def blank_memory(self, batch: int) -> None:
        return None

    def __call__(self, memory: None, percept: Percept, key: PRNGKeyArray | None) -> tuple[None, Array]:
        assert key is not None
        shape = (len(percept.first), flat_width(self.space))
        if isinstance(self.space, Choices):
            return None, Categorical.over(self.space.sizes, jnp.zeros(shape), percept.action_mask).sample(key)
        return None, jax.random.uniform(key, shape, minval=-1)
