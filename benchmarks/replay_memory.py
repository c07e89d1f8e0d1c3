"""Measures the memory of a run whose replay holds a million Atari transitions. It needs 9 GB, on Linux.

./run python benchmarks/replay_memory.py
"""

import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import jax
from measurement import Figures, Measurement, try_out

from jaxdaw.runs.execution.plan import make_plan
from jaxdaw.settings.sources import build_config

PRESET = "tandem/pong-paper"
BRIEFLY = "--steps 1600 --agent.prefill-steps 1200 --eval-least-steps 0 --eval-episodes 1 --eval-episode-steps 10"


def measure(_: Path) -> Figures:
    replay = jax.eval_shape(make_plan(build_config(PRESET), {}).program.init, 0).agent.replay
    with tempfile.TemporaryDirectory() as out:
        for command in (f"train {PRESET} {BRIEFLY} --out {out}", f"resume {out} --steps 3000"):
            subprocess.run([sys.executable, "-m", "jaxdaw", *command.split()], check=True, stdout=sys.stderr)
    size = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(replay))
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
    return {"replay_gb": round(size / 1e9, 2), "peak_gb": round(peak / 1e9, 2)}


MEASUREMENTS = (Measurement("replay memory", list, measure, cores=2),)

if __name__ == "__main__":
    sys.exit(try_out(MEASUREMENTS, sys.argv[1:]))
