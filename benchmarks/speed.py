"""Runs the speed workloads beside their peers and the core's limit, and prints the ratios.

    uv run python benchmarks/speed.py [--repeats 3] [--earlier CHECKOUT] [NAME ...]

Everything runs on one pinned core. The two sides alternate, and the median ratio is reported, because a shared
machine drifts by tens of percent. Rates leave out compiling. Peers are installed on first use.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from logs import write_log

from jaxdaw.runs.logs.csv_log import read_log
from jaxdaw.settings.sources import build_config

HERE = Path(__file__).parent
LOG = HERE / ".peers" / "pendulum.csv"
CORES = sorted(os.sched_getaffinity(0))
PEERS = {
    "rejax": ["rejax==0.1.3", "gymnax==0.0.9", "jax==0.10.2"],
    "sb3": ["stable-baselines3==2.9.2", "torch==2.13.0", "ale-py==0.12.1", "opencv-python-headless"],
    "sbx": ["sbx-rl==0.28.0", "torch==2.13.0", "jax==0.10.2"],
    "d3rlpy": ["d3rlpy==2.8.1", "torch==2.13.0"],
}
LIMIT = """
import timeit, jax, jax.numpy as jnp
square, matrix = jax.jit(lambda a: a @ a), jnp.ones((1024, 1024))
print(2 * 1024**3 / min(timeit.repeat(lambda: square(matrix).block_until_ready(), number=1, repeat=40)))
"""

# A row through the network of `r2d2-lru` takes two operations for each weight of its matrices: the embedding of 11
# inputs, two LRU layers (in, out and gate), two head layers, and 5 outputs.
ROW_FLOPS = 2 * 256 * (11 + 2 * (256 + 256 + 512) + 2 * 256 + 5)
# Each of an update's 16 sequences has 81 rows that pass forward twice and backward once (which counts double), and
# 40 of burn-in that pass forward twice with no head. There is an update for each 256 steps, and acting is one row.
R2D2_FLOPS = 16 * (81 * 4 * ROW_FLOPS + 40 * 2 * (ROW_FLOPS - 2 * 256 * (2 * 256 + 5))) / 256 + ROW_FLOPS
# Each of a batch's 64 rows passes forward three times and backward once, through layers of 4, 64, 64 and 2.
DQN_FLOPS = (64 * 5 + 1) * 2 * (4 * 64 + 64 * 64 + 64 * 2)

Rate = Callable[[], float]


def output_of(command: list, cores: int = 1, text: str = "") -> str:
    def pin() -> None:
        os.sched_setaffinity(0, CORES[:cores])

    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    done = subprocess.run(command, input=text, text=True, capture_output=True, preexec_fn=pin, env=environment)
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stderr}")
    return done.stdout


def ours(workload: str, *flags: str, cores: int = 1) -> Rate:
    """Steps a second over all seeds, by the command's own clock."""

    def rate() -> float:
        with tempfile.TemporaryDirectory() as out:
            config = HERE / "workloads" / f"{workload}.yaml"
            output_of([sys.executable, "-m", "jaxdaw", "train", config, "--out", out, *flags], cores)
            summary = json.loads(Path(out, "summary.json").read_text())
        return summary["steps"] * len(summary["seeds"]) / summary["seconds"]["train"]

    return rate


def peer(name: str, workload: str, steps: int | None = None, **settings: str) -> Rate:
    """A slow peer gets fewer `steps`. That favours it, since cheap warm-up steps then count for more."""

    def rate() -> float:
        config = build_config(HERE / "workloads" / f"{workload}.yaml", settings | ({"steps": steps} if steps else {}))
        return float(output_of([installed(name), HERE / "peers" / f"run_{name}.py"], text=json.dumps(config.as_dict())))

    return rate


def with_log(rate: Rate) -> Rate:
    def logged() -> float:
        if not LOG.exists():
            LOG.parent.mkdir(exist_ok=True)
            write_log(partial := LOG.with_suffix(".part"), "Pendulum-v1")
            partial.rename(LOG)
        return rate()

    return logged


def installed(name: str) -> Path:
    """The Python of the peer's own environment."""
    home = HERE / ".peers" / name
    python, ready = home / "bin" / "python", home / "ready"
    if not ready.exists():
        subprocess.run([sys.executable, "-m", "venv", "--clear", home], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *PEERS[name]], check=True)
        ready.touch()
    return python


def limit(flops_per_step: float) -> Rate:
    """The steps a second that the core's best float32 matrix product would allow."""
    return lambda: float(output_of([sys.executable, "-c", LIMIT])) / flops_per_step


def tree_gradient(form: str) -> Rate:
    """Gradients a second, at depth 7 and batch 512."""
    return lambda: float(output_of([sys.executable, HERE / "tree_gradient.py", form]))


def capacity(size: int, prioritised: str) -> Rate:
    """The replay is filled first, so that draws range over all of it."""
    flags = f"--agent.replay.capacity {size} --agent.replay.prioritised {prioritised}"
    return after_prefill("dqn-cartpole", flags.split(), prefill=1_000_000, steps=50_000)


def after_prefill(workload: str, flags: list[str], *, prefill: int, steps: int) -> Rate:
    def rate() -> float:
        with tempfile.TemporaryDirectory() as out:
            config, total = HERE / "workloads" / f"{workload}.yaml", prefill + steps
            budget = f"--agent.prefill-steps {prefill} --steps {total} --log-steps {prefill} --eval-steps {total}"
            output_of([sys.executable, "-m", "jaxdaw", "train", config, "--out", out, *flags, *budget.split()])
            filled, *_, done = (row["train"] for row in read_log(Path(out, "timing.csv")))
        return steps / (done - filled)

    return rate


@dataclass(frozen=True)
class Contest:
    rate: Rate
    against: str
    other: Rate
    required: float | None


def on_tape(memory: str, layer_columns: int, **sizes: int) -> Contest:
    """`tape-lru` with another memory. A layer's weights have 256 rows, and its other products are not counted."""
    flags = ["--agent.memory", memory, *(f"--agent.memory.{name}={size}" for name, size in sizes.items())]
    row = 2 * 256 * (6 + 2 * layer_columns + 2 * 256 + 5)
    rate = after_prefill("tape-lru", flags, prefill=10_300, steps=15_450)
    return Contest(rate, "the limit", limit(1000 * 4 * row / 103), 0.4)


CONTESTS = {
    "dqn-cartpole": Contest(ours("dqn-cartpole"), "Rejax", peer("rejax", "dqn-cartpole", 20_000), 6),
    "dqn-cartpole-2000": Contest(ours("dqn-cartpole-2000"), "Rejax", peer("rejax", "dqn-cartpole-2000", 20_000), None),
    "dqn-cartpole-limit": Contest(ours("dqn-cartpole"), "the limit", limit(DQN_FLOPS), None),
    "dqn-cartpole-sb3": Contest(ours("dqn-cartpole"), "SB3", peer("sb3", "dqn-cartpole", 10_000), None),
    "dqn-maze": Contest(ours("dqn-maze"), "the limit", limit(13.6e6), 0.35),
    "ppo-cartpole": Contest(ours("ppo-cartpole"), "Rejax", peer("rejax", "ppo-cartpole"), 1.1),
    "sympol-cartpole": Contest(ours("sympol-cartpole"), "the limit", limit(2.86e6), 0.35),
    "tree-gradient": Contest(tree_gradient("path"), "the dense form", tree_gradient("dense"), 15),
    "tape-lru": Contest(
        after_prefill("tape-lru", [], prefill=10_300, steps=15_450), "the limit", limit(5.3e9 / 103), 0.45
    ),
    "tape-mamba2": on_tape("mamba2", 384 + 256 + 4 + 256, heads=4, keys=64, values=64),
    "tape-gated-deltanet": on_tape("gated-deltanet", 768 + 256 + 8 + 256 + 768, heads=4, keys=64, values=64),
    "tape-attention": on_tape("attention", 768 + 256 + 768, heads=4, size=64),
    "r2d2-lru": Contest(
        after_prefill("r2d2-lru", [], prefill=12_800, steps=12_800), "the limit", limit(R2D2_FLOPS), 0.45
    ),
    "dqn-pong": Contest(ours("dqn-pong"), "SB3", peer("sb3", "dqn-pong"), 1.3),
    "ppo-gymnasium": Contest(ours("ppo-gymnasium"), "SB3", peer("sb3", "ppo-gymnasium", 40_960), 3),
    "sac-pendulum": Contest(ours("sac-pendulum"), "SBX", peer("sbx", "sac-pendulum"), 1.3),
    "sac-small": Contest(ours("sac-small"), "SBX", peer("sbx", "sac-small"), 1.3),
    "iql-pendulum": Contest(
        with_log(ours("iql-pendulum", f"--data={LOG}")), "d3rlpy", peer("d3rlpy", "iql-pendulum", data=str(LOG)), 3
    ),
    "capacity-uniform": Contest(capacity(1_000_000, "false"), "10,000 slots", capacity(10_000, "false"), 0.8),
    "capacity-prioritised": Contest(capacity(1_000_000, "true"), "10,000 slots", capacity(10_000, "true"), 0.8),
    "eight-seeds": Contest(
        ours("dqn-cartpole", "--seeds=8", "--steps=40000", cores=2),
        "one seed, one core",
        ours("dqn-cartpole", "--steps=40000"),
        1.7,
    ),
}


def beside_earlier(contest: Contest, checkout: Path) -> Contest:
    earlier = mock.patch.dict(os.environ, PYTHONPATH=str(checkout.resolve() / "src"))(contest.rate)
    return Contest(contest.rate, checkout.name, earlier, None)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"Any of: {', '.join(CONTESTS)}.")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--earlier", type=Path, help="A checkout of an earlier release, to take the peers' place.")
    arguments = parser.parse_args()
    if strangers := set(arguments.names) - CONTESTS.keys():
        parser.error(f"unknown workload {min(strangers)}")

    print("| Workload | Steps/s | Against | Its steps/s | Ratio (range) | Required |\n|---|---|---|---|---|---|")
    short = False
    for name in arguments.names or CONTESTS:
        contest = beside_earlier(CONTESTS[name], arguments.earlier) if arguments.earlier else CONTESTS[name]
        pairs = [(contest.rate(), contest.other()) for _ in range(arguments.repeats)]
        rate, other = map(statistics.median, zip(*pairs, strict=True))
        ratios = sorted(mine / theirs for mine, theirs in pairs)
        short |= statistics.median(ratios) < (contest.required or 0)
        ratio = f"{statistics.median(ratios):.2f} ({ratios[0]:.2f}-{ratios[-1]:.2f})"
        print(
            f"| `{name}` | {rate:,.0f} | {contest.against} | {other:,.0f} | {ratio} | {contest.required or '-'} |",
            flush=True,
        )
    return int(short)


if __name__ == "__main__":
    sys.exit(main())
