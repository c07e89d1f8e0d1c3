"""Trains the bare `ppo` on 16 copies of a simulator that sleeps 10 ms a step, which allows 1,600 steps a second.

    ./run python benchmarks/slow_simulator.py [--ray ADDRESS]

The rate leaves out compiling, starting the workers and evaluation.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

from gymnasium.envs.classic_control import CartPoleEnv
from measurement import Figures, Measurement, try_out

import jaxdaw

COPIES, SECONDS, STEPS = 16, 0.01, 40_960


class Sleepy(CartPoleEnv):
    def step(self, action: int) -> tuple:
        time.sleep(SECONDS)
        return super().step(action)


def stepping(ray: str | None = None) -> Measurement:
    def measure(out: Path) -> Figures:
        brief = {"eval_steps": STEPS, "eval_episodes": 2, "eval_episode_steps": 100, "out": tempfile.mkdtemp(dir=out)}
        run = jaxdaw.train("ppo", env=Sleepy, agent={"envs": COPIES}, steps=STEPS, ray=ray, **brief)
        rate = run.steps / run.summary["seconds"]["train"]
        return {"rate": round(rate), "share": round(rate * SECONDS / COPIES, 3)}

    required = 0.7 if ray else 0.8
    return Measurement("slow simulator", list, measure, lambda figures: figures["share"] >= required, cores=2)


MEASUREMENTS = (stepping(),)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--ray", metavar="ADDRESS")
    sys.exit(try_out([stepping(parser.parse_args().ray)], []))
