"""Two plants that buy electricity. Each has dead time, noisy sensors and a load that is not logged."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from true_plants.plant import Row, TruePlant

QUARTER_HOUR = 900
WEEK = 7 * 96
SIX_MONTHS = 182 * 96


class State(NamedTuple):
    stored: jax.Array
    """The temperature, or the level."""
    on_its_way: jax.Array
    """The last actions, which have yet to take effect."""
    drifts: jax.Array
    """Slow random walks with a deviation of 1: of the logged load, of the price, and of the hidden load."""


def drifted(key: jax.Array, drifts: jax.Array) -> jax.Array:
    kept = jnp.array([0.97, 0.995, 0.98])
    return kept * drifts + jnp.sqrt(1 - kept**2) * jax.random.normal(key, (3,))


def bump(hour: jax.Array, centre: float, width: float) -> jax.Array:
    return jnp.exp(-(((hour - centre) / width) ** 2))


def tariff(state: State, hour: jax.Array) -> jax.Array:
    """It is cheap at night, and dear in the morning and the evening."""
    whole_hour = jnp.floor(hour)
    shape = (
        0.08 + 0.12 * bump(whole_hour, 8.5, 2.5) + 0.05 * bump(whole_hour, 13, 3) + 0.18 * bump(whole_hour, 18.5, 2.5)
    )
    return shape * jnp.exp(0.15 * state.drifts[1])


class ColdStore:
    """A compressor cools half an hour after it is switched, and is less efficient when it runs hard."""

    def reset(self, key: jax.Array) -> State:
        temp_key, drift_key = jax.random.split(key)
        temp = jax.random.uniform(temp_key, minval=3, maxval=4)
        return State(temp, jnp.ones(2, jnp.int32), jax.random.normal(drift_key, (3,)))

    def step(self, key: jax.Array, state: State, action: jax.Array, hour: jax.Array) -> tuple[State, Row]:
        drift_key, meter_key = jax.random.split(key)
        cooling = jnp.array([0, 0.11, 0.21])[state.on_its_way[0]] * (1 + 0.04 * (state.stored - 3.5))
        warming = 0.0016 * self._flow(state, hour) + 0.002 * (15 - state.stored) + 0.008 * state.drifts[2]
        kwh = jnp.array([0, 6.4, 14.5])[action] * (1 + 0.02 * jax.random.normal(meter_key))
        on_its_way = jnp.append(state.on_its_way[1:], action)
        return State(state.stored + warming - cooling, on_its_way, drifted(drift_key, state.drifts)), {"kwh": kwh}

    def read(self, key: jax.Array, state: State, hour: jax.Array) -> Row:
        temp = state.stored + 0.02 * jax.random.normal(key)
        return {"temp": temp, "flow": self._flow(state, hour), "price": tariff(state, hour)}

    def _flow(self, state: State, hour: jax.Array) -> jax.Array:
        return (30 + 25 * bump(hour, 13, 5)) * jnp.exp(0.12 * state.drifts[0])


class Thermostat:
    """It has hysteresis: each stage starts at one temperature, and stops at a lower one."""

    def reset(self) -> None:
        self.stage = 1

    def __call__(self, observation: np.ndarray) -> int:
        temp = observation[0]
        if temp > 4.2:
            self.stage = 2
        elif temp < 2.9:
            self.stage = 0
        elif (self.stage == 0 and temp > 3.7) or (self.stage == 2 and temp < 3.5):
            self.stage = 1
        return self.stage


class WaterTower:
    """Water arrives three quarters of an hour after it is pumped. The pump pays for the height and for friction."""

    def reset(self, key: jax.Array) -> State:
        level_key, drift_key = jax.random.split(key)
        level = jax.random.uniform(level_key, minval=3, maxval=4)
        return State(level, jnp.full(3, 35.0), jax.random.normal(drift_key, (3,)))

    def step(self, key: jax.Array, state: State, action: jax.Array, hour: jax.Array) -> tuple[State, Row]:
        drift_key, meter_key = jax.random.split(key)
        drawn = self._demand(state, hour) + 4 * state.drifts[2]
        level = jnp.clip(state.stored + 0.001 * (2.4 * state.on_its_way[0] - drawn), 0, 7)
        share = action[0] / 100
        kwh = (share * (8 + 0.5 * state.stored) + 4 * share**3) * (1 + 0.02 * jax.random.normal(meter_key))
        on_its_way = jnp.append(state.on_its_way[1:], action)
        return State(level, on_its_way, drifted(drift_key, state.drifts)), {"kwh": kwh}

    def read(self, key: jax.Array, state: State, hour: jax.Array) -> Row:
        level = state.stored + 0.01 * jax.random.normal(key)
        return {"level": level, "demand": self._demand(state, hour), "price": tariff(state, hour)}

    def _demand(self, state: State, hour: jax.Array) -> jax.Array:
        return (60 + 80 * bump(hour, 7.5, 2.5) + 70 * bump(hour, 19, 3)) * jnp.exp(0.1 * state.drifts[0])


class LevelPI:
    def reset(self) -> None:
        self.integral = 0.0

    def __call__(self, observation: np.ndarray) -> list[float]:
        error = 3.5 - observation[0]
        speed = 40 + 35 * error + 0.6 * (self.integral + error)
        if 0 < speed < 100:
            self.integral += error
        return [min(max(speed, 0), 100)]


def cold_store() -> TruePlant:
    return TruePlant(
        ColdStore(),
        Thermostat,
        actions=("compressor",),
        words=("OFF", "LOW", "HIGH"),
        states=("temp",),
        outcomes=("kwh",),
        disturbances=("flow", "price"),
        reward="-kwh * price",
        limits={"temp": (2, 5)},
        seconds=QUARTER_HOUR,
        max_steps=WEEK,
        logged_steps=SIX_MONTHS,
    )


def water_tower() -> TruePlant:
    return TruePlant(
        WaterTower(),
        LevelPI,
        actions=("pump",),
        states=("level",),
        outcomes=("kwh",),
        disturbances=("demand", "price"),
        reward="-kwh * price",
        limits={"level": (1.5, 5.5)},
        seconds=QUARTER_HOUR,
        max_steps=WEEK,
        logged_steps=SIX_MONTHS,
    )
