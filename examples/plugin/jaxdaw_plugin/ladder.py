"""A JAX environment, which the package registers by name."""

import jax.numpy as jnp
from gymnasium.spaces import Discrete
from jaxtyping import Array, Int, PRNGKeyArray

Rung = Int[Array, ""]


class Ladder:
    """Climb to the top, which pays 1. Letting go starts the climb again."""

    action_space = Discrete(2)
    action_names = ("let go", "climb")
    max_steps = 50

    def __init__(self, rungs: int = 4) -> None:
        self.rungs = rungs
        self.observation_space = Discrete(rungs + 1)

    def reset(self, key: PRNGKeyArray) -> tuple[Rung, Rung]:
        return jnp.int32(0), jnp.int32(0)

    def step(self, key: PRNGKeyArray, rung: Rung, climbs: Int[Array, ""]) -> tuple[Rung, Rung, Array, Array]:
        rung = climbs * (rung + 1)
        on_top = rung == self.rungs
        return rung, rung, jnp.float32(on_top), on_top
