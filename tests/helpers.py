import multiprocessing
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
from safetensors.numpy import load_file

from jaxdaw.core.compiling import quick_jit

JAXDAW = [sys.executable, "-m", "jaxdaw"]
ROOT = Path(__file__).parent.parent

# Tests that share these shapes share one compilation.
SMALL_DQN = {
    "envs": 2,
    "batch_size": 8,
    "prefill_steps": 20,
    "target_updates": 7,
    "network": {"hidden": [8]},
    "replay": {"capacity": 101, "prioritised": True},
}
SMALL_PPO = {"envs": 2, "rollout_ticks": 16, "epochs": 2, "actor": {"hidden": [8]}, "critic": {"hidden": [8]}}


def checkpoints(run):
    return sorted((path for path in Path(run, "checkpoint").glob("[0-9]*")), key=lambda path: int(path.name))


def arrays(run, name="*"):
    files = sorted(checkpoints(run)[-1].glob(f"{name}.safetensors"))
    assert files
    return {(file.name, key): value for file in files for key, value in load_file(file).items()}


def trained(run):
    """Its arrays without the best policy's, which depend on when it was evaluated."""
    return {key: value for key, value in arrays(run).items() if not key[1].startswith("best.")}


def same(first, second):
    return first.keys() == second.keys() and all(first[key].tobytes() == second[key].tobytes() for key in first)


def assert_same_run(first, second):
    assert same(arrays(first), arrays(second))
    for log in ("metrics.csv", "evaluations.csv"):
        assert Path(first, log).read_text() == Path(second, log).read_text()


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("[!.]*") if path.is_file()}


def start(*arguments, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([*JAXDAW, *map(str, arguments)], text=True, **pipes, **options)


def fork(*commands):
    """Runs commands in one new process, whose imports are already done. It writes to `said.txt`."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["jaxdaw.cli.main", "jaxdaw.runs.training", "sklearn.tree"])
    process = context.Process(target=_run_commands, args=(commands,), daemon=True)
    process.start()
    return process


def children():
    """This process's, but for the two that serve `fork`, which stay once any test has called it."""
    servers = ("from multiprocessing.forkserver", "from multiprocessing.resource_tracker")
    return [
        child
        for child in psutil.Process().children()
        if child.status() == psutil.STATUS_ZOMBIE or not child.cmdline()[-1].startswith(servers)
    ]


def _run_commands(commands):
    from jaxdaw.cli.main import main

    with Path("said.txt").open("w") as said:
        for stream in (1, 2):
            os.dup2(said.fileno(), stream)
    sys.exit(max(main(list(map(str, arguments))) for arguments in commands))


def wait_for(condition, process):
    while not condition():
        assert process.poll() is None, process.communicate()
        time.sleep(0.01)


def close(actual, expected, tolerance=1e-5):
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def quickly(function):
    """`jax.jit` without the optimising, for small programs that run once."""
    return quick_jit()(function)
