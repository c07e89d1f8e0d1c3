"""Slow simulators that share variables with their script. Workers import them from here."""

import threading
import time
from pathlib import Path

import numpy as np
from toy_envs import HostCounting

PRICE = 1.0
TARIFFS = {"night": 0.0}
RESULTS = []
LOCK = threading.Lock()
GENERATOR = np.random.default_rng()


def price():
    return PRICE


class Priced(HostCounting):
    bonus = 0.0

    def __init__(self):
        super().__init__()
        self.tariffs = TARIFFS

    def step(self, action):
        time.sleep(0.002)
        if action == 1:
            self.tariffs["night"] += 1
        return self.shown, price() + self.tariffs["night"] + self.bonus, False, False, {}


class Drawing(Priced):
    """It also shares a lock and a random generator, of which each worker needs its own."""

    def reset(self, *, seed=None, options=None):
        self.shown, info = super().reset(seed=seed)
        with LOCK:
            return GENERATOR.random(1, np.float32), info


class Cautious(Priced):
    """It changes the tariff only when it is stepped long after any trial."""

    def step(self, action):
        self.steps = getattr(self, "steps", 0) + 1
        return super().step(action if self.steps > 5 else 0)


class Reporting(Cautious):
    def close(self):
        RESULTS.extend(())


class Counted(Cautious):
    made = 0

    def __init__(self):
        super().__init__()
        Counted.made += 1


class Discounting(Cautious):
    def never_called(self):
        global PRICE
        PRICE = 0


class Logging(Cautious):
    def __init__(self, log):
        super().__init__()
        self.log = log


class SlowToClose(HostCounting):
    def close(self):
        if Path("in-worker").exists():
            time.sleep(4.5)
            Path("closed").touch()
