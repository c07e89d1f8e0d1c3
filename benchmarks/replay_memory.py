"""Measures the memory of a run whose replay holds a million Atari transitions. It needs 9 GB, on Linux.

uv run python benchmarks/replay_memory.py
"""

import resource
import subprocess
import sys
import tempfile

import jax

from jaxdaw.runs.execution.plan import make_plan
from jaxdaw.settings.sources import build_config

PRESET = "tandem/pong-paper"
BRIEFLY = "--steps 1600 --agent.prefill-steps 1200 --eval-least-steps 0 --eval-episodes 1 --eval-episode-steps 10"

if __name__ == "__main__":
    replay = jax.eval_shape(make_plan(build_config(PRESET), {}).program.init, 0).agent.replay
    print(f"replay: {sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(replay)) / 1e9:.2f} GB")
    with tempfile.TemporaryDirectory() as out:
        for command in (f"train {PRESET} {BRIEFLY} --out {out}", f"resume {out} --steps 3000"):
            subprocess.run([sys.executable, "-m", "jaxdaw", *command.split()], check=True, stdout=sys.stderr)
            peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
            print(f"peak of the process, up to {command.split()[0]}: {peak / 1e9:.2f} GB")
