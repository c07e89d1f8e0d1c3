"""Shows how time and memory grow with the work.

    uv run python benchmarks/growth.py [NAME ...]

Time is all that a run spends beyond compiling: training, evaluation, logs and checkpoints. Memory is the process's
peak, with the compiled program already in the cache.
"""

import sys

from commands import WORKLOADS, cost_of

DQN, PPO = WORKLOADS / "dqn-cartpole.yaml", WORKLOADS / "ppo-cartpole.yaml"
TAPE = "recurrent-dqn/repeat-first"

# The source, its flags with the size as {0}, and the sizes.
SERIES = {
    "seeds": (PPO, "--steps 51200 --seeds {0}", (1, 8, 64, 256)),
    "host-seeds": (WORKLOADS / "ppo-gymnasium.yaml", "--steps 5120 --seeds {0}", (1, 8, 64, 256)),
    "replay": (DQN, "--steps 550000 --agent.prefill-steps 500000 --agent.replay.capacity {0}", (50_000, 500_000)),
    "tape": (TAPE, "--steps 20000 --agent.batch-steps {0}", (200, 2000)),
    "sequence": (
        "r2d2",
        "--env popgym/RepeatFirstHard --steps 20000 --agent.batch-size 8 --agent.sequence-steps {0}"
        " --agent.overlap-steps 0 --agent.burn-in-steps 0",
        (20, 200),
    ),
    "environments": (PPO, "--steps {0}0000 --agent.envs {0}", (16, 160)),
    "budget": (DQN, "--steps {0}", (30_000, 300_000)),
}


def main() -> int:
    print("| Series | Size | Seconds | Times the first | Peak MB |\n|---|---|---|---|---|")
    for name in sys.argv[1:] or SERIES:
        source, flags, sizes = SERIES[name]
        times = []
        for size in sizes:
            cost_of(source, f"{flags.format(size)} --steps 1 --seeds 1")
            cost = cost_of(source, flags.format(size))
            times.append(cost.seconds["total"] - cost.seconds["compile"])
            print(
                f"| {name} | {size:,} | {times[-1]:.1f} | {times[-1] / times[0]:.1f} | {cost.peak_mb:,.0f} |",
                flush=True,
            )
    return 0


if __name__ == "__main__":
    sys.exit(main())
