"""Sutton's (1996) acrobot, with the constants of Gymnasium's Acrobot-v1."""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxdaw.core.outputs import Picture
from jaxdaw.envs.builtin.canvas import BLUE, GREEN, INK, ORANGE, Canvas

GRAVITY = 9.8
SECONDS = 0.2
_MAX_SPINS = np.array([4 * math.pi, 9 * math.pi], np.float32)
_BOUND = np.concatenate([np.ones(4, np.float32), _MAX_SPINS])

State = Float[Array, "4"]
"""The shoulder's and elbow's angles, then their angular velocities."""


@dataclass(frozen=True)
class Acrobot:
    """Swing the tip of a two-link arm above the line, with a motor at the elbow only."""

    observation_space = Box(-_BOUND, _BOUND)
    action_space = Discrete(3)
    feature_names = ("cos_shoulder", "sin_shoulder", "cos_elbow", "sin_elbow", "shoulder_spin", "elbow_spin")
    action_names = ("torque_negative", "torque_none", "torque_positive")
    max_steps = 500

    def reset(self, key: PRNGKeyArray) -> tuple[State, Float[Array, "6"]]:
        state = jax.random.uniform(key, (4,), minval=-0.1, maxval=0.1)
        return state, _observe(state)

    def step(self, key: PRNGKeyArray, state: State, action: Int[Array, ""]) -> tuple[State, Array, Array, Array]:
        # Fourth-order Runge-Kutta as a loop: unrolled, XLA repeats each stage inside the next.
        def stage(slope: State, reach: Array) -> tuple[State, State]:
            slope = _slope(state + reach * SECONDS * slope, action - 1.0)
            return slope, slope

        _, slopes = jax.lax.scan(stage, jnp.zeros(4), jnp.array([0, 0.5, 0.5, 1]))
        change = SECONDS / 6 * (slopes[0] + 2 * (slopes[1] + slopes[2]) + slopes[3])
        angles, spins = jnp.split(state + change, 2)
        angles = (angles + math.pi) % (2 * math.pi) - math.pi
        state = jnp.concatenate([angles, jnp.clip(spins, -_MAX_SPINS, _MAX_SPINS)])
        terminated = -jnp.cos(angles[0]) - jnp.cos(angles.sum()) > 1
        return state, _observe(state), terminated - 1.0, terminated

    def draw(self, state: np.ndarray) -> Picture:
        elbow = (math.sin(state[0]), -math.cos(state[0]))
        tip = (elbow[0] + math.sin(state[0] + state[1]), elbow[1] - math.cos(state[0] + state[1]))
        canvas = Canvas(x=(-2.3, 2.3), y=(-2.3, 2.3), width=400)
        canvas.line([(-2.3, 1), (2.3, 1)], GREEN, 2)
        canvas.line([(0, 0), elbow], BLUE, 12)
        canvas.line([elbow, tip], ORANGE, 12)
        for joint in ((0, 0), elbow):
            canvas.disc(joint, 0.1, INK)
        return canvas.picture()


def _observe(state: State) -> Float[Array, "6"]:
    shoulder, elbow, *spins = state
    return jnp.stack([jnp.cos(shoulder), jnp.sin(shoulder), jnp.cos(elbow), jnp.sin(elbow), *spins])


def _slope(state: State, torque: Float[Array, ""]) -> State:
    """The state's rate of change. Each link has unit mass, length and inertia, and its centre of mass in the middle."""
    shoulder, elbow, shoulder_spin, elbow_spin = state
    inertia = 3.5 + jnp.cos(elbow)
    coupling = 1.25 + jnp.cos(elbow) / 2
    sin = jnp.sin(elbow)
    on_elbow = GRAVITY / 2 * jnp.sin(shoulder + elbow)
    on_shoulder = 1.5 * GRAVITY * jnp.sin(shoulder) + on_elbow - sin * elbow_spin * (elbow_spin / 2 + shoulder_spin)
    drive = torque + coupling / inertia * on_shoulder - sin * shoulder_spin**2 / 2 - on_elbow
    elbow_rate = drive / (1.25 - coupling**2 / inertia)
    shoulder_rate = -(coupling * elbow_rate + on_shoulder) / inertia
    return jnp.stack([shoulder_spin, elbow_spin, shoulder_rate, elbow_rate])
