"""Times a large report and a sweep of learning rates, and follows the memory of a sweep of 1,000 points.

./run python benchmarks/studies.py [NAME ...]
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import psutil
import yaml
from measurement import Figures, Measurement, try_out

import jaxdaw

RATE = "agent.optimiser.learning_rate"


def seconds_of(*arguments: object) -> float:
    """Of one command, with an empty compilation cache."""
    with tempfile.TemporaryDirectory() as cache:
        started, command = time.monotonic(), [sys.executable, "-m", "jaxdaw", *map(str, arguments)]
        subprocess.run(command, check=True, capture_output=True, env=os.environ | {"XDG_CACHE_HOME": cache})
        return round(time.monotonic() - started, 1)


def sweep_file(folder: Path, rates: int, **settings: object) -> Path:
    grid = {RATE: np.geomspace(1e-4, 1e-2, rates).tolist()}
    (folder / "sweep.yaml").write_text(yaml.safe_dump(settings | {"grid": grid}))
    return folder / "sweep.yaml"


def report(folder: Path) -> Figures:
    """The maze gives every seed two pictures."""
    tiny = {"steps": 400, "eval_episodes": 1, "eval_episode_steps": 20, "agent.prefill_steps": 100, "agent.envs": 1}
    run = jaxdaw.train("dqn", env="Maze", seeds=10, out=folder / "run", **tiny)
    config = (run.path / "config.yaml").read_text()
    for index in range(100):
        copy = folder / "runs" / f"run-{index}"
        copy.parent.mkdir(exist_ok=True)
        subprocess.run(["cp", "-rl", run.path, copy], check=True)
        (copy / "config.yaml").unlink()
        (copy / "config.yaml").write_text(config.replace("gamma: 0.99", f"gamma: {index / 100}"))
    seconds = seconds_of("report", folder / "runs", "--out", folder / "report.html")
    return {"seconds": seconds, "mb": round((folder / "report.html").stat().st_size / 1e6, 1)}


def rates(folder: Path) -> Figures:
    file = sweep_file(folder, 16, base="dqn/cartpole", steps=20_000, seeds=4)
    together = seconds_of("sweep", file, "--out", folder / "sweep")
    configs = sorted((folder / "sweep").glob("*/config.yaml"))
    apart = sum(seconds_of("train", config, "--out", folder / config.parent.name) for config in configs)
    return {"together": together, "apart": round(apart, 1)}


def memory(folder: Path) -> Figures:
    sizes, started = {}, time.monotonic()

    def measure(progress: jaxdaw.SweepProgress) -> None:
        driver = psutil.Process()
        sizes[progress.done // 100] = sum(each.memory_info().rss for each in (driver, *driver.children())) / 1e6

    tiny = {"steps": 200, "log_steps": 100, "eval_steps": 200, "agent.prefill_steps": 100, "agent.replay.capacity": 200}
    study = jaxdaw.sweep(sweep_file(folder, 1000, base="dqn/cartpole", **tiny), out=folder / "sweep", callback=measure)
    finished = sum(row["status"] == "finished" for row in study.rows)
    return {"finished": finished, "seconds": round(time.monotonic() - started), "mb": [*map(round, sizes.values())]}


def anew(measure: Callable[[Path], Figures]) -> Measurement:
    """Half of an earlier attempt would spoil the time."""
    return Measurement(f"studies {measure.__name__}", list, lambda home: measure(Path(tempfile.mkdtemp(dir=home))))


MEASUREMENTS = (anew(report), anew(rates), anew(memory))

if __name__ == "__main__":
    sys.exit(try_out(MEASUREMENTS, sys.argv[1:]))
