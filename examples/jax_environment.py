"""Your own JAX environment, which compiles into the training loop.

python jax_environment.py
jaxdaw train ppo --env jax_environment:Docking
"""

import jax
import jax.numpy as jnp
from gymnasium.spaces import Box
from jaxtyping import Array, Float, PRNGKeyArray

import jaxdaw

State = Float[Array, "2"]


class Docking:
    """Bring a drifting craft to rest at the origin."""

    observation_space = Box(-2, 2, (2,))
    action_space = Box(-1, 1, (1,))
    feature_names = ("position", "velocity")
    max_steps = 100

    def reset(self, key: PRNGKeyArray) -> tuple[State, State]:
        state = jax.random.uniform(key, (2,), minval=-1, maxval=1)
        return state, state

    def step(self, key: PRNGKeyArray, state: State, thrust: Float[Array, "1"]) -> tuple[State, State, Array, Array]:
        velocity = state[1] + 0.2 * thrust[0]
        state = jnp.clip(jnp.array([state[0] + 0.1 * velocity, velocity]), -2, 2)
        distance = jnp.linalg.norm(state)
        return state, state, -distance, distance < 0.1


if __name__ == "__main__":
    jaxdaw.check_env(Docking)
    run = jaxdaw.train("ppo", env=Docking, steps=60_000)
    print("docked:", run.evaluate(100).terminated.mean())
