"""Your own Gymnasium environment, with a Dict observation and an action mask.

python gymnasium_environment.py
jaxdaw train dqn --env gymnasium_environment:Corridor-v0
"""

from typing import Any

import gymnasium
from gymnasium.spaces import Dict, Discrete

import jaxdaw

LENGTH = 6


class Corridor(gymnasium.Env):
    """Walk to the marked door, and open it."""

    observation_space = Dict({"position": Discrete(LENGTH), "door": Discrete(LENGTH)})
    action_space = Discrete(3, start=-1)  # Left, open, right.

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        self.position, self.door = self.np_random.integers(LENGTH, size=2)
        return self._observation(), {}

    def step(self, action: int) -> tuple[dict, float, bool, bool, dict]:
        self.position += action
        opened = action == 0
        reward = 1.0 if opened and self.position == self.door else 0.0
        return self._observation(), reward, opened, False, {}

    def action_masks(self) -> list[bool]:
        return [self.position > 0, True, self.position < LENGTH - 1]

    def _observation(self) -> dict:
        return {"position": self.position, "door": self.door}


gymnasium.register("Corridor-v0", entry_point=Corridor, max_episode_steps=20)

if __name__ == "__main__":
    policy = jaxdaw.train("dqn", env="Corridor-v0", steps=20_000).policy()
    print("actions:", [policy({"position": at, "door": 2}, action_mask=[1, 1, 1]) for at in (1, 2, 3)])
