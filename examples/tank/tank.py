"""A tank whose level must follow a target, as a JAX environment, and the PID that is in use on it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box


class State(NamedTuple):
    level: jax.Array
    target: jax.Array
    inflow: jax.Array
    """It lags behind the valve."""
    demand: jax.Array
    """What is drawn off. The controller cannot see it."""


class Tank:
    """Levels are in metres, and the valve goes from shut at 0 to open at 100."""

    observation_space = Box(0, 5, (2,))
    action_space = Box(0, 100, (1,))
    feature_names = ("level", "target")
    action_names = ("valve",)
    max_steps = 100

    def reset(self, key: jax.Array) -> tuple[State, jax.Array]:
        level, target, demand = jax.random.uniform(
            key, (3,), minval=jnp.array([1, 1, 0]), maxval=jnp.array([3, 3, 0.1])
        )
        return State(level, target, jnp.float32(0.1), demand), jnp.array([level, target])

    def step(self, key: jax.Array, state: State, action: jax.Array) -> tuple[State, jax.Array, jax.Array, bool]:
        inflow = state.inflow + 0.25 * (0.003 * action[0] - state.inflow)
        demand = jnp.clip(state.demand + 0.003 * jax.random.normal(key), 0, 0.1)
        level = jnp.clip(state.level + inflow - demand - 0.07 * jnp.sqrt(state.level), 0, 5)
        reward = -jnp.abs(level - state.target)
        return State(level, state.target, inflow, demand), jnp.array([level, state.target]), reward, False


class PID:
    def __init__(self, kp: float = 40.0, ki: float = 2.0, kd: float = 20.0) -> None:
        self.kp, self.ki, self.kd = kp, ki, kd

    def reset(self) -> None:
        self.integral = 0.0
        self.last_error = None

    def __call__(self, observation: np.ndarray) -> list[float]:
        level, target = observation.tolist()
        error = target - level
        change = 0.0 if self.last_error is None else error - self.last_error
        self.last_error = error
        valve = 50 + self.kp * error + self.ki * (self.integral + error) + self.kd * change
        if 0 < valve < 100:
            self.integral += error
        return [min(max(valve, 0), 100)]
