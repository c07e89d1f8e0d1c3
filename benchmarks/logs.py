"""Learns from logs of poor play, and plays the results. It needs the data extra.

    ./run python benchmarks/logs.py [NAME ...]

Each log has 100,000 steps of Gymnasium's own environment. Each final policy plays 100 fresh episodes.
"""

import csv
import dataclasses
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import gymnasium
import numpy as np
from measurement import Figures, Measurement, try_out
from pyarrow import csv as arrow_csv
from pyarrow import table
from trials import trial_of

from jaxdaw.envs.registry import open_env
from jaxdaw.settings.config import Config
from jaxdaw.settings.sources import build_config

STEPS = 100_000
LOAD = """
import sys
from jaxdaw.runs.offline.opening import open_dataset
from jaxdaw.settings.sources import build_config
print(open_dataset(build_config("bc", {"data": sys.argv[1]}), None).lengths.sum())
"""


def noisy_balance(observation: np.ndarray, episode: int, rng: np.random.Generator) -> int:
    """This rule would score 500, but for the 60% of its actions that are random."""
    if rng.random() < 0.6:
        return int(rng.integers(2))
    return int(observation @ [0.1, 0.3, 5, 1.5] > 0)


def half_swing_up(observation: np.ndarray, episode: int, rng: np.random.Generator) -> np.ndarray:
    """Odd episodes are random. The others pump energy in, and balance near the top."""
    cos, sin, spin = observation
    if episode % 2:
        torque = rng.uniform(-2, 2)
    elif cos > 0.85:
        torque = -10 * np.arctan2(sin, cos) - 2 * spin
    else:
        lacking_energy = 15 * (1 - cos) - spin**2 / 2
        torque = np.copysign(1, spin) * lacking_energy
    return np.clip([torque], -2, 2)


POLICIES: dict[str, Callable] = {"CartPole-v1": noisy_balance, "Pendulum-v1": half_swing_up}


def write_log(path: Path, name: str) -> None:
    env = gymnasium.make(name)
    rng = np.random.default_rng(0)
    episode = 0
    steps = 0
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["episode", *open_env(name).spaces.feature_names, "action", "reward", "terminated"])
        while steps < STEPS:
            observation, _ = env.reset(seed=episode)
            ended = False
            while not ended:
                action = POLICIES[name](observation, episode, rng)
                reached, reward, terminated, truncated, _ = env.step(action)
                writer.writerow([episode, *observation, *np.ravel(action), reward, int(terminated)])
                observation = reached
                ended = terminated or truncated
                steps += 1
            episode += 1


def log_path(env: str) -> Path:
    """The path is from the repository's root."""
    return Path("runs", "logs", f"{env}.csv")


def poor_log(env: str) -> str:
    """The path of the environment's log, which is written on first use."""
    path = log_path(env)
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}")
        write_log(partial, env)
        partial.replace(path)
    return str(path)


def learning(
    preset: str, env: str, required: float | None = None, seed: int = 100, **agent: float | None
) -> Measurement:
    def config() -> Config:
        return build_config(preset, {"env": env, "data": str(log_path(env)), "seed": seed, "seeds": 5, "agent": agent})

    name = " ".join(["log", env, preset, *map(str, agent.values())])
    trial = trial_of(name, config, required)

    def measure(folder: Path) -> Figures:
        poor_log(env)
        return trial.measure(folder)

    return dataclasses.replace(trial, measure=measure)


def own_return(env: str) -> Measurement:
    def measure(_: Path) -> Figures:
        log = arrow_csv.read_csv(poor_log(env))
        return {"returns": [round(log["reward"].to_numpy().sum() / len(log["episode"].unique()), 1)]}

    return Measurement(f"log {env} itself", list, measure)


def load(folder: Path, rows: int = 10_000_000) -> Figures:
    """Times the reading of a long log, in a process of its own."""
    rng = np.random.default_rng(0)
    place = np.arange(rows)
    columns = {"episode": place // 200, "step": place % 200, "action": place % 2, "terminated": np.zeros_like(place)}
    columns |= {name: rng.normal(size=rows).astype(np.float32) for name in ("a", "b", "c", "d", "reward")}
    path = folder / "long.csv"
    arrow_csv.write_csv(table(columns), path)

    started = time.monotonic()
    process = subprocess.Popen([sys.executable, "-c", LOAD, path], stdout=subprocess.PIPE)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.monotonic() - started
    output, _ = process.communicate()
    if status:
        sys.exit("The log did not load.")
    return {
        "rows": int(output),
        "seconds": round(seconds, 1),
        "file_mb": round(path.stat().st_size / 1e6),
        "peak_mb": round(usage.ru_maxrss / 1e3),
    }


MEASUREMENTS = (
    *map(own_return, POLICIES),
    learning("iql", "CartPole-v1", required=450),
    learning("cql", "CartPole-v1", required=450, seed=300),
    learning("cql", "CartPole-v1", seed=200, conservatism=0.5, inverse_temperature=None),
    learning("bc", "CartPole-v1"),
    learning("iql", "Pendulum-v1", required=-250),
    learning("bc", "Pendulum-v1"),
    Measurement("loading", list, load, lambda figures: figures["seconds"] < 60, cores=2),
)

if __name__ == "__main__":
    sys.exit(try_out(MEASUREMENTS, sys.argv[1:]))
