"""Trains each `tree-search` preset, and plays its exported Python in Gymnasium's own environment.

    ./run python benchmarks/small_trees.py [TASK ...]

Each seed is a command of its own on one core, with an empty compilation cache. A task may also be an environment's id,
for the bare preset. Presets were tuned on seeds below 100. Those whose budget was raised after a result from seed 100
start at 200.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import gymnasium
import numpy as np

import jaxdaw
from jaxdaw.envs.minigrid import make_minigrid

EPISODES, FIRST_EPISODE = 100, 10**6
TASKS = {
    "cartpole": (5, 498),
    "acrobot": (5, -88),
    "mountaincar": (5, -105),
    "mountaincar-continuous": (5, 94),
    "pendulum": (5, -190),
    "lunarlander": (3, 230),
    "lunarlander-continuous": (3, 230),
    "lavagap-s7": (3, 0.9),
}
"""How many seeds, and the mean return that is required."""
RETUNED = ("lunarlander", "lunarlander-continuous", "lavagap-s7")


def train(task: str, seed: int, out: Path) -> tuple[jaxdaw.Run, float]:
    """The run, and the processor seconds of the whole command."""
    source = [f"tree-search/{task}"] if task in TASKS else ["tree-search", "--env", task]
    with tempfile.TemporaryDirectory() as cache:
        before, command = os.times(), [sys.executable, "-m", "jaxdaw", "train", *source, "--seed", seed, "--out", out]
        environment = os.environ | {"XDG_CACHE_HOME": cache}
        subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL, env=environment)
    return jaxdaw.load(out), sum(os.times()[2:4]) - sum(before[2:4])


def play_export(run: jaxdaw.Run) -> float:
    module, name, total = {}, str(run.config.env), 0.0
    exec(jaxdaw.export(run, "python"), module)
    with make_minigrid(name) if name.startswith("MiniGrid") else gymnasium.make(name) as env:
        for episode in range(EPISODES):
            (observation, _), ended = env.reset(seed=FIRST_EPISODE + EPISODES * run.seeds[0] + episode), False
            while not ended:
                action = np.array(module["act"](observation), env.action_space.dtype)
                observation, reward, *ends, _ = env.step(action if action.shape else action.item())
                total, ended = total + float(reward), any(ends)
    return total / EPISODES


def run_task(task: str, first_seed: int | None, seeds: int | None, out: Path) -> bool:
    count, required = TASKS.get(task, (2, None))
    returns, usual = [], 200 if task in RETUNED else 100
    first_seed = usual if first_seed is None else first_seed
    for seed in range(first_seed, first_seed + (seeds or count)):
        run, seconds = train(task, seed, out / f"{task.replace('/', '-')}-{seed}")
        returns.append(play_export(run) if task in TASKS else run.evaluate(10 * EPISODES).returns.mean())
        nodes, numbers = (run.summary[name][0] for name in ("tree_nodes", "tree_numbers"))
        print(f"{task}, seed {seed}: {returns[-1]:.4g}, {nodes} nodes, {numbers} numbers, {seconds:.0f} s", flush=True)
    print(f"{task}: {np.mean(returns):.4g}, required {required}", flush=True)
    return required is None or np.mean(returns) >= required


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tasks", nargs="*", default=list(TASKS), metavar="TASK")
    parser.add_argument("--seed", type=int, help="The first.")
    parser.add_argument("--seeds", type=int)
    parser.add_argument("--out", type=Path, help="Keeps the runs.")
    parsed = parser.parse_args()
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    with tempfile.TemporaryDirectory() as scratch:
        results = [run_task(task, parsed.seed, parsed.seeds, parsed.out or Path(scratch)) for task in parsed.tasks]
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
