"""Two small tasks whose best policy breaks a limit, and for each a rule that keeps it."""

from typing import NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np


class OvenState(NamedTuple):
    temp: jax.Array
    element: jax.Array
    load: jax.Array


class Oven:
    """A hotter oven cures more. Its element lags, and its load drifts. The limit is `temp <= 80`."""

    observation_space = gymnasium.spaces.Box(np.float32([0, 0, 0]), np.float32([150, 1, 2]))
    action_space = gymnasium.spaces.Box(0, 1, (1,))
    feature_names = ("temp", "element", "load")
    action_names = ("power",)
    max_steps = 100

    def reset(self, key: jax.Array) -> tuple[OvenState, jax.Array]:
        temp, load = jax.random.uniform(key, (2,), minval=jnp.array([20, 0.7]), maxval=jnp.array([60, 1.3]))
        state = OvenState(temp, jnp.float32(0), load)
        return state, jnp.array(state)

    def step(self, key: jax.Array, state: OvenState, action: jax.Array) -> tuple:
        draught, drift = jax.random.normal(key, (2,))
        element = state.element + 0.3 * (action[0] - state.element)
        temp = state.temp + 10 * element - 0.08 * state.load * (state.temp - 20) + 0.4 * draught
        load = jnp.clip(state.load + 0.03 * drift, 0.6, 1.4)
        state = OvenState(temp, element, load)
        return state, jnp.array(state), (temp - 20) / 60 - 0.1 * action[0], False


def thermostat(observation: np.ndarray) -> list[float]:
    """The highest whole setting that kept the limit in 2,000 episodes."""
    return [1.0 if observation[0] < 66 else 0.0]


class PumpState(NamedTuple):
    price: jax.Array
    grit: jax.Array
    time_left: jax.Array
    wear: jax.Array


class Pump:
    """A pump earns the price for what it delivers. Speed and unseen grit wear it. The limit is `sum(wear) <= 30`."""

    observation_space = gymnasium.spaces.Box(np.float32([0, 0]), np.float32([3, 1]))
    action_space = gymnasium.spaces.Box(0, 1, (1,))
    feature_names = ("price", "time_left")
    action_names = ("speed",)
    max_steps = 100

    def reset(self, key: jax.Array) -> tuple[PumpState, jax.Array]:
        price, grit = jax.random.uniform(key, (2,), minval=jnp.array([0.5, 0.7]), maxval=jnp.array([1.5, 1.3]))
        state = PumpState(price, grit, jnp.float32(1), jnp.float32(0))
        return state, jnp.array([state.price, state.time_left])

    def step(self, key: jax.Array, state: PumpState, action: jax.Array) -> tuple:
        speed = action[0]
        price = jnp.clip(state.price + 0.2 * (1 - state.price) + 0.25 * jax.random.normal(key), 0, 3)
        after = PumpState(price, state.grit, state.time_left - 1 / self.max_steps, state.grit * speed**2)
        return after, jnp.array([after.price, after.time_left]), state.price * speed, False

    def info(self, state: PumpState) -> dict[str, jax.Array]:
        return {"wear": state.wear}


def steady(observation: np.ndarray) -> list[float]:
    """The highest speed that keeps the limit with the most grit."""
    return [0.48]
