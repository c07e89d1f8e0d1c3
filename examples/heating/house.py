"""A house with a heat pump, for one day, and the thermostat that it has now."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

KILOWATTS = (0.0, 1.5, 4.0)
DEGREES_AN_HOUR = (0.0, 1.3, 3.0)
PEAK_HOURS = {"evening": range(16, 21), "night": range(5)}


class House(gymnasium.Env):
    """Keep it between 19 and 24 degrees, and pay little. Power costs four times as much at the peak."""

    observation_space = Dict(
        hour=Box(0, 24, ()), indoors=Box(-20, 50, ()), outdoors=Box(-40, 40, ()), price=Box(0, 1, ())
    )
    action_space = Discrete(3)
    feature_names = ("hour", "indoors", "outdoors", "price")
    action_names = ("off", "low", "high")

    def __init__(self, peak: str = "evening", weather: float = 6.0) -> None:
        self.peak_hours = PEAK_HOURS[peak]
        self.weather = weather

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        self.hour = 0
        self.indoors = self.np_random.uniform(19, 21)
        self.day_mean = self.np_random.normal(self.weather, 3)
        return self._observe(), {}

    def step(self, action: int) -> tuple[dict, float, bool, bool, dict]:
        cost = self.price * KILOWATTS[action]
        through_walls = 0.06 * (self.outdoors - self.indoors)
        self.indoors += DEGREES_AN_HOUR[action] + through_walls + self.np_random.normal(0, 0.1)
        self.hour += 1
        discomfort = max(19 - self.indoors, 0) + max(self.indoors - 24, 0)
        reward = -cost - discomfort
        terminated = self.hour == 24
        return self._observe(), reward, terminated, False, {"cost": cost, "discomfort": discomfort}

    def _observe(self) -> dict:
        self.outdoors = self.day_mean - 4 * np.cos((self.hour - 3) * np.pi / 12)
        self.price = 0.6 if self.hour in self.peak_hours else 0.15
        return {name: np.float32(getattr(self, name)) for name in self.feature_names}


def thermostat(observation: dict) -> int:
    """Heats hard below 19.2 degrees, and gently below 20.2."""
    if observation["indoors"] < 19.2:
        return 2
    if observation["indoors"] < 20.2:
        return 1
    return 0
