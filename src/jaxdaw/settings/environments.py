"""The built-in environments by id. They are named, not imported, so that listing them needs no JAX."""

from typing import NamedTuple

ENTRY_POINT_GROUP = "jaxdaw.envs"


class BuiltIn(NamedTuple):
    location: str
    summary: str


BUILT_IN_ENVS = {
    env_id: BuiltIn(f"jaxdaw.envs.builtin.{location}", summary)
    for env_id, location, summary in [
        ("Maze", "maze:Maze", "Cross a random maze. Options: layout, actions, max_steps."),
        ("CartPole-v1", "cartpole:CartPole", "Balance a pole on a cart."),
        ("Acrobot-v1", "acrobot:Acrobot", "Swing a two-link arm above a line."),
        ("MountainCar-v0", "mountain_car:MountainCar", "Rock a weak car up a hill."),
        ("MountainCarContinuous-v0", "mountain_car:ContinuousMountainCar", "The same, with a throttle."),
        ("Pendulum-v1", "pendulum:Pendulum", "Swing a pendulum up and hold it."),
    ]
}
