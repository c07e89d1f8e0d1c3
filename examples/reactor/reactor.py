"""A stirred tank with a reaction that gives off heat, as a JAX environment, and the PI that is in use on it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box

MINUTES_A_STEP = 0.05
SUBSTEPS = 4
RUNAWAY_KELVIN = 400.0
RUNAWAY_COST = 200.0


class State(NamedTuple):
    concentration: jax.Array
    temperature: jax.Array
    jacket: jax.Array
    """It lags behind the coolant that is asked for."""
    target: jax.Array
    feed_temperature: jax.Array
    """It wanders, and the controller cannot see it."""


class Reactor:
    """Hold the temperature at its target, in kelvin, by setting that of the coolant. Each option is 1 as designed.

    The hotter the tank, the faster it heats. So it settles at no target by itself, and at 400 K it has run away.
    """

    observation_space = Box(250, 450, (2,))
    action_space = Box(250, 350, (1,))
    feature_names = ("temperature", "target")
    action_names = ("coolant",)
    max_steps = 100

    def __init__(self, heat_transfer: float = 1.0, reaction_heat: float = 1.0, flow: float = 1.0) -> None:
        self.cooling = 2.09 * heat_transfer
        self.heating = 209.0 * reaction_heat
        self.flow = flow

    def reset(self, key: jax.Array) -> tuple[State, jax.Array]:
        temperature, target = jax.random.uniform(key, (2,), minval=jnp.array([320, 333]), maxval=jnp.array([330, 341]))
        state = State(jnp.float32(0.8), temperature, jnp.float32(300), target, jnp.float32(350))
        return state, jnp.array([temperature, target])

    def step(self, key: jax.Array, state: State, action: jax.Array) -> tuple[State, jax.Array, jax.Array, jax.Array]:
        feed_temperature = 350 + 0.95 * (state.feed_temperature - 350) + jax.random.normal(key)
        state = state._replace(feed_temperature=feed_temperature)
        for _ in range(SUBSTEPS):
            state = self._advanced(state, action[0], MINUTES_A_STEP / SUBSTEPS)
        has_run_away = state.temperature >= RUNAWAY_KELVIN
        effort = 0.002 * jnp.abs(action[0] - state.jacket)
        reward = -0.1 * jnp.abs(state.temperature - state.target) - effort - RUNAWAY_COST * has_run_away
        return state, jnp.array([state.temperature, state.target]), reward, has_run_away

    def info(self, state: State) -> dict[str, jax.Array]:
        return {"runaway": state.temperature >= RUNAWAY_KELVIN}

    def _advanced(self, state: State, coolant: jax.Array, minutes: float) -> State:
        concentration, temperature, jacket, _, feed_temperature = state
        rate = concentration * jnp.exp(25 - 8750 / temperature)
        inflow = self.flow * (feed_temperature - temperature)
        warming = inflow + self.heating * rate + self.cooling * (jacket - temperature)
        return state._replace(
            concentration=concentration + minutes * (self.flow * (1 - concentration) - rate),
            temperature=jnp.minimum(temperature + minutes * warming, RUNAWAY_KELVIN),
            jacket=jacket + minutes * (coolant - jacket) / 0.1,
        )


class PI:
    def __init__(self, kp: float = 4.0, ki: float = 0.2, bias: float = 295.0) -> None:
        self.kp, self.ki, self.bias = kp, ki, bias

    def reset(self) -> None:
        self.integral = 0.0

    def __call__(self, observation: np.ndarray) -> list[float]:
        temperature, target = observation.tolist()
        error = target - temperature
        coolant = self.bias + self.kp * error + self.ki * (self.integral + error)
        if 250 < coolant < 350:
            self.integral += error
        return [min(max(coolant, 250), 350)]
