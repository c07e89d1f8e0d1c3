"""The built-in environments by id. They are named, not imported, so that listing them needs no JAX."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from jaxdaw.settings.popgym import LEVELS, TASKS

ENTRY_POINT_GROUP = "jaxdaw.envs"
_HOME = "jaxdaw.envs.builtin"


class BuiltIn(NamedTuple):
    """A built-in environment: its class as `module:Name`, its line in `jaxdaw list`, and its options."""

    location: str
    summary: str
    options: Mapping[str, Any] = {}


def _popgym_envs() -> dict[str, BuiltIn]:
    envs = {}
    for name, task in TASKS.items():
        for level in LEVELS:
            options = task.options_at(level)
            listed = ", ".join(f"{key}={value}" for key, value in options.items())
            summary = f"{task.summary} Options: {listed}."
            envs[f"popgym/{name}{level}"] = BuiltIn(f"{_HOME}.popgym.{task.location}", summary, options)
    return envs


BUILT_IN_ENVS = {
    "Maze": BuiltIn(f"{_HOME}.maze:Maze", "Cross a random maze. Options: layout, actions, max_steps."),
    "TMaze": BuiltIn(f"{_HOME}.t_maze:TMaze", "See a cue, walk a corridor, and turn as it said. Options: length."),
    "CartPole-v1": BuiltIn(f"{_HOME}.cartpole:CartPole", "Balance a pole on a cart."),
    "Acrobot-v1": BuiltIn(f"{_HOME}.acrobot:Acrobot", "Swing a two-link arm above a line."),
    "MountainCar-v0": BuiltIn(f"{_HOME}.mountain_car:MountainCar", "Rock a weak car up a hill."),
    "MountainCarContinuous-v0": BuiltIn(f"{_HOME}.mountain_car:ContinuousMountainCar", "The same, with a throttle."),
    "Pendulum-v1": BuiltIn(f"{_HOME}.pendulum:Pendulum", "Swing a pendulum up and hold it."),
    **_popgym_envs(),
}
