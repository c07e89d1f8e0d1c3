"""Plants of target-gym under their tuned PIDs. The cost is the tracking error, and the limits are the trips.

In a run, each set point holds for as long as one of target-gym's episodes.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from target_gym.registry import REGISTRY

from true_plants.plant import Row, TruePlant

_LEFT_OUT = "_"


class Entry(NamedTuple):
    observation: str
    """A name for each of target-gym's observations. Those that only echo an action or the hour are left out."""
    disturbances: str
    actions: str
    reward: str
    limits: dict[str, tuple[float, float]]
    seconds: float
    set_points: int = 2


ENTRIES = {
    "cstr": Entry("conc temp target", "target", "cooling", "-abs(conc - target)", {"temp": (300, 350)}, 15),
    "hvac": Entry(
        "air outdoor heat sun _ _ target", "outdoor sun target", "heater", "-abs(air - target)", {"air": (5, 35)}, 900
    ),
    "cement_kiln": Entry(
        "lime burning exhaust inlet feed _ _ target",
        "feed target",
        "fuel speed",
        "-abs(lime - target)",
        {"burning": (1620, 1900)},
        30,
    ),
    "boiler_drum": Entry(
        "level pressure steam _ _ _ target",
        "steam target",
        "fuel feedwater",
        "-20 * abs(level) - abs(pressure - target)",
        {"level": (-0.25, 0.25), "pressure": (65, 105)},
        2,
    ),
    "ph_neutralization": Entry("ph _ target", "target", "base", "-abs(ph - target)", {"ph": (2, 12)}, 5),
    "distillation": Entry(
        "top bottom _ _ top_target bottom_target",
        "top_target bottom_target",
        "reflux boilup",
        "-abs(top - top_target) - abs(bottom - bottom_target)",
        {"top": (0.9, 1), "bottom": (0, 0.1)},
        60,
        set_points=1,  # Its PID often trips the column after a change.
    ),
    "four_tank": Entry(
        "h1 h2 h3 h4 target1 target2",
        "target1 target2",
        "pump1 pump2",
        "-abs(h1 - target1) - abs(h2 - target2)",
        dict.fromkeys(("h1", "h2", "h3", "h4"), (0.05, 1.5)),
        1,
    ),
    "glass_furnace": Entry(
        "crown preheat _ reversal target",
        "reversal target",
        "fuel",
        "-abs(crown - target)",
        {"crown": (1427, 1677)},
        30,
        set_points=1,  # Its set point has a schedule of its own.
    ),
    "wind_turbine": Entry(
        "rpm blades load power target", "target", "pitch torque", "-abs(power - target)", {"rpm": (4.84, 15.125)}, 0.25
    ),
    "battery": Entry(
        "charge volts temp power target",
        "target",
        "demand",
        "-abs(power - target)",
        {"charge": (0.05, 0.95), "temp": (0, 60)},
        5,
        set_points=1,  # Its set point has a schedule of its own.
    ),
    "first_order": Entry("value target", "target", "drive", "-abs(value - target)", {"value": (-3, 3)}, 1),
    "plane": Entry(
        "speed altitude climb attitude turning path target engine elevator cruise",
        "target cruise",
        "throttle stick",
        "-abs(altitude - target)",
        {"altitude": (0, 12_191)},
        1,
        set_points=1,  # Its set point follows from one that is drawn at the start.
    ),
}


class State(NamedTuple):
    inner: Any
    has_tripped: jax.Array


class TargetGym:
    """A plant that trips stays as it then was, outside its limits, so that a trip never ends the cost."""

    def __init__(self, name: str) -> None:
        self.env = REGISTRY[name].make_env()
        self.params = REGISTRY[name].make_test_params()
        self.names = ENTRIES[name].observation.split()

    def reset(self, key: jax.Array) -> State:
        return State(self.env.reset_env(key, self.params)[1], jnp.bool_(False))

    def step(self, key: jax.Array, state: State, action: jax.Array, hour: jax.Array) -> tuple[State, Row]:
        step_key, target_key = jax.random.split(key)
        _, inner, _, trips, _ = self.env.step_env(step_key, state.inner, action / 50 - 1, self.params)
        inner = _where(inner.time == self.params.max_steps_in_episode, self._retargeted(target_key, inner), inner)
        return _where(state.has_tripped, state, State(inner, trips)), {}

    def read(self, key: jax.Array, state: State, hour: jax.Array) -> Row:
        observation = self.env.get_obs(state.inner, self.params)
        return {name: value for name, value in zip(self.names, observation, strict=True) if name != _LEFT_OUT}

    def _retargeted(self, key: jax.Array, inner: Any) -> Any:
        fresh = vars(self.reset(key).inner)
        return inner.replace(**{name: fresh[name] for name in fresh if name.startswith(("target_", "setpoint_"))})


class TunedPID:
    def __init__(self, name: str, feature_names: tuple[str, ...]) -> None:
        self.pid = REGISTRY[name].make_pid()
        self.names = ENTRIES[name].observation.split()
        self.feature_names = feature_names

    def reset(self) -> None:
        self.pid.reset()

    def __call__(self, observation: np.ndarray) -> np.ndarray:
        readings = dict(zip(self.feature_names, observation, strict=True))
        act = self.pid if callable(self.pid) else self.pid.step
        action = act(np.array([readings.get(name, 0) for name in self.names]))
        return 50 * (1 + np.atleast_1d(action).clip(-1, 1))


def outside_plant(name: str) -> TruePlant:
    entry = ENTRIES[name]
    physics = TargetGym(name)
    disturbances = tuple(entry.disturbances.split())
    states = tuple(each for each in physics.names if each not in (*disturbances, _LEFT_OUT))
    steps = entry.set_points * int(physics.params.max_steps_in_episode)
    return TruePlant(
        physics,
        functools.partial(TunedPID, name, (*states, *disturbances, "hour")),
        actions=tuple(entry.actions.split()),
        states=states,
        disturbances=disturbances,
        reward=entry.reward,
        limits=entry.limits,
        seconds=entry.seconds,
        max_steps=steps,
        logged_steps=steps,
        starts_at_midnight=name == "hvac",
    )


def _where(condition: jax.Array, chosen: Any, otherwise: Any) -> Any:
    return jax.tree.map(functools.partial(jnp.where, condition), chosen, otherwise)
