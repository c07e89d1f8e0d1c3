"""Times what comes before a result: help, compiling, a short run from Python, and CartPole solved beside the peers.

    ./run python benchmarks/starting.py [help] [compile] [starting] [solve]
    ./run python benchmarks/starting.py --earlier CHECKOUT     sets the second start from Python beside a release's

To solve CartPole is to score 475 over 20 greedy episodes, in an evaluation every 10,240 steps. All three libraries run
PPO with the settings of the workload `ppo-cartpole`, on all cores. The time is the whole process's, imports included.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from commands import JAXDAW, WORKLOADS, cost_of, log_column
from measurement import Figures, Measurement, try_out, write_record
from speed import HERE, installed

from jaxdaw.settings.sources import build_config

WORKLOAD = WORKLOADS / "ppo-cartpole.yaml"
SOLVED = 475
SEEDS = range(100, 105)
PERIODS = {"eval_steps": 10_240, "eval_episodes": 20}
SMALL_TASKS = ("dqn/cartpole", "dqn/maze", "ppo/cartpole", "sympol/cartpole", "tandem/cartpole")
REMEMBERING = ("recurrent-dqn/repeat-previous", "recurrent-ppo/position-cartpole", "r2d2/repeat-previous")
SHORT_RUNS = {
    "dqn": ("dqn/cartpole", "CartPole-v1"),
    "ppo": ("ppo/cartpole", "CartPole-v1"),
    "ppo-gymnasium": ("ppo/cartpole", "gymnasium/CartPole-v1"),
}
SHORT_STEPS = 5000
TURNS = 3


def seconds_of(command: list, text: str = "", status: int = 0) -> float:
    started = time.monotonic()
    done = subprocess.run(command, input=text, text=True, capture_output=True)
    if done.returncode != status:
        sys.exit(f"{command} failed:\n{done.stderr}")
    return round(time.monotonic() - started, 2)


def help_and_errors(_: Path) -> Figures:
    train = [*JAXDAW, "train", "r2d2"]
    return {
        "help": [seconds_of([*train, "--help"]) for _ in range(5)],
        "error": [seconds_of([*train, "--agent.gama", "0.9"], status=2) for _ in range(5)],
    }


def compiling(preset: str) -> Measurement:
    """Times compiling with an empty cache, and then with another seed and budget."""
    turns = 3 if preset in REMEMBERING else 1

    def seconds(flags: str, cache: Path) -> float:
        return cost_of(preset, flags, XDG_CACHE_HOME=str(cache)).seconds["compile"]

    def measure(_: Path) -> Figures:
        with tempfile.TemporaryDirectory() as folder:
            caches = [Path(folder, str(turn)) for turn in range(turns)]
            cold = [seconds("--steps 64", cache) for cache in caches]
            cached = seconds("--steps 128 --seed 1", caches[0])
        return {"cold": cold, "cached": cached}

    return Measurement(f"compile {preset}", lambda: [build_config(preset)], measure, cores=2)


def from_python(run: str, seed: int, cache: str, *variables: str) -> float:
    """Times a whole script that trains for a moment, imports included."""
    with tempfile.TemporaryDirectory() as out:
        script = f"import jaxdaw; jaxdaw.train(*{SHORT_RUNS[run]}, steps={SHORT_STEPS}, seed={seed}, out={out!r})"
        return seconds_of(["env", f"XDG_CACHE_HOME={cache}", *variables, sys.executable, "-c", script])


def starting(run: str) -> Measurement:
    def measure(_: Path) -> Figures:
        with tempfile.TemporaryDirectory() as cache:
            first, *later = (from_python(run, seed, cache) for seed in range(1 + TURNS))
        return {"first": first, "second": later}

    preset, env = SHORT_RUNS[run]
    return Measurement(f"starting {run}", lambda: [build_config(preset, {"env": env})], measure)


def beside_earlier(checkout: Path) -> None:
    """Prints how many times as fast a second start is, on one core and in alternating turns."""
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    earlier = f"PYTHONPATH={checkout.resolve() / 'src'}"
    for run in SHORT_RUNS:
        with tempfile.TemporaryDirectory() as cache:
            from_python(run, 0, cache)
            from_python(run, 0, cache, earlier)
            turns = [(from_python(run, 1, cache), from_python(run, 1, cache, earlier)) for _ in range(TURNS)]
        ratio = statistics.median(before / now for now, before in turns)
        print(f"{run}: {ratio:.1f} times as fast. Seconds now and earlier: {turns}", flush=True)


def ours(seed: int, cache: str) -> float:
    """The command is stopped as a user would stop it, so it still writes its checkpoint and pictures."""
    with tempfile.TemporaryDirectory() as out:
        flags = [f"--{name}={value}" for name, value in (PERIODS | {"seed": seed, "out": out}).items()]
        command = ["env", f"XDG_CACHE_HOME={cache}", *JAXDAW, "train", WORKLOAD, *flags]
        log = Path(out, "evaluations.csv")
        started = time.monotonic()
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            while not any(mean >= SOLVED for mean in log_column(log, "return_mean")):
                if process.poll() is not None:
                    sys.exit(f"Seed {seed} never solved CartPole.")
                time.sleep(0.05)
            process.terminate()
        return round(time.monotonic() - started, 2)


def theirs(name: str, seed: int) -> float:
    config = build_config(WORKLOAD, PERIODS | {"seed": seed})
    return seconds_of([installed(name), HERE / "peers" / f"run_{name}.py", str(SOLVED)], json.dumps(config.as_dict()))


def solving_once(seed: int) -> Figures:
    with tempfile.TemporaryDirectory() as cache:
        cold, cached = ours(seed, cache), ours(seed, cache)
    return {"cold": cold, "cached": cached, "rejax": theirs("rejax", seed), "sb3": theirs("sb3", seed)}


def solving(folder: Path) -> Figures:
    """Each seed's times are kept in `folder`, so an interrupted measurement goes on."""
    files = {seed: folder / f"{seed}.json" for seed in SEEDS}
    for seed, file in files.items():
        if not file.exists():
            write_record(file, solving_once(seed))
    by_seed = [json.loads(file.read_text()) for file in files.values()]
    return {side: [times[side] for times in by_seed] for side in by_seed[0]}


def leads(figures: Figures) -> bool:
    cold, cached, sb3 = (statistics.median(figures[side]) for side in ("cold", "cached", "sb3"))
    return cold <= 0.75 * sb3 and cached <= 0.25 * sb3


MEASUREMENTS = (
    Measurement("help", list, help_and_errors, cores=2),
    *map(compiling, SMALL_TASKS + REMEMBERING),
    *map(starting, SHORT_RUNS),
    Measurement("solve", lambda: [build_config(WORKLOAD)], solving, leads, cores=2),
)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--earlier", type=Path, help="A checkout of an earlier release.")
    parsed = parser.parse_args()
    sys.exit(beside_earlier(parsed.earlier) if parsed.earlier else try_out(MEASUREMENTS, parsed.names))
