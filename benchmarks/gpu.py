"""Checks a GPU's results against the CPU's, then times it. It needs the gymnax and atari extras.

    python benchmarks/gpu.py [agreement] [seeds] [blocks] [scans] [pong]

It is sized for under 8 minutes, and exits with 1 if the results differ. `--device cpu --small` only tries the script.
"""

import argparse
import functools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from commands import JAXDAW, WORKLOADS, cost_of
from measurement import ROOT
from safetensors.numpy import load_file

import jaxdaw
from jaxdaw.core.scans import in_parallel, in_sequence
from jaxdaw.runs.execution.blocks import advance_in_blocks, round_ticks_of
from jaxdaw.runs.execution.plan import make_plan
from jaxdaw.runs.execution.program import Program
from jaxdaw.settings.sources import build_config

TOLERANCE = 1e-3
SHORT_PPO = "--steps 256 --agent.envs 4 --agent.rollout-ticks 32 --agent.epochs 2 --agent.minibatches 2"
SHORT_Q = "--steps 1024 --agent.envs 8 --agent.prefill-steps 768 --agent.update-ticks 4"
SHORT_OFF_POLICY = "--steps 144 --agent.prefill-steps 128"
SHORT_TEACHER = "--agent.teacher.rollout-ticks 16 --agent.teacher.epochs 1 --agent.rounds 2 --agent.samples 64"
SHORT_SEARCH = (
    "--steps 4096 --agent.max-nodes 3 --agent.envs 4 --agent.islands 1 --agent.population 4 --agent.stage-ticks 16"
    " --agent.episode-steps 16 --agent.teacher-share 0.1"
)
LOG = "tests/promises/stored_logs/cartpole-log.csv"
PRECISIONS = ("float32", "bfloat16")
# Training is chaotic, so runs are compared after a few updates.
COMPARED = {
    "dqn": f"--env CartPole-v1 {SHORT_Q} --agent.replay.prioritised true",
    "qr-dqn": f"--env gymnax/Breakout-MinAtar {SHORT_Q}",
    "tandem": f"--env CartPole-v1 {SHORT_Q}",
    "recurrent-dqn": f"--env popgym/RepeatFirstEasy {SHORT_Q} --agent.memory lru",
    "r2d2": f"--env popgym/RepeatFirstEasy {SHORT_Q} --agent.memory lstm",
    "pqn": f"--env gymnax/Breakout-MinAtar {SHORT_PPO}",
    "ppo": f"--env Pendulum-v1 {SHORT_PPO}",
    "sac": f"--env Pendulum-v1 {SHORT_OFF_POLICY}",
    "iql": f"--env CartPole-v1 {SHORT_OFF_POLICY}",
    "cql": f"--env CartPole-v1 {SHORT_OFF_POLICY}",
    "bc": f"--env CartPole-v1 --data {LOG} --steps 16 --estimate-updates 10",
    "sympol": f"--env CartPole-v1 {SHORT_PPO}",
    "sdt": f"--env CartPole-v1 {SHORT_PPO}",
    "distil": f"--env CartPole-v1 --steps 1024 --agent.tree.max-nodes 3 {SHORT_TEACHER}",
    "tree-search": f"--env CartPole-v1 {SHORT_SEARCH} {SHORT_TEACHER}",
}
MANY_SEEDS = {WORKLOADS / "ppo-cartpole.yaml": 2048, "ppo/minatar-breakout": 256, "dqn/minatar-breakout": 32}


class Outcome(NamedTuple):
    weights: np.ndarray
    losses: np.ndarray


def trained(preset: str, device: str) -> Outcome:
    """Trains two seeds with exact products. A GPU would otherwise round its float32 products to 10 bits."""
    with tempfile.TemporaryDirectory() as out:
        flags = f"{COMPARED[preset]} --seeds 2 --eval-episodes 2 --device {device}".split()
        exact = os.environ | {"JAX_DEFAULT_MATMUL_PRECISION": "highest"}
        command = [*JAXDAW, "train", preset, "--out", out, *flags]
        done = subprocess.run(command, capture_output=True, env=exact, cwd=ROOT)
        if done.returncode:
            sys.exit(f"{preset} failed on the {device}:\n{done.stderr.decode()}")
        run = jaxdaw.load(out)
        arrays = load_file(Path(out, "checkpoint", str(run.steps), "policies.safetensors"))
        losses = np.array([row["loss"] for row in run.metrics() if row["loss"] is not None])
    weights = np.concatenate([np.ravel(arrays[name]) for name in sorted(arrays)])
    # A tree's unused thresholds are so large that their differences could overflow.
    return Outcome(weights.clip(-1e9, 1e9), losses)


def mean_difference(expected: np.ndarray, found: np.ndarray) -> float:
    """The difference is relative, except for numbers near zero."""
    return float(np.mean(np.abs(expected - found) / (np.abs(expected) + 0.1)))


def agreement(options: argparse.Namespace) -> bool:
    with ThreadPoolExecutor(max(1, (os.cpu_count() or 1) // 2)) as pool:
        on_cpu = {preset: pool.submit(trained, preset, "cpu") for preset in COMPARED}
        on_device = {preset: pool.submit(trained, preset, options.device) for preset in COMPARED}
    differences = []
    for preset in COMPARED:
        expected = on_cpu[preset].result()
        found = on_device[preset].result()
        weights = mean_difference(expected.weights, found.weights)
        losses = mean_difference(expected.losses, found.losses)
        print(f"{preset}: weights differ from the CPU's by {weights:.1e} on average, and losses by {losses:.1e}")
        differences += [weights, losses]
    return all(difference < TOLERANCE for difference in differences)


def calls_a_second(call: Callable[[], Any], seconds: float) -> float:
    """The first call compiles, and is left out."""
    jax.block_until_ready(call())
    calls = 0
    started = time.perf_counter()
    with jax.transfer_guard_device_to_host("disallow"):
        while (elapsed := time.perf_counter() - started) < seconds:
            jax.block_until_ready(call())
            calls += 1
    return calls / elapsed


def steps_a_second(source: Any, count: int, seconds: float) -> float:
    """The rate over `count` seeds, once learning has begun, with no evaluation or logs."""
    trainer = jaxdaw.Trainer(source)
    steps = 128 * trainer.config.agent.envs
    advance = jax.jit(jax.vmap(trainer.train, in_axes=(0, None)), donate_argnums=0)
    states = jax.jit(jax.vmap(trainer.init))(jnp.arange(count))
    states = advance(states, getattr(trainer.config.agent, "prefill_steps", 0))

    def chunk() -> Any:
        nonlocal states
        states = advance(states, steps)
        return states

    return count * steps * calls_a_second(chunk, seconds)


def seeds(options: argparse.Namespace) -> bool:
    seconds = 1 if options.small else 4
    for source, full_count in MANY_SEEDS.items():
        count = 2 if options.small else full_count
        one = steps_a_second(source, 1, seconds)
        many = steps_a_second(source, count, seconds)
        name = getattr(source, "stem", source)
        print(f"{name}: {many:,.0f} steps/s over {count:,} seeds, {many / one:.1f} times one seed's {one:,.0f}")
    return True


def blocks(options: argparse.Namespace) -> bool:
    """Times one seed of DQN in the blocks that an accelerator is given, and in the CPU's loop over single ticks."""
    program = make_plan(build_config(WORKLOADS / "dqn-cartpole.yaml"), {}).program
    ticks = 2048
    forms = {
        "in blocks": functools.partial(advance_in_blocks, round_ticks=round_ticks_of(program)),
        "tick by tick": Program.advance,
    }

    def ticks_a_second(form: Callable[..., Any]) -> float:
        advance = jax.jit(form, donate_argnums=1)
        state = advance(program, jax.jit(Program.init)(program, 0), int(program.agent.pace.warmup_ticks))

        def chunk() -> Any:
            nonlocal state
            state = advance(program, state, ticks)
            return state

        return ticks * calls_a_second(chunk, 1 if options.small else 3)

    for name, form in forms.items():
        print(f"dqn-cartpole {name}: {ticks_a_second(form):,.0f} ticks/s")
    return True


def scans(options: argparse.Namespace) -> bool:
    """Times a complex recurrence of 1,000 steps by 256, whose gradient is the same scan backward."""
    random = np.random.default_rng(0)
    decay = jax.device_put(0.95 * np.exp(1j * random.normal(size=(1, 256))))
    inputs = jax.device_put(random.normal(size=(1000, 256)) + 0j)
    starts = jax.device_put(random.random((1000, 1)) < 0.01)
    initial = jnp.zeros(256, jnp.complex64)

    def compiled(form: Callable[..., Any]) -> Callable[[], Any]:
        scan = jax.jit(functools.partial(form, reverse=False))
        return lambda: scan(decay, inputs, starts, initial)

    sequential = compiled(in_sequence)
    associative = compiled(in_parallel)
    sequential_ms = 1000 / calls_a_second(sequential, 1)
    associative_ms = 1000 / calls_a_second(associative, 1)
    difference = float(jnp.abs(sequential() - associative()).max())
    print(
        f"scans: {associative_ms:.2f} ms as an associative scan and {sequential_ms:.2f} ms in sequence. "
        f"They differ by {difference:.1e}"
    )
    return difference < TOLERANCE


def pong(options: argparse.Namespace) -> bool:
    budget = "--steps 240" if options.small else ""
    on_device = [f"--device {options.device} --agent.network.precision {precision}" for precision in PRECISIONS]
    for flags in ["--device cpu", *on_device]:
        cost = cost_of(WORKLOADS / "dqn-pong.yaml", f"{flags} {budget}")
        print(f"dqn-pong {flags}: {cost.steps / cost.seconds['train']:,.0f} steps/s")
    return True


PARTS = {"agreement": agreement, "seeds": seeds, "blocks": blocks, "scans": scans, "pong": pong}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--device", default="gpu", choices=("gpu", "cpu"))
    parser.add_argument("--small", action="store_true", help="Few seeds and steps.")
    options = parser.parse_args()
    if strangers := set(options.parts) - PARTS.keys():
        parser.error(f"unknown part {min(strangers)}")
    # Several processes share the GPU.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    if jax.default_backend() != options.device:
        parser.error(f"JAX's default back end is {jax.default_backend()}. Install the cuda extra, or pass --device.")
    print(f"{jax.devices()[0].device_kind}, JAX {jax.__version__}")
    results = []
    started = time.monotonic()
    for name in options.parts or PARTS:
        results.append(PARTS[name](options))
        print(f"{name} {'passed' if results[-1] else 'FAILED'} at {time.monotonic() - started:.0f} s", flush=True)
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
