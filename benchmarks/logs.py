"""Learns from logs of poor play, and plays the results. It needs the data extra.

    ./run python benchmarks/logs.py [NAME ...]

Each log has 100,000 steps of Gymnasium's own environment. Each final policy plays 100 fresh episodes.
"""

import csv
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


def noisy_balance(seen: np.ndarray, episode: int, rng: np.random.Generator) -> int:
    """A rule that scores 500, but for the 60% of its actions that are random."""
    return int(rng.integers(2) if rng.random() < 0.6 else seen @ [0.1, 0.3, 5, 1.5] > 0)


def half_swing_up(seen: np.ndarray, episode: int, rng: np.random.Generator) -> np.ndarray:
    """Odd episodes are random. The others pump energy in, and balance near the top."""
    (cos, _, spin), angle = seen, np.arctan2(seen[1], seen[0])
    lacking = 15 * (1 - cos) - spin**2 / 2
    torque = -10 * angle - 2 * spin if cos > 0.85 else np.copysign(1, spin) * lacking
    return np.clip([rng.uniform(-2, 2) if episode % 2 else torque], -2, 2)


POLICIES: dict[str, Callable] = {"CartPole-v1": noisy_balance, "Pendulum-v1": half_swing_up}


def write_log(path: Path, name: str) -> None:
    env, rng, episode, steps = gymnasium.make(name), np.random.default_rng(0), 0, 0
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["episode", *open_env(name).spaces.feature_names, "action", "reward", "terminated"])
        while steps < STEPS:
            seen, ended = env.reset(seed=episode)[0], False
            while not ended:
                action = POLICIES[name](seen, episode, rng)
                reached, reward, terminated, truncated, _ = env.step(action)
                writer.writerow([episode, *seen, *np.ravel(action), reward, int(terminated)])
                seen, ended, steps = reached, terminated or truncated, steps + 1
            episode += 1


def log_path(env: str) -> Path:
    """From the repository's root."""
    return Path("runs", "logs", f"{env}.csv")


def poor_log(env: str) -> str:
    if not (path := log_path(env)).exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_log(partial := path.with_suffix(f".{os.getpid()}"), env)
        partial.replace(path)
    return str(path)


def learning(preset: str, env: str, required: float | None = None, seed: int = 100, **agent: float) -> Measurement:
    def config() -> Config:
        return build_config(preset, {"env": env, "data": poor_log(env), "seed": seed, "seeds": 5, "agent": agent})

    return trial_of(" ".join(["log", env, preset, *map(str, agent.values())]), config, required)


def own_return(env: str) -> Measurement:
    def measure(_: Path) -> Figures:
        log = arrow_csv.read_csv(poor_log(env))
        return {"returns": [round(log["reward"].to_numpy().sum() / len(log["episode"].unique()), 1)]}

    return Measurement(f"log {env} itself", list, measure)


def load(folder: Path, rows: int = 10_000_000) -> Figures:
    rng, place, path = np.random.default_rng(0), np.arange(rows), folder / "long.csv"
    numbers = {name: rng.normal(size=rows).astype(np.float32) for name in ("a", "b", "c", "d", "reward")}
    columns = {"episode": place // 200, "step": place % 200, "action": place % 2, "terminated": 0 * place}
    arrow_csv.write_csv(table(columns | numbers), path)
    started, process = time.monotonic(), subprocess.Popen([sys.executable, "-c", LOAD, path], stdout=subprocess.PIPE)
    _, status, usage = os.wait4(process.pid, 0)
    seconds, said = time.monotonic() - started, process.communicate()[0]
    if status:
        sys.exit("The log did not load.")
    sizes = {"file_mb": round(path.stat().st_size / 1e6), "peak_mb": round(usage.ru_maxrss / 1e3)}
    return {"rows": int(said), "seconds": round(seconds, 1)} | sizes


MEASUREMENTS = (
    *map(own_return, POLICIES),
    learning("iql", "CartPole-v1", 450),
    learning("cql", "CartPole-v1", 450, seed=200),
    learning("cql", "CartPole-v1", seed=200, conservatism=0.5),
    learning("bc", "CartPole-v1"),
    learning("iql", "Pendulum-v1", -250),
    learning("bc", "Pendulum-v1"),
    Measurement("loading", list, load, lambda figures: figures["seconds"] < 60, cores=2),
)

if __name__ == "__main__":
    sys.exit(try_out(MEASUREMENTS, sys.argv[1:]))
