"""Learns from logs of poor play, and plays the results. It needs the data extra.

    ./run python benchmarks/logs.py [NAME ...]

Each log has 100,000 steps of Gymnasium's own environment. Each final policy plays 100 fresh episodes.
"""

import argparse
import csv
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import gymnasium
import numpy as np
from commands import JAXDAW
from pyarrow import csv as arrow_csv
from pyarrow import table

import jaxdaw
from jaxdaw.envs.registry import open_env

STEPS, EPISODES = 100_000, 100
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
TRIALS = {
    "iql-cartpole": ("iql", "CartPole-v1", 450),
    "cql-cartpole": ("cql", "CartPole-v1", 450),
    "bc-cartpole": ("bc", "CartPole-v1", -np.inf),
    "iql-pendulum": ("iql", "Pendulum-v1", -250),
    "bc-pendulum": ("bc", "Pendulum-v1", -np.inf),
}
FIRST_SEEDS = {"cql-cartpole": 200}
"""For presets that were changed after a result from seed 100."""


def write_log(path: Path, name: str) -> float:
    """Returns the mean return of its episodes."""
    env, rng, returns, steps = gymnasium.make(name), np.random.default_rng(0), [], 0
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["episode", *open_env(name).spaces.feature_names, "action", "reward", "terminated"])
        while steps < STEPS:
            seen, ended, episode, total = env.reset(seed=len(returns))[0], False, len(returns), 0.0
            while not ended:
                action = POLICIES[name](seen, episode, rng)
                reached, reward, terminated, truncated, _ = env.step(action)
                writer.writerow([episode, *seen, *np.ravel(action), reward, int(terminated)])
                seen, ended, total, steps = reached, terminated or truncated, total + float(reward), steps + 1
            returns.append(total)
    return float(np.mean(returns))


def learn(name: str, folder: Path, first_seed: int | None, seeds: int) -> bool:
    first_seed = FIRST_SEEDS.get(name, 100) if first_seed is None else first_seed
    (preset, env, required), log, out = TRIALS[name], folder / "log.csv", folder / name
    logged, flags = write_log(log, env), f"--env {env} --seed {first_seed} --seeds {seeds}".split()
    subprocess.run([*JAXDAW, "train", preset, "--data", log, "--out", out, *flags], check=True, capture_output=True)
    returns, summary = (run := jaxdaw.load(out)).evaluate(EPISODES).returns.mean(axis=1), run.summary
    print(
        f"{name}: {returns.mean():.1f} (seeds {returns.min():.1f} to {returns.max():.1f}), required {required}, from a "
        f"log of {logged:.1f}. Estimated value {np.mean(summary['estimated_value']):.1f}, the log's "
        f"{summary['logged_value'][0]:.1f}. {seeds} seeds in {summary['seconds']['total']:.0f} s",
        flush=True,
    )
    return returns.mean() >= required


def load(folder: Path, rows: int = 10_000_000) -> bool:
    rng, place, path = np.random.default_rng(0), np.arange(rows), folder / "long.csv"
    numbers = {name: rng.normal(size=rows).astype(np.float32) for name in ("a", "b", "c", "d", "reward")}
    columns = {"episode": place // 200, "step": place % 200, "action": place % 2, "terminated": 0 * place}
    arrow_csv.write_csv(table(columns | numbers), path)
    started, process = time.monotonic(), subprocess.Popen([sys.executable, "-c", LOAD, path], stdout=subprocess.PIPE)
    _, status, usage = os.wait4(process.pid, 0)
    seconds, said = time.monotonic() - started, process.communicate()[0]
    print(f"{int(said):,} rows, {path.stat().st_size / 1e6:.0f} MB: {seconds:.0f} s, {usage.ru_maxrss / 1e3:.0f} MB")
    return status == 0 and seconds < 60


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"Any of: {', '.join(TRIALS)}, load.")
    parser.add_argument("--seed", type=int, help="The first.")
    parser.add_argument("--seeds", type=int, default=5)
    parsed = parser.parse_args()
    if strangers := set(parsed.names) - {*TRIALS, "load"}:
        parser.error(f"unknown trial {min(strangers)}")
    with tempfile.TemporaryDirectory() as folder:
        names, how = parsed.names or [*TRIALS, "load"], (Path(folder), parsed.seed, parsed.seeds)
        met = [load(Path(folder)) if name == "load" else learn(name, *how) for name in names]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
