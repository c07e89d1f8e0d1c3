"""Shows how time and memory grow with the work.

    ./run python benchmarks/growth.py [NAME ...]

Time is all that a run spends beyond compiling: training, evaluation, logs and checkpoints. Memory is the process's
peak, with the compiled program already in the cache.
"""

import sys
from pathlib import Path

from commands import WORKLOADS, cost_of
from measurement import Figures, Measurement, try_out

from jaxdaw.settings.sources import build_config

DQN = WORKLOADS / "dqn-cartpole.yaml"
PPO = WORKLOADS / "ppo-cartpole.yaml"
TAPE = "recurrent-dqn/repeat-first"

# The source, its flags with the size as {0}, and the sizes.
SERIES = {
    "seeds": (PPO, "--steps 51200 --seeds {0}", (1, 8, 64, 256)),
    "host-seeds": (WORKLOADS / "ppo-gymnasium.yaml", "--steps 5120 --seeds {0}", (1, 8, 64)),
    "replay": (DQN, "--steps 550000 --agent.prefill-steps 500000 --agent.replay.capacity {0}", (50_000, 500_000)),
    "tape": (TAPE, "--steps 20000 --agent.batch-steps {0}", (200, 2000)),
    "sequence": (
        WORKLOADS / "r2d2-long-episodes.yaml",
        "--steps 20000 --agent.batch-size 8 --agent.sequence-steps {0} --agent.overlap-steps 0 --agent.burn-in-steps 0",
        (20, 200),
    ),
    "environments": (PPO, "--steps {0}0000 --agent.envs {0}", (16, 160)),
    "budget": (DQN, "--steps {0}", (30_000, 300_000)),
}


def series(name: str) -> Measurement:
    source, flags, sizes = SERIES[name]

    def measure(_: Path) -> Figures:
        costs = []
        for size in sizes:
            # This run only fills the compilation cache.
            cost_of(source, f"{flags.format(size)} --steps 1 --seeds 1")
            costs.append(cost_of(source, flags.format(size)))
        seconds = [round(cost.seconds["total"] - cost.seconds["compile"], 1) for cost in costs]
        return {"sizes": sizes, "seconds": seconds, "peak_mb": [round(cost.peak_mb) for cost in costs]}

    config = build_config(source)
    return Measurement(f"growth {name}", lambda: [config], measure, cores=2)


MEASUREMENTS = tuple(map(series, SERIES))

if __name__ == "__main__":
    sys.exit(try_out(MEASUREMENTS, sys.argv[1:]))
