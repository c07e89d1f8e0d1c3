"""A pendulum to swing up, with the constants of Gymnasium's Pendulum-v1."""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box
from jaxtyping import Array, Float, PRNGKeyArray

from jaxdaw.core.outputs import Picture
from jaxdaw.envs.builtin.canvas import INK, ORANGE, Canvas

GRAVITY = 10.0
SECONDS = 0.05
MAX_SPIN = 8.0
MAX_TORQUE = 2.0
_BOUND = np.array([1, 1, MAX_SPIN], np.float32)

State = Float[Array, "2"]
"""The angle from upright, and the angular velocity."""


@dataclass(frozen=True)
class Pendulum:
    """Swing a pendulum upright and hold it there, with little torque."""

    observation_space = Box(-_BOUND, _BOUND)
    action_space = Box(-MAX_TORQUE, MAX_TORQUE, (1,))
    feature_names = ("cos_angle", "sin_angle", "angular_velocity")
    action_names = ("torque",)
    max_steps = 200

    def reset(self, key: PRNGKeyArray) -> tuple[State, Float[Array, "3"]]:
        state = jax.random.uniform(key, (2,), minval=-1) * jnp.array([math.pi, 1])
        return state, _observe(state)

    def step(self, key: PRNGKeyArray, state: State, action: Float[Array, "1"]) -> tuple[State, Array, Array, bool]:
        angle, spin = state
        torque = action[0]
        from_upright = (angle + math.pi) % (2 * math.pi) - math.pi
        cost = from_upright**2 + 0.1 * spin**2 + 0.001 * torque**2
        spin = jnp.clip(spin + SECONDS * (1.5 * GRAVITY * jnp.sin(angle) + 3 * torque), -MAX_SPIN, MAX_SPIN)
        state = jnp.stack([angle + SECONDS * spin, spin])
        return state, _observe(state), -cost, False

    def draw(self, state: np.ndarray) -> Picture:
        tip = (-math.sin(state[0]), math.cos(state[0]))
        canvas = Canvas(x=(-1.4, 1.4), y=(-1.4, 1.4), width=400)
        canvas.line([(0, 0), tip], ORANGE, 14)
        canvas.disc(tip, 0.05, ORANGE)
        canvas.disc((0, 0), 0.07, INK)
        return canvas.picture()


def _observe(state: State) -> Float[Array, "3"]:
    return jnp.stack([jnp.cos(state[0]), jnp.sin(state[0]), state[1]])
