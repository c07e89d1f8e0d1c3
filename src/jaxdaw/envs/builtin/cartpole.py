"""The cart and pole of Barto, Sutton and Anderson (1983), with the constants of Gymnasium's CartPole-v1."""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxdaw.core.outputs import Picture
from jaxdaw.envs.builtin.canvas import BLUE, FAINT, INK, ORANGE, Canvas

GRAVITY = 9.8
FORCE = 10.0
SECONDS = 0.02
TOTAL_MASS = 1.1
POLE_MASS = 0.1
HALF_POLE = 0.5
MAX_POSITION = 2.4
MAX_ANGLE = math.radians(12)
_BOUND = np.array([2 * MAX_POSITION, np.inf, 2 * MAX_ANGLE, np.inf], np.float32)

State = Float[Array, "4"]


@dataclass(frozen=True)
class CartPole:
    """Keep a pole upright by pushing the cart that it stands on."""

    observation_space = Box(-_BOUND, _BOUND)
    action_space = Discrete(2)
    feature_names = ("position", "velocity", "angle", "angular_velocity")
    action_names = ("push_left", "push_right")
    max_steps = 500

    def reset(self, key: PRNGKeyArray) -> tuple[State, State]:
        state = jax.random.uniform(key, (4,), minval=-0.05, maxval=0.05)
        return state, state

    def step(self, key: PRNGKeyArray, state: State, action: Int[Array, ""]) -> tuple[State, State, float, Array]:
        _, velocity, angle, spin = state
        sin = jnp.sin(angle)
        cos = jnp.cos(angle)
        force = jnp.where(action == 1, FORCE, -FORCE)
        push = (force + POLE_MASS * HALF_POLE * spin**2 * sin) / TOTAL_MASS
        spin_rate = (GRAVITY * sin - cos * push) / (HALF_POLE * (4 / 3 - POLE_MASS * cos**2 / TOTAL_MASS))
        acceleration = push - POLE_MASS * HALF_POLE * spin_rate * cos / TOTAL_MASS
        state = state + SECONDS * jnp.stack([velocity, acceleration, spin, spin_rate])
        terminated = (jnp.abs(state[0]) > MAX_POSITION) | (jnp.abs(state[2]) > MAX_ANGLE)
        return state, state, 1.0, terminated

    def draw(self, state: np.ndarray) -> Picture:
        position, _, angle, _ = state
        canvas = Canvas(x=(-2.7, 2.7), y=(-0.7, 1.8))
        canvas.line([(-MAX_POSITION, 0), (MAX_POSITION, 0)], FAINT, 3)
        canvas.rectangle(position - 0.25, position + 0.25, -0.12, 0.12, BLUE)
        canvas.line([(position, 0), (position + math.sin(angle), math.cos(angle))], ORANGE, 7)
        canvas.disc((position, 0), 0.05, INK)
        return canvas.picture()
