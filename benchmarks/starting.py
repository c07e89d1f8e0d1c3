"""Times what comes before a result: help, compiling, and a cold start to CartPole solved, beside the peers.

    uv run python benchmarks/starting.py [help] [compile] [solve]

To solve CartPole is to score 475 over 20 greedy episodes, in an evaluation every 10,240 steps. All three libraries run
PPO with the settings of the workload `ppo-cartpole`, on all cores. The time is the whole process's, imports included.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from commands import JAXDAW, WORKLOADS, cost_of
from speed import HERE, installed

from jaxdaw.runs.logs.csv_log import read_log
from jaxdaw.settings.sources import build_config

SOLVED, SEEDS = 475, range(100, 105)
PERIODS = {"eval_steps": 10_240, "eval_episodes": 20}
SMALL_TASKS = (
    "dqn/cartpole",
    "dqn/maze",
    "ppo/cartpole",
    "sympol/cartpole",
    "tandem/cartpole",
    "recurrent-dqn/repeat-previous",
    "recurrent-ppo/position-cartpole",
    "r2d2/repeat-previous",
)


def seconds_of(command: list, text: str = "", status: int = 0) -> float:
    started = time.monotonic()
    done = subprocess.run(command, input=text, text=True, capture_output=True)
    if done.returncode != status:
        sys.exit(f"{command} failed:\n{done.stderr}")
    return time.monotonic() - started


def help_and_errors() -> None:
    for flags, status in (("--help", 0), ("--agent.gama 0.9", 2)):
        seconds = statistics.median(
            seconds_of([*JAXDAW, "train", "r2d2", *flags.split()], "", status) for _ in range(5)
        )
        print(f"jaxdaw train r2d2 {flags}: {seconds:.2f} s")


def compiling() -> None:
    print("| Preset | Cold (s) | Another seed and budget (s) | Share |\n|---|---|---|---|")
    for preset in SMALL_TASKS:
        with tempfile.TemporaryDirectory() as cache:
            cold, warm = (
                cost_of(preset, flags, XDG_CACHE_HOME=cache).seconds["compile"]
                for flags in ("--steps 64", "--steps 128 --seed 1")
            )
        print(f"| `{preset}` | {cold:.1f} | {warm:.1f} | {warm / cold:.2f} |", flush=True)


def ours(seed: int, cache: str) -> float:
    """The command is stopped as a user would stop it, so it still writes its checkpoint and pictures."""
    with tempfile.TemporaryDirectory() as out:
        flags = [f"--{name}={value}" for name, value in (PERIODS | {"seed": seed, "out": out}).items()]
        command = ["env", f"XDG_CACHE_HOME={cache}", *JAXDAW, "train", WORKLOADS / "ppo-cartpole.yaml", *flags]
        started, log = time.monotonic(), Path(out, "evaluations.csv")
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            while not (log.exists() and any(row["return_mean"] >= SOLVED for row in read_log(log))):
                if process.poll() is not None:
                    sys.exit(f"Seed {seed} never solved CartPole.")
                time.sleep(0.05)
            process.terminate()
        return time.monotonic() - started


def theirs(name: str, seed: int) -> float:
    config = build_config(WORKLOADS / "ppo-cartpole.yaml", PERIODS | {"seed": seed})
    return seconds_of([installed(name), HERE / "peers" / f"run_{name}.py", str(SOLVED)], json.dumps(config.as_dict()))


def solving() -> None:
    rows = []
    for seed in SEEDS:
        with tempfile.TemporaryDirectory() as cache:
            rows.append([ours(seed, cache), ours(seed, cache), theirs("rejax", seed), theirs("sb3", seed)])
    for name, times in zip(("jaxdaw", "jaxdaw again", "Rejax", "SB3"), zip(*rows, strict=True), strict=True):
        print(f"{name}: {statistics.median(times):.1f} s ({min(times):.1f} to {max(times):.1f})")


if __name__ == "__main__":
    parts = {"help": help_and_errors, "compile": compiling, "solve": solving}
    for part in sys.argv[1:] or parts:
        parts[part]()
