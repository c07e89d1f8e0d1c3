"""Trains four agents under a limit on each task of examples/workshop, and plays their exported C.

    ./run python benchmarks/limits.py [NAME ...]

The settings are the presets'. The method was chosen on seeds below 100, but for `pid`, which was changed after
it had played seeds 500 to 504.
"""

import ctypes
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from measurement import ROOT, Figures, Measurement, try_out

import jaxdaw
from jaxdaw.settings.sources import build_config

sys.path.append(str(ROOT / "examples/workshop"))
import workshop

SEEDS = range(500, 505)
PID_SEEDS = range(505, 510)
EPISODES = 200
LEAST_KEPT = {"ppo": 0.95, "sac": 0.95, "tree-search": 0.99, "pid": 0.99}
# This is more than the state of any of these policies needs.
STATE_BYTES = 2**16

Controller = Callable[[np.ndarray, float, bool], Any]
"""It takes an observation, the wear that came with it, and whether an episode starts."""


class Task(NamedTuple):
    env: Any
    limit: str
    rule: Callable[[np.ndarray], list[float]]
    excess: Callable[[np.ndarray, np.ndarray], float]
    """From an episode's observations and wear, and with none of jaxdaw's arithmetic."""

    @property
    def settings(self) -> dict[str, Any]:
        return {"env": f"workshop:{type(self.env).__name__}", "limits": [self.limit]}


TASKS = {
    "oven": Task(workshop.Oven(), "temp <= 80", workshop.thermostat, lambda seen, _: seen[:, 0].max() - 80),
    "pump": Task(workshop.Pump(), "sum(wear) <= 30", workshop.steady, lambda _, wear: wear.sum() - 30),
}


def play(task: Task, controller: Controller) -> Figures:
    """Every controller meets the same episodes."""
    env = task.env
    reset = jax.jit(env.reset)
    step = jax.jit(lambda key, tick, state, action: env.step(jax.random.fold_in(key, tick), state, action))
    returns = np.zeros(EPISODES)
    excess = np.zeros(EPISODES)
    for episode, (first_key, key) in enumerate(jax.random.split(jax.random.key(SEEDS.start), (EPISODES, 2))):
        state, observation = reset(first_key)
        seen = []
        wear = [0.0]
        for tick in range(env.max_steps):
            action = np.float32(controller(np.asarray(observation), wear[-1], tick == 0))
            state, observation, reward, _ = step(key, tick, state, action)
            returns[episode] += float(reward)
            seen.append(np.asarray(observation))
            wear.append(float(getattr(state, "wear", 0)))
        excess[episode] = task.excess(np.array(seen), np.array(wear))
    return {"return": round(returns.mean(), 2), "kept": np.mean(excess <= 0), "excess": round(max(excess.max(), 0), 3)}


def compiled(run: jaxdaw.Run, seed: int) -> Controller:
    source = run.path / f"seed-{seed}/policy.c"
    source.parent.mkdir()
    is_plain_tree = "policy_step" not in jaxdaw.export(run, out=source, seed=seed)
    takes_wear = "INFO_SIZE" in source.with_suffix(".h").read_text()
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", source.with_suffix(".so"), "-lm"], check=True)
    library = ctypes.CDLL(str(source.with_suffix(".so")))
    state = ctypes.create_string_buffer(STATE_BYTES)

    def controller(observation: np.ndarray, wear: float, is_first: bool) -> list[float]:
        x = (ctypes.c_float * len(observation))(*observation)
        action = (ctypes.c_float * 1)()
        if is_plain_tree:
            library.act(x, action)
            return list(action)
        if is_first:
            library.policy_reset(state)
        info = [(ctypes.c_float * 1)(wear)] if takes_wear else []
        library.policy_step(state, x, *info, action)
        return list(action)

    return controller


def limited(preset: str, name: str) -> Measurement:
    task = TASKS[name]
    seeds = PID_SEEDS if preset == "pid" else SEEDS

    def measure(folder: Path) -> Figures:
        run = jaxdaw.train(preset, out=folder / str(os.getpid()), seed=seeds.start, seeds=len(seeds), **task.settings)
        return {
            "seeds": [play(task, compiled(run, seed)) for seed in seeds],
            "rule": play(task, lambda observation, *_: task.rule(observation)),
            "breaking_seeds": run.summary["breaking_seeds"],
        }

    def is_met(figures: Figures) -> bool:
        rule = figures["rule"]
        return all(each["kept"] >= LEAST_KEPT[preset] and each["return"] > rule["return"] for each in figures["seeds"])

    return Measurement(f"limits {preset} {name}", lambda: [build_config(preset, task.settings)], measure, is_met)


def unlimited(name: str) -> Measurement:
    task = TASKS[name]
    settings = task.settings | {"limits": [], "seed": SEEDS.start}

    def measure(folder: Path) -> Figures:
        return play(task, compiled(jaxdaw.train("ppo", out=folder / str(os.getpid()), **settings), SEEDS.start))

    return Measurement(
        f"limits none {name}", lambda: [build_config("ppo", settings)], measure, lambda figures: figures["kept"] < 0.5
    )


MEASUREMENTS = (*(limited(preset, name) for preset in LEAST_KEPT for name in TASKS), *map(unlimited, TASKS))

if __name__ == "__main__":
    sys.exit(try_out(MEASUREMENTS, sys.argv[1:]))
