"""Runs the speed workloads beside their peers and the core's limit, and prints the ratios.

    ./run python benchmarks/speed.py [--repeats 3] [--earlier CHECKOUT] [NAME ...]

Everything runs on one pinned core. The two sides alternate, and the median ratio is reported, because a shared
machine drifts by tens of percent. Rates leave out compiling. Peers are installed on first use.
"""

import argparse
import io
import itertools
import json
import os
import statistics
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import mock

from logs import log_path, poor_log
from measurement import Figures, Measurement, try_out

from jaxdaw.runs.logs.csv_log import read_log
from jaxdaw.settings.config import Config
from jaxdaw.settings.sources import build_config

HERE = Path(__file__).parent
LOG = log_path("Pendulum-v1")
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


def installed(name: str) -> Path:
    """The Python of the peer's own environment."""
    home = HERE / ".peers" / name
    python, ready = home / "bin" / "python", home / "ready"
    if not ready.exists():
        subprocess.run([sys.executable, "-m", "venv", "--clear", home], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *PEERS[name]], check=True)
        ready.touch()
    return python


def first_release() -> Path:
    """Its source, taken from this repository's history."""
    if not (source := HERE / ".peers" / "e0bfe85" / "src").exists():
        archive = subprocess.check_output(["git", "archive", "e0bfe85", "src"], cwd=HERE.parent)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(source.parent, filter="data")
    return source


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
    workload: str
    rate: Rate
    against: str
    other: Rate
    required: float | None
    changes: dict[str, Any] = field(default_factory=dict)
    """What `rate` changes in the workload, so that the stored settings and fingerprint are of what ran."""


def on_tape(memory: str, layer_columns: int, **sizes: int) -> Contest:
    """`tape-lru` with another memory. A layer's weights have 256 rows, and its other products are not counted."""
    flags = ["--agent.memory", memory, *(f"--agent.memory.{name}={size}" for name, size in sizes.items())]
    row = 2 * 256 * (6 + 2 * layer_columns + 2 * 256 + 5)
    rate = after_prefill("tape-lru", flags, prefill=10_300, steps=5_150)
    changes = {"agent.memory": {"kind": memory, **sizes}}
    return Contest("tape-lru", rate, "the limit", limit(1000 * 4 * row / 103), 0.4, changes)


def with_peer(workload: str, name: str, required: float | None, steps: int | None = None) -> Contest:
    return Contest(workload, ours(workload), name, peer(name.lower(), workload, steps), required)


def with_limit(workload: str, flops: float, required: float | None, **budget: int) -> Contest:
    rate = after_prefill(workload, [], **budget) if budget else ours(workload)
    return Contest(workload, rate, "the limit", limit(flops), required)


def with_small_replay(prioritised: str) -> Contest:
    large, small = (capacity(size, prioritised) for size in (1_000_000, 10_000))
    changes = {"agent.replay": {"capacity": 1_000_000, "prioritised": prioritised}}
    return Contest("dqn-cartpole", large, "10,000 slots", small, 0.8, changes)


CONTESTS = {
    "dqn-cartpole": with_peer("dqn-cartpole", "Rejax", 6, steps=20_000),
    "dqn-cartpole-2000": with_peer("dqn-cartpole-2000", "Rejax", None, steps=20_000),
    "dqn-cartpole-limit": with_limit("dqn-cartpole", DQN_FLOPS, None),
    "dqn-cartpole-sb3": with_peer("dqn-cartpole", "SB3", None, steps=10_000),
    "dqn-maze": with_limit("dqn-maze", 13.6e6, 0.5),
    "ppo-cartpole": with_peer("ppo-cartpole", "Rejax", 1.5),
    "sympol-cartpole": with_limit("sympol-cartpole", 2.86e6, 0.6),
    "tree-gradient": Contest("sympol-cartpole", tree_gradient("path"), "the dense form", tree_gradient("dense"), 15),
    "tape-lru": with_limit("tape-lru", 5.3e9 / 103, 0.65, prefill=10_300, steps=15_450),
    "tape-mamba2": on_tape("mamba2", 384 + 256 + 4 + 256, heads=4, keys=64, values=64),
    "tape-gated-deltanet": on_tape("gated-deltanet", 768 + 256 + 8 + 256 + 768, heads=4, keys=64, values=64),
    "tape-attention": on_tape("attention", 768 + 256 + 768, heads=4, size=64),
    "r2d2-lru": with_limit("r2d2-lru", R2D2_FLOPS, 0.45, prefill=12_800, steps=12_800),
    "dqn-pong": with_peer("dqn-pong", "SB3", 1.3),
    "ppo-gymnasium": with_peer("ppo-gymnasium", "SB3", 7, steps=40_960),
    "sac-pendulum": with_peer("sac-pendulum", "SBX", 1.3),
    "sac-small": with_peer("sac-small", "SBX", 1.3),
    "iql-pendulum": Contest(
        "iql-pendulum",
        ours("iql-pendulum", f"--data={LOG}"),
        "d3rlpy",
        peer("d3rlpy", "iql-pendulum", data=str(LOG)),
        3,
    ),
    "capacity-uniform": with_small_replay("false"),
    "capacity-prioritised": with_small_replay("true"),
    "eight-seeds": Contest(
        "dqn-cartpole",
        ours("dqn-cartpole", "--seeds=8", "--steps=40000", cores=2),
        "one seed, one core",
        ours("dqn-cartpole", "--steps=40000"),
        1.75,
    ),
}


def workload_config(workload: str) -> Config:
    """Writes the log, if the workload learns from one."""
    data = {"data": poor_log("Pendulum-v1")} if workload == "iql-pendulum" else {}
    return build_config(HERE / "workloads" / f"{workload}.yaml", data)


def measurement_of(name: str, contest: Contest, repeats: int = 3) -> Measurement:
    def configs() -> list[Config]:
        return [build_config(workload_config(contest.workload), contest.changes)]

    def measure(_: Path) -> Figures:
        workload_config(contest.workload)
        pairs = [(contest.rate(), contest.other()) for _ in range(repeats)]
        rates, others = ([round(rate, 1) for rate in side] for side in zip(*pairs, strict=True))
        ratios = [round(mine / theirs, 3) for mine, theirs in pairs]
        return {"rates": rates, "against": contest.against, "others": others, "ratios": ratios}

    def is_met(figures: Figures) -> bool:
        return statistics.median(figures["ratios"]) >= (contest.required or 0)

    return Measurement(f"speed {name}", configs, measure, is_met)


MEASUREMENTS = tuple(itertools.starmap(measurement_of, CONTESTS.items()))


def beside_earlier(contest: Contest, checkout: Path) -> Contest:
    earlier = mock.patch.dict(os.environ, PYTHONPATH=str(checkout.resolve() / "src"))(contest.rate)
    return Contest(contest.workload, contest.rate, checkout.name, earlier, None)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"Any of: {', '.join(CONTESTS)}.")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--earlier", type=Path, help="A checkout of an earlier release, to take the peers' place.")
    arguments = parser.parse_args()
    if strangers := set(arguments.names) - CONTESTS.keys():
        parser.error(f"unknown workload {min(strangers)}")

    contests = {name: CONTESTS[name] for name in arguments.names or CONTESTS}
    if arguments.earlier:
        contests = {name: beside_earlier(contest, arguments.earlier) for name, contest in contests.items()}
    return try_out([measurement_of(*each, arguments.repeats) for each in contests.items()], [])


if __name__ == "__main__":
    sys.exit(main())
