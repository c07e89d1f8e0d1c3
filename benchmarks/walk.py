"""One small task, for JAX and for Gymnasium, that has everything an evaluation can touch, and two rules that play it.

A walker on a line is pushed about by noise, and is paid for staying near the middle. The task has an option, an action
mask, entries in `info`, a picture, and episodes that both terminate and are cut off.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete

OBSERVATIONS = Box(-2, 2, (2,))
MAX_STEPS = 25
STRIDE = 0.2
STAY = 1


def picture_of(position: float) -> np.ndarray:
    picture = np.zeros((4, 41, 3), np.uint8)
    picture[:, round(20 + 10 * position)] = 255
    return picture


@dataclass(frozen=True)
class Walk:
    """The task as a JAX environment. Its state is the position and the last move."""

    noise: float = 0.2
    observation_space = OBSERVATIONS
    action_space = Discrete(3)
    max_steps = MAX_STEPS

    def reset(self, key: jax.Array) -> tuple:
        state = jax.random.uniform(key, (2,), minval=-0.5, maxval=0.5)
        return state, state

    def step(self, key: jax.Array, state: jax.Array, action: jax.Array) -> tuple:
        move = STRIDE * (action - STAY) + self.noise * jax.random.uniform(key, minval=-1)
        position = state[0] + move
        state = jnp.array([position, move])
        return state, state, 1 - jnp.abs(position), jnp.abs(position) > 1

    def action_mask(self, state: jax.Array) -> jax.Array:
        return jnp.array([state[1] > -0.2, True, state[1] < 0.2])

    def info(self, state: jax.Array) -> dict[str, jax.Array]:
        return {"position": state[0], "effort": jnp.abs(state[1])}

    def draw(self, state: np.ndarray) -> np.ndarray:
        return picture_of(float(state[0]))


class HostWalk(gymnasium.Env):
    """The task as a Gymnasium environment."""

    metadata: ClassVar = {"render_modes": ["rgb_array"]}
    observation_space = OBSERVATIONS
    action_space = Discrete(3)

    def __init__(self, noise: float = 0.2, render_mode: str | None = None) -> None:
        self.noise = noise
        self.render_mode = render_mode

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.steps = 0
        self.state = self.np_random.uniform(-0.5, 0.5, 2).astype(np.float32)
        return self.state, self._info()

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        move = STRIDE * (action - STAY) + self.noise * self.np_random.uniform(-1, 1)
        position = float(self.state[0] + move)
        self.steps += 1
        self.state = np.array([position, move], np.float32)
        return self.state, 1 - abs(position), abs(position) > 1, self.steps == MAX_STEPS, self._info()

    def render(self) -> np.ndarray:
        return picture_of(float(self.state[0]))

    def _info(self) -> dict[str, Any]:
        position, move = self.state
        return {"position": position, "effort": abs(move), "action_mask": np.array([move > -0.2, True, move < 0.2])}


def homeward(observation: np.ndarray, action_mask: np.ndarray) -> int:
    """Steps toward the middle, where that is allowed."""
    action = 0 if observation[0] > 0 else 2
    return action if action_mask[action] else STAY


class Patient:
    """A rule with a state: it stays until it has missed enough reward, and then steps toward the middle."""

    def reset(self) -> None:
        self.missed = 0.0

    def __call__(self, observation: np.ndarray, reward: float, action_mask: np.ndarray) -> int:
        self.missed += 1 - reward
        if self.missed < 1:
            return STAY
        self.missed = 0.0
        return homeward(observation, action_mask)
