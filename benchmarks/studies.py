"""Times a sweep of learning rates beside the same runs as separate commands.

./run python benchmarks/studies.py
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import yaml
from commands import JAXDAW
from measurement import Figures, Measurement, try_out

RATE = "agent.optimiser.learning_rate"


def seconds_of(*arguments: object) -> float:
    """The time of one command, with an empty compilation cache."""
    command = [*JAXDAW, *map(str, arguments)]
    with tempfile.TemporaryDirectory() as cache:
        started = time.monotonic()
        subprocess.run(command, check=True, capture_output=True, env=os.environ | {"XDG_CACHE_HOME": cache})
        return round(time.monotonic() - started, 1)


def rates(home: Path) -> Figures:
    # Half of an earlier attempt would spoil the time.
    folder = Path(tempfile.mkdtemp(dir=home))
    grid = {RATE: np.geomspace(1e-4, 1e-2, 16).tolist()}
    file = folder / "sweep.yaml"
    file.write_text(yaml.safe_dump({"base": "dqn/cartpole", "steps": 20_000, "seeds": 4, "grid": grid}))
    together = seconds_of("sweep", file, "--out", folder / "sweep")
    configs = sorted((folder / "sweep").glob("*/config.yaml"))
    apart = sum(seconds_of("train", config, "--out", folder / config.parent.name) for config in configs)
    return {"together": together, "apart": round(apart, 1)}


MEASUREMENTS = (Measurement("studies rates", list, rates),)

if __name__ == "__main__":
    sys.exit(try_out(MEASUREMENTS, sys.argv[1:]))
