"""A memory task for the bare presets, on the host, with episodes both shorter and longer than R2D2's sequences."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

DOORS_LAMP = 3


class Corridor(gymnasium.Env):
    """A sign at the start names one of three doors, 3 to 60 steps on. The right door pays 1, so guessing earns 1/3."""

    observation_space = Box(-1, 1, (5,))
    action_space = Discrete(3)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.door, self.left = self.np_random.integers([0, 3], [3, 61])
        return self._view(self.door), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.left -= 1
        lit = DOORS_LAMP if self.left == 1 else None
        terminated = self.left == 0
        reward = float(terminated and action == self.door)
        return self._view(lit), reward, terminated, False, {}

    def _view(self, lit: int | None) -> np.ndarray:
        """The observation has a lamp for each sign, one for the doors, and noise."""
        lamps = [lit == lamp for lamp in range(4)]
        return np.array([*lamps, self.np_random.uniform(-1, 1)], np.float32)
