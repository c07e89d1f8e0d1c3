"""Runs the speed workloads beside their peers and the core's limit, and prints the ratios.

    ./run python benchmarks/speed.py [--repeats 3] [--earlier CHECKOUT] [NAME ...]

Everything runs on one pinned core, unless its name says otherwise. The two sides alternate, and the median ratio is
reported, because a shared machine drifts by tens of percent. Rates leave out compiling. Peers are installed on
first use.
"""

import argparse
import dataclasses
import functools
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from commands import JAXDAW, WORKLOADS, log_column, released
from logs import log_path, poor_log
from measurement import Figures, Measurement, try_out

from jaxdaw.settings.config import Config
from jaxdaw.settings.sources import build_config

HERE = Path(__file__).parent
LOG_ENV = "Pendulum-v1"
LOG = log_path(LOG_ENV)
CORES = sorted(os.sched_getaffinity(0))
PEERS = {
    "rejax": ["rejax==0.1.3", "gymnax==0.0.9", "jax==0.10.2"],
    "sb3": ["stable-baselines3==2.9.2", "torch==2.13.0", "ale-py==0.12.1", "opencv-python-headless"],
    "sbx": ["sbx-rl==0.28.0", "torch==2.13.0", "jax==0.10.2"],
    "rltools": ["rltools[mkl]==2.2.1", "gymnasium==1.3.0"],
    # jaxdaw itself runs there, and so needs its dependencies.
    "plants": ["target-gym==0.6.1", "jax==0.10.2", f"{HERE.parent}[data]"],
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

Rate = Callable[..., float]
"""It measures steps a second. Those of jaxdaw take keywords, which are added to the environment of the command."""


def output_of(command: list, cores: int = 1, text: str = "", **variables: str) -> str:
    """Runs a command on so many pinned cores, with `text` as its input and `variables` in its environment."""

    def pin() -> None:
        os.sched_setaffinity(0, CORES[:cores])

    environment = os.environ | {"JAX_PLATFORMS": "cpu"} | variables
    done = subprocess.run(command, input=text, text=True, capture_output=True, preexec_fn=pin, env=environment)
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stderr}")
    return done.stdout


def workload_path(workload: str) -> Path:
    return WORKLOADS / f"{workload}.yaml"


def ours(workload: str, *flags: str, cores: int = 1) -> Rate:
    """The rate is over all seeds, by the command's own clock."""

    def rate(**variables: str) -> float:
        with tempfile.TemporaryDirectory() as out:
            output_of([*JAXDAW, "train", workload_path(workload), "--out", out, *flags], cores, **variables)
            summary = json.loads(Path(out, "summary.json").read_text())
        return summary["steps"] * len(summary["seeds"]) / summary["seconds"]["train"]

    return rate


def peer(name: str, workload: str, cores: int = 1, **changes: Any) -> Rate:
    """A slow peer gets fewer `steps` among its `changes`. That favours it, as cheap warm-up steps then weigh more."""

    def rate() -> float:
        config = build_config(workload_path(workload), changes)
        command = [installed(name), HERE / "peers" / f"run_{name}.py"]
        return float(output_of(command, cores, text=json.dumps(config.as_dict())).splitlines()[-1])

    return rate


def installed(name: str) -> Path:
    """The Python of the peer's own environment."""
    home = HERE / ".peers" / name
    python = home / "bin" / "python"
    ready = home / "ready"
    if not ready.exists():
        subprocess.run([sys.executable, "-m", "venv", "--clear", home], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *PEERS[name]], check=True)
        ready.touch()
    return python


def limit(flops_per_step: float) -> Rate:
    """The steps a second that the core's best float32 matrix product would allow."""
    return lambda: float(output_of([sys.executable, "-c", LIMIT])) / flops_per_step


def capacity(size: int, prioritised: str) -> Rate:
    """The replay is filled first, so that draws range over all of it."""
    flags = f"--agent.replay.capacity {size} --agent.replay.prioritised {prioritised}"
    return after_prefill("dqn-cartpole", flags.split(), prefill=1_000_000, steps=50_000)


def after_prefill(workload: str, flags: list[str], *, prefill: int, steps: int) -> Rate:
    """The rate of the `steps` that follow `prefill` random ones."""
    total = prefill + steps
    budget = f"--agent.prefill-steps {prefill} --steps {total} --log-steps {prefill} --eval-steps {total}".split()

    def rate(**variables: str) -> float:
        with tempfile.TemporaryDirectory() as out:
            output_of([*JAXDAW, "train", workload_path(workload), "--out", out, *flags, *budget], **variables)
            filled, *_, done = log_column(Path(out, "timing.csv"), "train")
        return steps / (done - filled)

    return rate


@dataclass(frozen=True)
class Contest:
    """jaxdaw's `rate` on a workload, the `other` rate that it is set against, and the ratio that is required."""

    workload: str
    rate: Rate
    against: str
    other: Rate
    required: float | None
    changes: dict[str, Any] = field(default_factory=dict)
    """These are what `rate` changes in the workload, so that the stored settings and fingerprints are of what ran."""


def on_tape(memory: str, layer_columns: int, **sizes: int) -> Contest:
    """`tape-lru` with another memory. A layer's weights have 256 rows, and its other products are not counted."""
    flags = ["--agent.memory", memory, *(f"--agent.memory.{name}={size}" for name, size in sizes.items())]
    row = 2 * 256 * (6 + 2 * layer_columns + 2 * 256 + 5)
    rate = after_prefill("tape-lru", flags, prefill=10_300, steps=5_150)
    changes = {"agent.memory": {"kind": memory, **sizes}}
    other = limit(1000 * 4 * row / 103)
    return Contest("tape-lru", rate, against="the limit", other=other, required=0.4, changes=changes)


def with_peer(workload: str, name: str, required: float | None, cores: int = 1, **changes: Any) -> Contest:
    other = peer(name.lower(), workload, cores, **changes)
    return Contest(workload, ours(workload, cores=cores), against=name, other=other, required=required)


def with_release(workload: str, required: float) -> Contest:
    def released_rate() -> float:
        with tempfile.TemporaryDirectory() as folder:
            return ours(workload)(PYTHONPATH=str(released(Path(folder)) / "src"))

    return Contest(workload, ours(workload), against="release 0.2.0", other=released_rate, required=required)


def with_limit(workload: str, flops: float, required: float | None, **budget: int) -> Contest:
    rate = after_prefill(workload, [], **budget) if budget else ours(workload)
    return Contest(workload, rate, against="the limit", other=limit(flops), required=required)


def with_small_replay(prioritised: str) -> Contest:
    return Contest(
        "dqn-cartpole",
        capacity(1_000_000, prioritised),
        against="10,000 slots",
        other=capacity(10_000, prioritised),
        required=0.8,
        changes={"agent.replay": {"capacity": 1_000_000, "prioritised": prioritised}},
    )


CONTESTS = {
    "dqn-cartpole": with_peer("dqn-cartpole", "Rejax", required=6, steps=20_000),
    "dqn-cartpole-2000": with_peer("dqn-cartpole-2000", "Rejax", required=None, steps=20_000),
    "dqn-cartpole-sb3": with_peer("dqn-cartpole", "SB3", required=None, steps=10_000),
    "dqn-maze": with_limit("dqn-maze", flops=13.6e6, required=0.5),
    "ppo-cartpole": with_peer("ppo-cartpole", "Rejax", required=1.4),
    "sympol-cartpole": with_limit("sympol-cartpole", flops=2.86e6, required=0.6),
    "tape-lru": with_limit("tape-lru", flops=5.3e9 / 103, required=0.65, prefill=10_300, steps=15_450),
    "tape-mamba2": on_tape("mamba2", 384 + 256 + 4 + 256, heads=4, keys=64, values=64),
    "tape-gated-deltanet": on_tape("gated-deltanet", 768 + 256 + 8 + 256 + 768, heads=4, keys=64, values=64),
    "tape-attention": on_tape("attention", 768 + 256 + 768, heads=4, size=64),
    "r2d2-lru": with_limit("r2d2-lru", flops=R2D2_FLOPS, required=0.45, prefill=12_800, steps=12_800),
    "dqn-pong": with_peer("dqn-pong", "SB3", required=1.3),
    "ppo-gymnasium": with_peer("ppo-gymnasium", "SB3", required=7, steps=40_960),
    "ppo-rltools": with_peer("ppo-rltools", "RLtools", required=0.9),
    "two-cores": with_peer("ppo-rltools", "RLtools", required=1.3, cores=2),
    "sac-rltools": with_peer("sac-rltools", "RLtools", required=1.4),
    "ppo-dict": with_release("ppo-dict", required=1.4),
    "sac-pendulum": with_peer("sac-pendulum", "SBX", required=1.3),
    "sac-small": with_peer("sac-small", "SBX", required=1.3),
    "iql-pendulum": Contest(
        "iql-pendulum",
        ours("iql-pendulum", f"--data={LOG}"),
        against="d3rlpy",
        other=peer("d3rlpy", "iql-pendulum", data=str(LOG)),
        required=3,
        changes={"data": str(LOG)},
    ),
    "capacity-uniform": with_small_replay("false"),
    "capacity-prioritised": with_small_replay("true"),
    "eight-seeds": Contest(
        "dqn-cartpole",
        ours("dqn-cartpole", "--seeds=8", "--steps=40000", cores=2),
        against="one seed, one core",
        other=ours("dqn-cartpole", "--steps=40000"),
        required=1.75,
    ),
}


def measurement_of(name: str, contest: Contest, repeats: int = 3) -> Measurement:
    def configs() -> list[Config]:
        return [build_config(workload_path(contest.workload), contest.changes)]

    def measure(_: Path) -> Figures:
        if "data" in contest.changes:
            poor_log(LOG_ENV)
        figures: Figures = {"rates": [], "against": contest.against, "others": [], "ratios": []}
        for _turn in range(repeats):
            rate = contest.rate()
            other = contest.other()
            figures["rates"].append(round(rate, 1))
            figures["others"].append(round(other, 1))
            figures["ratios"].append(round(rate / other, 3))
        return figures

    def is_met(figures: Figures) -> bool:
        return contest.required is None or statistics.median(figures["ratios"]) >= contest.required

    return Measurement(f"speed {name}", configs, measure, is_met)


MEASUREMENTS = tuple(measurement_of(name, contest) for name, contest in CONTESTS.items())


def beside_earlier(contest: Contest, checkout: Path) -> Contest:
    """The contest with an earlier checkout of jaxdaw as its other side."""
    earlier = functools.partial(contest.rate, PYTHONPATH=str(checkout.resolve() / "src"))
    return dataclasses.replace(contest, against=checkout.name, other=earlier, required=None)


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
    return try_out([measurement_of(name, contest, arguments.repeats) for name, contest in contests.items()], [])


if __name__ == "__main__":
    sys.exit(main())
