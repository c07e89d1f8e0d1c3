"""The built-in environments by id. They are named, not imported, so that listing them needs no JAX."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from jaxdaw.settings.popgym import LEVELS, TASKS

ENTRY_POINT_GROUP = "jaxdaw.envs"


class BuiltIn(NamedTuple):
    location: str
    summary: str
    options: Mapping[str, Any] = {}


BUILT_IN_ENVS = {
    env_id: BuiltIn(f"jaxdaw.envs.builtin.{location}", summary)
    for env_id, location, summary in [
        ("Maze", "maze:Maze", "Cross a random maze. Options: layout, actions, max_steps."),
        ("TMaze", "t_maze:TMaze", "See a cue, walk a corridor, and turn as it said. Options: length."),
        ("CartPole-v1", "cartpole:CartPole", "Balance a pole on a cart."),
        ("Acrobot-v1", "acrobot:Acrobot", "Swing a two-link arm above a line."),
        ("MountainCar-v0", "mountain_car:MountainCar", "Rock a weak car up a hill."),
        ("MountainCarContinuous-v0", "mountain_car:ContinuousMountainCar", "The same, with a throttle."),
        ("Pendulum-v1", "pendulum:Pendulum", "Swing a pendulum up and hold it."),
    ]
} | {
    f"popgym/{name}{level}": BuiltIn(
        f"jaxdaw.envs.builtin.popgym.{task.location}",
        f"{task.summary} Options: {', '.join(f'{key}={value}' for key, value in task.options_at(level).items())}.",
        task.options_at(level),
    )
    for name, task in TASKS.items()
    for level in LEVELS
}
