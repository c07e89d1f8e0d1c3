"""A tank for both back ends, and an agent that keeps every step that it is shown."""

from typing import ClassVar

import equinox as eqx
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box

import jaxdaw
from jaxdaw.core.steps import blank_transition, repeated

TICKS = 40


class Tank:
    """It shows the valve that it was last given. An episode is cut after 7 steps, or ends if the tank is full."""

    observation_space = Box(-np.inf, np.inf, (3,))
    action_space = Box(1, 9, (1,))
    feature_names = ("level", "target", "seen valve")
    action_names = ("valve",)
    max_steps = 7

    def reset(self, key):
        state = jnp.append(jax.random.uniform(key, (2,), minval=0, maxval=20), 0)
        return state, state

    def step(self, key, state, action):
        state = jnp.array([state[0] + (action[0] - 5) / 4, state[1], action[0]])
        return state, state, -jnp.abs(state[0] - state[1]), state[0] > 17


class HostTank(gymnasium.Env):
    observation_space = Tank.observation_space
    action_space = Tank.action_space
    feature_names = Tank.feature_names
    action_names = Tank.action_names

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.float32([*self.np_random.uniform(0, 20, 2), 0])
        self.steps = 0
        return self.state, {}

    def step(self, action):
        level, target, _ = self.state
        self.state = np.float32([level + (action[0] - 5) / 4, target, action[0]])
        self.steps += 1
        return self.state, -float(abs(self.state[0] - target)), bool(self.state[0] > 17), self.steps == 7, {}


class Worn(Tank):
    limits = ("4 <= level <= 12",)

    def info(self, state):
        return {"wear": state[2] / 8, "zones": state[:2]}


class HostWorn(HostTank):
    limits = Worn.limits

    def step(self, action):
        *result, _ = super().step(action)
        return *result, {"wear": self.state[2] / 8, "zones": self.state[:2]}


def opening(observation, gain=0.5):
    return [1 + gain]


class Wavy(eqx.Module):
    """Its action depends on every feature, and jumps about."""

    weights: jnp.ndarray

    def blank_memory(self, batch):
        return None

    def __call__(self, memory, percept, key):
        features = jnp.concatenate(percept.observation, axis=1)
        return None, jnp.tanh(features @ self.weights)[:, None] * jnp.where(features[:, 2:3] > 5, -1.5, 1.5)


@jaxdaw.settings_class
class Keeper:
    """Keeps its steps, and learns nothing."""

    name: ClassVar[str] = "keeper"
    implementation: ClassVar[str] = "tracked_tank:KeeperAgent"

    envs: int = jaxdaw.setting(2, "Parallel copies.")


class KeeperAgent:
    metrics = ("loss",)
    pace = jaxdaw.RegularPace()

    def __init__(self, settings, spaces, parts):
        self.envs = settings.envs
        self.spaces = spaces
        self.policy = Wavy(np.linspace(0.005, 0.02, spaces.size, dtype=np.float32))

    def init(self, key):
        return repeated(repeated(blank_transition(self.spaces), self.envs), TICKS)

    def act(self, state, percept, clock, key):
        return state, self.policy(None, percept, key)[1]

    def observe(self, state, transitions, clock):
        return jax.tree.map(lambda kept, new: kept.at[clock.tick].set(new), state, transitions)

    def learn(self, state, clock, key):
        return state, {"loss": jnp.float32(0)}

    def updates(self, state):
        return jnp.int32(0)

    def policies(self, state):
        return {"main": self.policy}
