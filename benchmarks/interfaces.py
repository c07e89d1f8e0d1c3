"""Times a loaded policy, a baseline and `evaluate` beside an earlier release, and the reading of wide logs.

    ./run python benchmarks/interfaces.py [--earlier CHECKOUT]

The two sides take three turns each on one core, and must give the same actions and returns. Without a checkout, release
0.2.0 is taken from this repository's history.
"""

import argparse
import functools
import json
import os
import statistics
import subprocess
import sys
import timeit
from pathlib import Path
from typing import Any

import numpy as np
from commands import JAXDAW, released
from measurement import ROOT, Figures, Measurement, try_out

import jaxdaw
from jaxdaw.datasets.tables import read_table
from jaxdaw.settings.config import Config

TURNS = 3
REQUIRED = {"call": 2, "rule": 4}
BATCH = 1024
LOG_ROWS = 1000
LOG_COLUMNS = (500, 5000)


def output_of(command: list[Any], checkout: Path, cache: Path) -> str:
    variables = {"PYTHONPATH": str(checkout.resolve() / "src"), "XDG_CACHE_HOME": str(cache)}
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stderr}")
    return done.stdout


def beside(earlier: Path, run: Path, cache: Path) -> Figures:
    """The microseconds of each side's turns, for a call or a step."""

    def turn(checkout: Path) -> dict[str, Any]:
        return json.loads(output_of([sys.executable, ROOT / "benchmarks/interface_timings.py", run], checkout, cache))

    turn(ROOT)  # It fills the cache.
    figures = {}
    for _ in range(TURNS):
        sides = {"now": turn(ROOT), "earlier": turn(earlier)}
        if sides["now"]["answers"] != sides["earlier"]["answers"]:
            sys.exit("The two sides gave different actions or returns.")
        for name in sides["now"]["seconds"]:
            row = figures.setdefault(name, {"now": [], "earlier": [], "ratios": []})
            for side, timings in sides.items():
                row[side].append(round(1e6 * timings["seconds"][name], 3))
            row["ratios"].append(round(row["earlier"][-1] / row["now"][-1], 2))
    return figures


def microseconds_a_row(run: Path) -> list[float]:
    call = functools.partial(jaxdaw.load(run).policy(), np.zeros((BATCH, 4), np.float32))
    call()
    return [round(1e6 * seconds / 100 / BATCH, 3) for seconds in timeit.repeat(call, number=100, repeat=TURNS)]


def seconds_to_read(columns: int, folder: Path) -> list[float]:
    random = np.random.default_rng(0)
    rows = np.arange(LOG_ROWS)
    cells = [rows // 50, random.normal(size=(LOG_ROWS, columns)), random.integers(3, size=LOG_ROWS), rows % 7]
    names = ["episode", *(f"x{index}" for index in range(columns)), "action", "reward"]
    path = folder / f"{columns}.csv"
    np.savetxt(path, np.column_stack(cells), "%.5g", ",", header=",".join(names), comments="")
    read = functools.partial(read_table, path, Config(), None, earlier=False)
    return [round(seconds, 3) for seconds in timeit.repeat(read, number=1, repeat=TURNS)]


def measure(folder: Path, earlier: Path | None = None) -> Figures:
    earlier = earlier or released(folder)
    run = folder / "ppo"
    cache = folder / "cache"
    if not run.exists():
        # The earlier release trains it, so that both can open it.
        output_of([*JAXDAW, "train", "ppo/cartpole", "--steps=60000", "--seed=400", f"--out={run}"], earlier, cache)
    figures = beside(earlier, run, cache)
    logs = {str(columns): seconds_to_read(columns, folder) for columns in LOG_COLUMNS}
    return figures | {"batch": microseconds_a_row(run), "logs": logs}


def is_fast_enough(figures: Figures) -> bool:
    return all(statistics.median(figures[name]["ratios"]) >= least for name, least in REQUIRED.items())


MEASUREMENTS = (Measurement("interfaces", list, measure, is_fast_enough),)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--earlier", type=Path, help="A checkout of an earlier release.")
    checkout = parser.parse_args().earlier
    job = functools.partial(measure, earlier=checkout and checkout.resolve())
    sys.exit(try_out([Measurement("interfaces", list, job, is_fast_enough)], []))
