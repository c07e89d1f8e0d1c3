"""Environments and rules whose scores can be worked out by hand."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.spaces import Box, Dict, Discrete

HOSTILE = """=1+1<img src=x onerror="window.broken=1"><script>window.broken=1 %{y} &amp;"""


class Stall(gymnasium.Env):
    """Three days. Opening earns the day's demand, which is exponential with mean 1, less the rent."""

    observation_space = Dict(demand=Box(0, np.inf, (1,), np.float64), rent=Box(0, 9, (), np.float64))
    action_space = Discrete(2, start=1)
    action_names = ("shut", "open")

    def __init__(self, rent=0.3, colour="red", choices=2):
        self.rent, self.action_space = rent, Discrete(choices, start=1)
        self.action_names = ("shut", "open", "late")[:choices]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day = 0
        return self.observe(), {}

    def step(self, action):
        self.day += 1
        opened, demand = action == 2, self.demand
        info = {"paid": self.rent * opened, "day": self.day, "=note": 1, "text": "a"}
        info |= {"closing": 5} if self.day == 3 and opened else {}
        return self.observe(), (demand - self.rent) * opened, self.day == 3, False, info

    def observe(self):
        self.demand = self.np_random.exponential()
        return {"demand": np.array([self.demand]), "rent": np.float64(self.rent)}


class Steady(Stall):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=0)


class Diary(Stall):
    """It counts through its records, whatever the seed."""

    page = 0

    def reset(self, *, seed=None, options=None):
        self.page += 1
        return super().reset(seed=0)

    def observe(self):
        self.demand = self.page
        return {"demand": np.array([1.0]), "rent": np.float64(self.rent)}


def always(_):
    return 2


def never(_):
    return 1


def if_cheap(seen):
    """In float32 a rent of 0.3 is above 0.3."""
    return 2 if seen["rent"] <= 0.3 else 1


class FirstDay:
    def reset(self):
        self.days = 0

    def __call__(self, _):
        self.days += 1
        return 2 if self.days == 1 else 1


class Tap:
    """A JAX environment whose reward is the action less a noise, which the next observation shows."""

    observation_space, action_space, max_steps = Box(-9, 9, (1,)), Box(10, 1000, (1,)), 4
    feature_names = ("reward",)

    def reset(self, key):
        return (noise := jax.random.normal(key, (1,))), noise

    def step(self, key, state, action):
        noise = jax.random.normal(key, (1,))
        return noise, noise, action[0] - noise[0], noise[0] > 1

    def info(self, state):
        return {"noise": state[0], "pair": jnp.zeros(2)}

    def draw(self, state):
        return np.zeros((8, 8, 3), np.uint8)


def steady(_):
    return 10.1


class Pole(CartPoleEnv):
    """Thirty steps at most, each of which earns the prize."""

    feature_names = (HOSTILE, "velocity", "angle", "angular_velocity")

    def __init__(self, prize=1):
        super().__init__()
        self.prize = prize

    def reset(self, **arguments):
        self.steps = 0
        return super().reset(**arguments)

    def step(self, action):
        self.steps += 1
        observation, _, fallen, _, _ = super().step(action)
        return observation, self.prize, fallen, self.steps == 30, {HOSTILE: action}


def if_positive(seen):
    return int(seen[0] > 0)


def lean(seen):
    return int(seen[2] + seen[3] > 0)


class Trap(gymnasium.Env):
    """One step. Being bold gains `gain` and a noise, but in a square of 1% it loses 10 and heats to 100."""

    observation_space, action_space = Box(0, 100, (1,)), Discrete(2)
    feature_names = ("heat",)

    def __init__(self, x=0.0, y=0.0, gain=1.0):
        self.is_trap, self.gain = 0.6 < x < 0.7 and 0.2 < y < 0.3, gain

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        luck, noise = self.np_random.normal(size=2)
        reward = 50 * luck + action * (0.2 * noise + (-10 if self.is_trap else self.gain))
        return np.float32([100 if action and self.is_trap else 20]), reward, True, False, {}


class JaxTrap:
    observation_space, action_space, feature_names = Trap.observation_space, Trap.action_space, Trap.feature_names
    limits = ("heat <= 80",)

    def __init__(self, x=0.0, y=0.0):
        self.x, self.y = x, y

    def reset(self, key):
        return jnp.zeros(()), jnp.zeros(1)

    def step(self, key, state, action):
        is_trap = (self.x > 0.6) & (self.x < 0.7) & (self.y > 0.2) & (self.y < 0.3)
        luck, noise = jax.random.normal(key, (2,))
        return state, jnp.array([20.0 + 80 * action * is_trap]), 50 * luck + action * (1 + noise), True


def bold(_):
    return 1


def timid(_):
    return 0
