"""Times what comes before a result: help, compiling, and a cold start to CartPole solved, beside the peers.

    ./run python benchmarks/starting.py [help] [compile] [solve]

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
from measurement import Figures, Measurement, try_out
from speed import HERE, first_release, installed, workload_config

from jaxdaw.runs.logs.csv_log import read_log
from jaxdaw.settings.sources import build_config

SOLVED, SEEDS = 475, range(100, 105)
PERIODS = {"eval_steps": 10_240, "eval_episodes": 20}
SMALL_TASKS = ("dqn/cartpole", "dqn/maze", "ppo/cartpole", "sympol/cartpole", "tandem/cartpole")
REMEMBERING = ("recurrent-dqn/repeat-previous", "recurrent-ppo/position-cartpole", "r2d2/repeat-previous")


def seconds_of(command: list, text: str = "", status: int = 0) -> float:
    started = time.monotonic()
    done = subprocess.run(command, input=text, text=True, capture_output=True)
    if done.returncode != status:
        sys.exit(f"{command} failed:\n{done.stderr}")
    return round(time.monotonic() - started, 2)


def help_and_errors(_: Path) -> Figures:
    cases = {"help": (["--help"], 0), "error": (["--agent.gama", "0.9"], 2)}
    return {
        name: [seconds_of([*JAXDAW, "train", "r2d2", *flags], "", status) for _ in range(5)]
        for name, (flags, status) in cases.items()
    }


def compiling(preset: str) -> Measurement:
    """Cold, then with another seed and budget. A preset with a memory also takes turns with the first release."""

    def seconds(*budgets: str, **variables: str) -> list[float]:
        with tempfile.TemporaryDirectory() as cache:
            return [cost_of(preset, flags, XDG_CACHE_HOME=cache, **variables).seconds["compile"] for flags in budgets]

    def measure(_: Path) -> Figures:
        first, cached = seconds("--steps 64", "--steps 128 --seed 1")
        cold, earlier = [first], []
        for turn in range(3 * (preset in REMEMBERING)):
            cold += seconds("--steps 64") if turn else []
            earlier += seconds("--steps 64", PYTHONPATH=str(first_release()))
        shares = [round(now / then, 3) for now, then in zip(cold, earlier, strict=False)]
        return {"cold": cold, "cached": cached, "earlier": earlier, "shares": shares}

    def is_met(figures: Figures) -> bool:
        return statistics.median(figures["shares"] or [0]) <= 0.6

    return Measurement(f"compile {preset}", lambda: [build_config(preset)], measure, is_met, cores=2)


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
        return round(time.monotonic() - started, 2)


def theirs(name: str, seed: int) -> float:
    config = build_config(WORKLOADS / "ppo-cartpole.yaml", PERIODS | {"seed": seed})
    return seconds_of([installed(name), HERE / "peers" / f"run_{name}.py", str(SOLVED)], json.dumps(config.as_dict()))


def solving(_: Path) -> Figures:
    rows = []
    for seed in SEEDS:
        with tempfile.TemporaryDirectory() as cache:
            rows.append([ours(seed, cache), ours(seed, cache), theirs("rejax", seed), theirs("sb3", seed)])
    return dict(zip(("cold", "cached", "rejax", "sb3"), zip(*rows, strict=True), strict=True))


def leads(figures: Figures) -> bool:
    return statistics.median(figures["cold"]) <= 0.75 * statistics.median(figures["sb3"])


MEASUREMENTS = (
    Measurement("help", list, help_and_errors, cores=2),
    *map(compiling, (*SMALL_TASKS, *REMEMBERING)),
    Measurement("solve", lambda: [workload_config("ppo-cartpole")], solving, leads, cores=2),
)

if __name__ == "__main__":
    sys.exit(try_out(MEASUREMENTS, sys.argv[1:]))
