"""CartPole as a user might write it: its own class, whose observation is a Dict of arrays and a choice."""

from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.envs.classic_control import CartPoleEnv


class DictCartPole(CartPoleEnv):
    def __init__(self) -> None:
        super().__init__()
        pair = spaces.Box(-np.inf, np.inf, (2,))
        self.observation_space = spaces.Dict({"cart": pair, "pole": pair, "side": spaces.Discrete(2)})

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        self.steps = 0
        state, info = super().reset(seed=seed, options=options)
        return named(state), info

    def step(self, action: int) -> tuple:
        self.steps += 1
        state, reward, terminated, _, info = super().step(action)
        return named(state), reward, terminated, self.steps == 500, info


def named(state: np.ndarray) -> dict[str, Any]:
    return {"cart": state[:2], "pole": state[2:], "side": int(state[0] > 0)}
