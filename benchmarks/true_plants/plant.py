"""A true plant as an environment, with the observations and the reward that its log's description gives."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete

Row = dict[str, jax.Array]
SECONDS_A_DAY = 86_400


class Physics(Protocol):
    def reset(self, key: jax.Array) -> Any: ...

    def step(self, key: jax.Array, state: Any, action: jax.Array, hour: jax.Array) -> tuple[Any, Row]:
        """The next state, and the outcomes of this step."""

    def read(self, key: jax.Array, state: Any, hour: jax.Array) -> Row:
        """What the sensors say of the states and the disturbances."""


class State(NamedTuple):
    physical: Any
    steps: jax.Array
    first_hour: jax.Array
    readings: Row
    outcomes: Row
    """Those of the step that led here."""


@dataclass(frozen=True, eq=False)
class TruePlant:
    """Continuous actions go from 0 to 100. A plant with `words` has one action, which is a choice of them."""

    physics: Physics
    rule: Callable[[], Any]
    """It makes the rule in use, which takes an observation and has `reset`."""
    actions: tuple[str, ...]
    states: tuple[str, ...]
    disturbances: tuple[str, ...]
    reward: str
    limits: Mapping[str, tuple[float, float]]
    seconds: float
    max_steps: int
    logged_steps: int
    """The length of an unbroken run in the log."""
    outcomes: tuple[str, ...] = ()
    words: tuple[str, ...] = ()
    starts_at_midnight: bool = True

    @property
    def feature_names(self) -> tuple[str, ...]:
        return (*self.states, *self.disturbances, "hour")

    @property
    def action_names(self) -> tuple[str, ...]:
        return self.words or self.actions

    @property
    def observation_space(self) -> Box:
        return Box(-np.inf, np.inf, (len(self.feature_names),))

    @property
    def action_space(self) -> Box | Discrete:
        return Discrete(len(self.words)) if self.words else Box(0, 100, (len(self.actions),))

    @property
    def limit_texts(self) -> list[str]:
        return [f"{low} <= {name} <= {high}" for name, (low, high) in self.limits.items()]

    def reset(self, key: jax.Array) -> tuple[State, jax.Array]:
        physics_key, sensor_key, hour_key = jax.random.split(key, 3)
        hour = jax.random.randint(hour_key, (), 0, 1 if self.starts_at_midnight else 24)
        physical = self.physics.reset(physics_key)
        readings = self._read(sensor_key, physical, hour.astype(jnp.float32))
        outcomes = {name: jnp.float32(0) for name in self.outcomes}
        state = State(physical, jnp.int32(0), hour, readings, outcomes)
        return state, self._observation(state)

    def step(self, key: jax.Array, state: State, action: jax.Array) -> tuple[State, jax.Array, jax.Array, bool]:
        physics_key, sensor_key = jax.random.split(key)
        physical, outcomes = self.physics.step(physics_key, state.physical, action, state.readings["hour"])
        reward = eval(self.reward, {"abs": jnp.abs}, state.readings | outcomes)
        steps = state.steps + 1
        hour = (state.first_hour * 3600 + steps * self.seconds) % SECONDS_A_DAY / 3600
        state = State(physical, steps, state.first_hour, self._read(sensor_key, physical, hour), outcomes)
        return state, self._observation(state), reward, False

    def info(self, state: State) -> Row:
        inside = [
            (low <= state.readings[name]) & (state.readings[name] <= high) for name, (low, high) in self.limits.items()
        ]
        return {"inside": jnp.all(jnp.array(inside)).astype(jnp.float32), **state.outcomes}

    def _read(self, key: jax.Array, physical: Any, hour: jax.Array) -> Row:
        return self.physics.read(key, physical, hour) | {"hour": hour}

    def _observation(self, state: State) -> jax.Array:
        return jnp.array([state.readings[name] for name in self.feature_names], jnp.float32)
