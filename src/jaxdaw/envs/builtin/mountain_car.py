"""Moore's (1990) mountain car, with the constants of Gymnasium's two versions."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxdaw.core.outputs import Picture
from jaxdaw.envs.builtin.canvas import BLUE, FAINT, GREEN, INK, Canvas

LEFT = -1.2
RIGHT = 0.6
MAX_SPEED = 0.07
GRAVITY = 0.0025
_OBSERVATIONS = Box(np.array([LEFT, -MAX_SPEED], np.float32), np.array([RIGHT, MAX_SPEED], np.float32))

State = Float[Array, "2"]


@dataclass(frozen=True)
class MountainCar:
    """Rock a weak car out of a valley. Each step costs 1."""

    observation_space = _OBSERVATIONS
    action_space = Discrete(3)
    feature_names = ("position", "velocity")
    action_names = ("push_left", "coast", "push_right")
    max_steps = 200
    goal = 0.5

    def reset(self, key: PRNGKeyArray) -> tuple[State, State]:
        return _start(key)

    def step(self, key: PRNGKeyArray, state: State, action: Int[Array, ""]) -> tuple[State, State, float, Array]:
        state, arrived = _drive(state, 0.001 * (action - 1), self.goal)
        return state, state, -1.0, arrived

    def draw(self, state: np.ndarray) -> Picture:
        return _draw(state[0], self.goal)


@dataclass(frozen=True)
class ContinuousMountainCar:
    """Rock a weak car out of a valley. Force has a cost, and arriving pays 100."""

    observation_space = _OBSERVATIONS
    action_space = Box(-1, 1, (1,))
    feature_names = ("position", "velocity")
    action_names = ("force",)
    max_steps = 999
    goal = 0.45

    def reset(self, key: PRNGKeyArray) -> tuple[State, State]:
        return _start(key)

    def step(self, key: PRNGKeyArray, state: State, action: Float[Array, "1"]) -> tuple[State, State, Array, Array]:
        state, arrived = _drive(state, 0.0015 * action[0], self.goal)
        reward = 100.0 * arrived - 0.1 * action[0] ** 2
        return state, state, reward, arrived

    def draw(self, state: np.ndarray) -> Picture:
        return _draw(state[0], self.goal)


def _start(key: PRNGKeyArray) -> tuple[State, State]:
    state = jnp.stack([jax.random.uniform(key, minval=-0.6, maxval=-0.4), 0.0])
    return state, state


def _drive(state: State, push: Float[Array, ""], goal: float) -> tuple[State, Bool[Array, ""]]:
    velocity = jnp.clip(state[1] + push - GRAVITY * jnp.cos(3 * state[0]), -MAX_SPEED, MAX_SPEED)
    position = jnp.clip(state[0] + velocity, LEFT, RIGHT)
    velocity = jnp.where((position <= LEFT) & (velocity < 0), 0, velocity)
    state = jnp.stack([position, velocity])
    arrived = (position >= goal) & (velocity >= 0)
    return state, arrived


def _draw(position: float, goal: float) -> Picture:
    def height(x: float) -> float:
        return 0.3 * np.sin(3 * x)

    canvas = Canvas(x=(LEFT - 0.05, RIGHT + 0.05), y=(-0.4, 0.65))
    canvas.line([(x, height(x)) for x in np.linspace(LEFT, RIGHT, 80)], FAINT, 4)
    top = height(goal) + 0.18
    canvas.line([(goal, height(goal)), (goal, top)], INK, 2)
    canvas.polygon([(goal, top), (goal + 0.09, top - 0.03), (goal, top - 0.06)], GREEN)
    canvas.disc((position, height(position) + 0.05), 0.045, BLUE)
    return canvas.picture()
