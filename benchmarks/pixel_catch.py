"""A small game in Atari's format: a ball falls at a slant, and a paddle must be under it when it lands."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

from jaxdaw.envs.frame_stack import FrameStack

CELLS, PIXELS = 7, 12


class PixelCatch(gymnasium.Env):
    """One image does not show which way the ball is going, so the stack matters. Random play scores about -0.7."""

    observation_space, action_space = Box(0, 255, (84, 84, 4), np.uint8), Discrete(3)

    def __init__(self) -> None:
        self.frame_stack = FrameStack(4)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.row, self.column, self.paddle = 0, int(self.np_random.integers(CELLS)), CELLS // 2
        self.drift = int(self.np_random.integers(-1, 2))
        self.frame_stack.clear()
        return self._observe(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.paddle = min(max(self.paddle + action - 1, 0), CELLS - 1)
        self.row, self.column = self.row + 1, (self.column + self.drift) % CELLS
        landed = self.row == CELLS - 1
        return self._observe(), landed * (1.0 if self.paddle == self.column else -1.0), landed, False, {}

    def _observe(self) -> np.ndarray:
        cells = np.zeros((CELLS, CELLS), np.uint8)
        cells[-1, self.paddle], cells[self.row, self.column] = 160, 255
        return self.frame_stack.push(cells.repeat(PIXELS, axis=0).repeat(PIXELS, axis=1))
