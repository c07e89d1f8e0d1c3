"""Trains a preset on Atari, and plays its final policy for 10 fresh games. It needs the atari extra.

    ./run python benchmarks/atari.py [NAME ...]

Runs are kept, and one that was stopped is resumed. Each time is the run's own total, compiling and playing included.
"""

import argparse
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from commands import JAXDAW

import jaxdaw
from jaxdaw.core.outputs import column_of
from jaxdaw.envs.atari.games import protocol_of


class Trial(NamedTuple):
    command: str
    seeds: int
    minutes: int
    required: float = -np.inf
    first_seed: int = 200
    """A preset that is changed after a result on these seeds moves on to fresh ones."""


TRIALS = {
    "pqn-pong": Trial("pqn/pong", 2, 30, 17),
    "pqn-boxing": Trial("pqn/pong --env atari-fast/Boxing", 1, 30, 50),
    "pqn-breakout": Trial("pqn/pong --env atari-fast/Breakout", 1, 30, 15),
    "ppo-pong": Trial("ppo/pong", 2, 45, 10),
    "tandem-pong": Trial("tandem/pong-small", 1, 120, 10, first_seed=300),
    "flicker-memory": Trial("r2d2/flickering-pong", 1, 60),
    "flicker-none": Trial("r2d2/flickering-pong --agent.memory none", 1, 60),
}


def run_seed(name: str, seed: int, out: Path) -> tuple[float, float]:
    """The main policy's score, and the minutes taken."""
    fresh = ["train", *TRIALS[name].command.split(), "--seed", str(seed), "--out"]
    subprocess.run([*JAXDAW, *(["resume"] if out.exists() else fresh), out], check=True, stdout=subprocess.DEVNULL)
    run = jaxdaw.load(out)
    scores = {policy: run.summary[column_of("eval_return", policy)][0] for policy in run.policy_names}
    minutes, protocol = run.summary["seconds"]["total"] / 60, protocol_of(run.config.env, run.config.env_options)
    print(f"{name}, seed {seed}: {scores} after {run.steps:,} steps and {minutes:.1f} min; {protocol}", flush=True)
    return scores["main"], minutes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"Any of: {', '.join(TRIALS)}.")
    parser.add_argument("--seed", type=int, help="The first.")
    parser.add_argument("--seeds", type=int)
    parser.add_argument("--out", type=Path, default=Path("runs/atari"))
    parsed = parser.parse_args()
    if strangers := set(parsed.names) - TRIALS.keys():
        parser.error(f"unknown trial {min(strangers)}")
    short = False
    for name in parsed.names or TRIALS:
        trial = TRIALS[name]
        first = trial.first_seed if parsed.seed is None else parsed.seed
        seeds = range(first, first + (parsed.seeds or trial.seeds))
        scores, minutes = zip(*(run_seed(name, seed, parsed.out / f"{name}-{seed}") for seed in seeds), strict=True)
        print(f"{name}: {np.mean(scores):.1f}, required {trial.required} in {trial.minutes} min", flush=True)
        short |= np.mean(scores) < trial.required or max(minutes) > trial.minutes
    return int(short)


if __name__ == "__main__":
    sys.exit(main())
