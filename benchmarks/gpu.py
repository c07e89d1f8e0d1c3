"""Checks a GPU's results against the CPU's, then times it. It needs the gymnax and atari extras.

    python benchmarks/gpu.py [agreement] [seeds] [scans] [pong]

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
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from commands import JAXDAW, WORKLOADS, cost_of
from safetensors.numpy import load_file

import jaxdaw
from jaxdaw.core.scans import in_parallel, in_sequence

TOLERANCE = 1e-3
SHORT_PPO = "--steps 256 --agent.envs 4 --agent.rollout-ticks 32 --agent.epochs 2 --agent.minibatches 2"
SHORT_Q = "--steps 1024 --agent.envs 8 --agent.prefill-steps 768 --agent.update-ticks 4"
# Training is chaotic, so runs are compared after a few updates.
COMPARED = {
    "dqn": f"--env CartPole-v1 {SHORT_Q} --agent.replay.prioritised true",
    "qr-dqn": f"--env gymnax/Breakout-MinAtar {SHORT_Q}",
    "tandem": f"--env CartPole-v1 {SHORT_Q}",
    "recurrent-dqn": f"--env popgym/RepeatFirstEasy {SHORT_Q} --agent.memory lru",
    "r2d2": f"--env popgym/RepeatFirstEasy {SHORT_Q} --agent.memory lstm",
    "pqn": f"--env gymnax/Breakout-MinAtar {SHORT_PPO}",
    "ppo": f"--env Pendulum-v1 {SHORT_PPO}",
    "sac": "--env Pendulum-v1 --steps 144 --agent.prefill-steps 128",
    "iql": "--env CartPole-v1 --steps 144 --agent.prefill-steps 128",
    "sympol": f"--env CartPole-v1 {SHORT_PPO}",
    "sdt": f"--env CartPole-v1 {SHORT_PPO}",
}
MANY_SEEDS = {WORKLOADS / "ppo-cartpole.yaml": 2048, "ppo/minatar-breakout": 256, "dqn/minatar-breakout": 32}


def trained(preset: str, device: str) -> tuple[np.ndarray, np.ndarray]:
    """Two seeds' weights and losses. A GPU would otherwise round its float32 products to 10 bits."""
    with tempfile.TemporaryDirectory() as out:
        flags = f"{COMPARED[preset]} --seeds 2 --eval-episodes 2 --device {device}".split()
        exact = os.environ | {"JAX_DEFAULT_MATMUL_PRECISION": "highest"}
        done = subprocess.run([*JAXDAW, "train", preset, "--out", out, *flags], capture_output=True, env=exact)
        if done.returncode:
            sys.exit(f"{preset} failed on the {device}:\n{done.stderr.decode()}")
        run = jaxdaw.load(out)
        arrays = load_file(Path(out, "checkpoint", str(run.steps), "policies.safetensors"))
        losses = np.array([row["loss"] for row in run.metrics() if row["loss"] is not None])
    return np.concatenate([np.ravel(arrays[name]) for name in sorted(arrays)]), losses


def agreement(options: argparse.Namespace) -> bool:
    presets = list(COMPARED)
    with ThreadPoolExecutor(max(1, (os.cpu_count() or 1) // 2)) as pool:
        jobs = [[pool.submit(trained, preset, device) for device in ("cpu", options.device)] for preset in presets]
    worst = []
    for preset, (expected, found) in zip(presets, jobs, strict=True):
        pairs = zip(expected.result(), found.result(), strict=True)
        weights, losses = (np.mean(np.abs(a - b) / (np.abs(a) + 0.1)) for a, b in pairs)
        print(f"{preset}: weights differ from the CPU's by {weights:.1e} on average, and losses by {losses:.1e}")
        worst += [weights, losses]
    return bool(np.all(np.less(worst, TOLERANCE)))


def calls_a_second(call: Callable[[], Any], seconds: float) -> float:
    """The first call compiles, and is left out."""
    jax.block_until_ready(call())
    calls, started = 0, time.perf_counter()
    with jax.transfer_guard_device_to_host("disallow"):
        while (elapsed := time.perf_counter() - started) < seconds:
            jax.block_until_ready(call())
            calls += 1
    return calls / elapsed


def steps_a_second(source: Any, count: int, seconds: float) -> float:
    """Over all seeds, once learning has begun, with no evaluation or logs."""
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
    for source, count in MANY_SEEDS.items():
        count = 2 if options.small else count
        one, many = (steps_a_second(source, each, 1 if options.small else 4) for each in (1, count))
        name = getattr(source, "stem", source)
        print(f"{name}: {many:,.0f} steps/s over {count:,} seeds, {many / one:.1f} times one seed's {one:,.0f}")
    return True


def scans(options: argparse.Namespace) -> bool:
    """A complex recurrence of 1,000 steps by 256, whose gradient is the same scan backward."""
    random = np.random.default_rng(0)
    decay, inputs = 0.95 * np.exp(1j * random.normal(size=(1, 256))), random.normal(size=(1000, 256)) + 0j
    arguments = jax.device_put((decay, inputs, random.random((1000, 1)) < 0.01, np.zeros(256, np.complex64)))
    calls = [
        functools.partial(jax.jit(functools.partial(form, reverse=False)), *arguments)
        for form in (in_sequence, in_parallel)
    ]
    loop, tree = (1000 / calls_a_second(call, 1) for call in calls)
    difference = float(jnp.abs(calls[0]() - calls[1]()).max())
    print(f"scans: {tree:.2f} ms as an associative scan and {loop:.2f} ms in sequence. They differ by {difference:.1e}")
    return difference < TOLERANCE


def pong(options: argparse.Namespace) -> bool:
    short = "--steps 240" * options.small
    for flags in ("--device cpu", *(f"--device {options.device} --agent.network.precision {p}" for p in PRECISIONS)):
        cost = cost_of(WORKLOADS / "dqn-pong.yaml", f"{flags} {short}")
        print(f"dqn-pong {flags}: {cost.steps / cost.seconds['train']:,.0f} steps/s")
    return True


PRECISIONS = ("float32", "bfloat16")
PARTS = {"agreement": agreement, "seeds": seeds, "scans": scans, "pong": pong}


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
    results, started = [], time.monotonic()
    for name in options.parts or PARTS:
        results.append(PARTS[name](options))
        print(f"{name} {'passed' if results[-1] else 'FAILED'} at {time.monotonic() - started:.0f} s", flush=True)
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
