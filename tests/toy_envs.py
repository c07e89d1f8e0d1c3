"""Tiny tasks whose right answers are known."""

import contextlib
import os
import signal
import sys
import time
from pathlib import Path
from typing import ClassVar

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple


class Steady:
    """Reward 1 for ever, cut after 5 steps, with no clock in view. With `ends`, each step terminates."""

    observation_space = Box(0, 1, (1,))
    action_space = Discrete(2)
    max_steps = 5

    def __init__(self, ends=False):
        self.ends = ends

    def reset(self, key):
        return (), jnp.ones(1)

    def step(self, key, state, action):
        return (), jnp.ones(1), 1.0, self.ends


class Counting:
    """Shows and pays its step count. Action 1 terminates, and the third step truncates."""

    observation_space = Box(0, 3, (1,))
    action_space = Discrete(2)
    max_steps = 3

    def reset(self, key):
        return jnp.int32(0), jnp.zeros(1)

    def step(self, key, count, action):
        return count + 1, jnp.ones(1) + count, 1.0 + count, action == 1


class Chain(Counting):
    """Like `Counting`, but the third step terminates."""

    def step(self, key, count, action):
        return count + 1, jnp.ones(1) + count, 1.0 + count * action, count == 2


class ShortOrLong(Steady):
    """Episodes last 1 or 100 steps, at equal odds."""

    max_steps = None

    def reset(self, key):
        return jnp.where(jax.random.bernoulli(key), 1, 100), jnp.ones(1)

    def step(self, key, left, action):
        return left - 1, jnp.ones(1), 1.0, left == 1


class Spoiling(Counting):
    """Its 30th reward is NaN, until the class is mended."""

    max_steps, broken = 50, True

    def step(self, key, count, action):
        return count + 1, jnp.zeros(1), jnp.where((count == 29) & self.broken, jnp.nan, 1.0), False


class HostCounting(gymnasium.Env):
    observation_space = Box(0, 3, (1,))
    action_space = Discrete(2)
    # It is then not stepped ahead of a run, which would set off the faults of its subclasses.
    action_masks = False

    def __init__(self):
        self.shown = np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        # One array is reused on purpose: an adapter must copy it before the reset overwrites it.
        self.shown[:] = 0
        return self.shown, {}

    def step(self, action):
        self.shown += 1
        return self.shown, float(self.shown[0]), bool(action == 1), False, {}


class Faulty(HostCounting):
    """Goes wrong on each copy's 20th step, while a file called `broken` exists."""

    def __init__(self, fault):
        super().__init__()
        self.fault, self.steps = fault, 0

    def step(self, action):
        self.steps += 1
        observation, reward = np.zeros(1), 1.0
        if self.steps == 20 and os.path.exists("broken"):  # noqa: PTH110
            match self.fault:
                case "raises":
                    raise KeyError("no such wheel")
                case "exits":
                    sys.exit()
                case "dies":
                    os.kill(os.getpid(), signal.SIGKILL)
                case "nan":
                    observation[0] = np.nan
                case "nan_reward":
                    reward = np.nan
                case "shape":
                    observation = np.zeros(2)
        return observation, reward, False, self.steps % 4 == 0, {}


class Dawdling(HostCounting):
    """Episodes of 4 slow steps. It notes its process in `pids`, and files tell it to die once or to hang."""

    def __init__(self, folder="."):
        super().__init__()
        self.folder, self.steps = Path(folder), 0
        (self.folder / "pids").mkdir(exist_ok=True)
        (self.folder / "pids" / str(os.getpid())).touch()

    def step(self, action):
        self.steps += 1
        time.sleep(0.003)
        while (self.folder / "hang").exists():
            (self.folder / "hung").touch()
            time.sleep(0.1)
        with contextlib.suppress(FileNotFoundError):
            (self.folder / f"die-at-{self.steps}").unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        self.shown += 0.5
        return self.shown, 1.0, bool(self.shown[0] == 2), False, {}


class Quiz(gymnasium.Env):
    """One step. The observation hides a bit in the given space, and the best action depends on it."""

    SHOWN: ClassVar = {
        "discrete": (Discrete(2, start=10), lambda bit: 10 + bit),
        "nested": (
            Dict(
                {
                    "pair": Tuple([Discrete(2, start=-1), Box(-np.inf, np.inf, (2, 2), np.float64)]),
                    "grid": MultiDiscrete([[2, 3], [4, 2]], start=[[0, 0], [-2, 5]]),
                    "flags": MultiBinary(3),
                    "level": Box(0, 9, (), np.int64),
                }
            ),
            lambda bit: {
                "pair": (-1, np.full((2, 2), 1e3)),
                "grid": np.array([[1, 2], [-2, 5 + bit]]),
                "flags": np.ones(3, np.int8),
                "level": 4,
            },
        ),
        "image": (
            Box(0, 255, (3, 6, 6), np.uint8),
            lambda bit: (255 * (np.arange(108) % 6 == 4 * bit)).reshape(3, 6, 6).astype(np.uint8),
        ),
    }
    ANSWERS: ClassVar = {
        "discrete": (Discrete(3, start=-1), (-1, 1)),
        "shifted": (Discrete(2, start=10), (11, 10)),
        "multi": (MultiDiscrete([[2], [3]], start=[[5], [-1]]), ([[5], [1]], [[6], [-1]])),
        "binary": (MultiBinary(2), ([0, 1], [1, 0])),
        "box": (Box(10, 14, (1, 2)), ([[11, 13]], [[13, 11]])),
    }

    def __init__(self, shown, answered):
        self.observation_space, self.show = self.SHOWN[shown]
        self.action_space, self.answers = self.ANSWERS[answered]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bit = int(self.np_random.integers(2))
        return self.show(self.bit), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        return self.show(self.bit), -np.abs(np.subtract(action, self.answers[self.bit])).sum(), True, False, {}


class Tempting(gymnasium.Env):
    """Action k pays k, but one action at random is forbidden. The mask comes by the route `given`."""

    action_space = Discrete(3)

    def __init__(self, given):
        self.given = given
        self.observation_space = Dict({"action_mask": MultiBinary(3)}) if given == "observation" else Discrete(1)
        if given == "method":
            self.action_masks = lambda: self.mask

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.mask = (np.arange(3) != self.np_random.integers(3)).astype(np.int8)
        return self._shown()

    def step(self, action):
        assert self.mask[action]
        self.mask = np.zeros(3, np.int8)
        observation, info = self._shown()
        return observation, float(action), True, False, info

    def _shown(self):
        mask = {"action_mask": self.mask}
        return (mask if self.given == "observation" else 0), (mask if self.given == "info" else {})


class MaskedChain(Counting):
    """Action 1 pays 10, but is allowed on the first step only. The second step terminates."""

    def action_mask(self, count):
        return jnp.array([True, count == 0])

    def step(self, key, count, action):
        return count + 1, jnp.ones(1) + count, 10.0 * action, count == 1


class Password:
    """Shows a bit, then 2 for some steps, then 3 to ask for it. A right answer pays 1, and ends by either flag."""

    observation_space = Discrete(4)
    action_space = Discrete(2)

    def reset(self, key):
        bit, wait = jax.random.randint(key, (2,), jnp.array([0, 2]), jnp.array([2, 8]))
        return (bit, wait), bit

    def step(self, key, state, action):
        bit, wait = state
        return (bit, wait - 1), 2 + (wait == 1), 1.0 * (wait == 0) * (action == bit), (wait == 0) & (bit == 0)

    def truncated(self, state):
        return state[1] < 0

    def info(self, state):
        return {"two": 2, 'say "hi", =1': jnp.array([6, 8])}


class HostPassword(gymnasium.Env):
    observation_space, action_space = Password.observation_space, Password.action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bit, self.wait = self.np_random.integers([0, 2], [2, 8])
        return self.bit, {}

    def step(self, action):
        self.wait -= 1
        info = {"two": 2} | ({'say "hi", =1': 7} if self.wait < 0 else {})
        return 2 + (self.wait == 0), float(self.wait < 0 and action == self.bit), self.wait < 0, False, info


gymnasium.register("HostCounting-v0", HostCounting, max_episode_steps=3)
gymnasium.register("Faulty-v0", Faulty)


class Lives(gymnasium.Env):
    """Three steps pay 5 each. The second costs a life."""

    observation_space, action_space = Discrete(4), Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.count = 0
        return 0, {"lost_life": False}

    def step(self, action):
        self.count += 1
        return self.count, 5.0, self.count == 3, False, {"lost_life": self.count == 2}


class Gated(Counting):
    """With outputs at evaluations, its run waits at each one from tick 100 on, while the file $GATE exists."""

    def outputs(self, context):
        while context.clock.tick >= 100 and Path(os.environ["GATE"]).exists():
            time.sleep(0.02)
        return {}
