"""Trains the bare `ppo` on 16 copies of a simulator that sleeps 10 ms a step, which allows 1,600 steps a second.

    ./run python benchmarks/slow_simulator.py [--ray ADDRESS]

The rate leaves out compiling, starting the workers and evaluation.
"""

import argparse
import sys
import tempfile
import time

from gymnasium.envs.classic_control import CartPoleEnv

import jaxdaw

COPIES, SECONDS, STEPS = 16, 0.01, 40_960


class Sleepy(CartPoleEnv):
    def step(self, action: int) -> tuple:
        time.sleep(SECONDS)
        return super().step(action)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--ray", metavar="ADDRESS")
    ray = parser.parse_args().ray
    with tempfile.TemporaryDirectory() as out:
        brief = {"eval_steps": STEPS, "eval_episodes": 2, "eval_episode_steps": 100}
        run = jaxdaw.train("ppo", env=Sleepy, agent={"envs": COPIES}, steps=STEPS, out=out, ray=ray, **brief)
    rate, required = run.steps / run.summary["seconds"]["train"], 0.7 if ray else 0.8
    print(f"{rate:,.0f} steps/s: {(share := rate * SECONDS / COPIES):.2f} of what is possible, required {required}")
    return int(share < required)


if __name__ == "__main__":
    sys.exit(main())
