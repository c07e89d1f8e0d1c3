"""How often paired intervals cover a known difference, and how long the worked example takes.

./run python benchmarks/deciding.py [NAME ...]
"""

import csv
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from measurement import ROOT, Figures, Measurement, try_out

import jaxdaw
from jaxdaw.settings.config import Config
from jaxdaw.settings.sources import build_config
from jaxdaw.studies.statistics import worst_tenth

HEATING, REPEATS = ROOT / "examples/heating", 4000
DIFFERENCES = {
    "normal": (lambda rng, n: rng.normal(1, 1, n), 1),
    "exponential": (lambda rng, n: rng.exponential(1, n), 1),
    "normal, less 20 in one of 20": (lambda rng, n: rng.normal(0, 1, n) - 20 * (rng.random(n) < 0.05), -1),
}


class Stall(gymnasium.Env):
    """One day. Opening earns an exponential demand of mean 1 less a rent of 0.3, on top of luck that all share."""

    observation_space, action_space = gymnasium.spaces.Discrete(1), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict]:
        super().reset(seed=seed)
        return 0, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict]:
        return 0, self.np_random.normal(0, 50) + action * (self.np_random.exponential() - 0.3), True, False, {}


def covered(estimates: list[Any], truth: float) -> float:
    """As a percentage."""
    return round(100 * float(np.mean([low <= truth <= high for _, low, high in estimates])), 2)


def coverage(_: Path) -> Figures:
    rng, counts = np.random.default_rng(0), (10, 30, 100, 300)
    figures = {}
    for name, (draw, truth) in DIFFERENCES.items():
        found = ([jaxdaw.paired_difference(draw(rng, n), np.zeros(n)) for _ in range(REPEATS)] for n in counts)
        figures[name] = [covered(each, truth) for each in found]

    def tenths(count: int) -> np.ndarray:
        luck = rng.normal(size=count)
        return worst_tenth(np.array([2 * luck + rng.normal(size=count), luck + 0.3 * rng.normal(size=count)]))

    # The lowest tenth of a normal distribution lies 1.755 standard deviations below its mean, on average.
    truth = -1.755 * (5**0.5 - 1.09**0.5)
    found = ([jaxdaw.paired_difference(*tenths(n)) for _ in range(REPEATS)] for n in counts[2:])
    return figures | {"worst tenth": [covered(each, truth) for each in found]}


def played(_: Path) -> Figures:
    """Through `compare`, so that the episodes must really be the same ones."""
    with tempfile.TemporaryDirectory() as folder:
        rules = {"shut": lambda _: 0, "open": lambda _: 1}
        runs = [jaxdaw.baseline(rule, Stall, out=Path(folder, name)) for name, rule in rules.items()]
        found: list[Any] = [jaxdaw.compare(*runs, seed=seed).difference("open") for seed in range(400)]
    return {"covered": covered(found, 0.7)}


def example(_: Path) -> Figures:
    """The getting-started page's commands, with an empty compilation cache."""
    page = (ROOT / "docs/getting-started.md").read_text()
    (block,) = re.findall(r"^cd examples/heating\n(.*?)^```", page, re.S | re.M)
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(HEATING, folder, dirs_exist_ok=True)
        started, environment = time.monotonic(), os.environ | {"XDG_CACHE_HOME": f"{folder}/cache"}
        for line in block.replace("jaxdaw report", "jaxdaw report --csv table.csv").splitlines():
            subprocess.run([sys.executable, "-m", *shlex.split(line)], check=True, cwd=folder, env=environment)
        seconds, tree = round(time.monotonic() - started), jaxdaw.load(Path(folder, "runs/tree"))
        figures = {"seconds": seconds, "nodes": tree.summary["tree_nodes"][0], "tree": jaxdaw.export(tree, "text")}
        returns: dict[str, dict[str, list[float]]] = {}
        for row in csv.DictReader(Path(folder, "table.csv").read_text().splitlines()):
            if row["measure"] == "return":
                numbers = [round(float(row[x]), 4) for x in ("mean", "difference_low", "difference_high") if row[x]]
                returns.setdefault(row["scenario"], {})[row["run"]] = numbers
    return figures | {"returns": returns}


def heating() -> list[Config]:
    sys.path.append(str(HEATING))
    return [build_config(preset, {"env": "house:House"}) for preset in ("ppo", "tree-search")]


MEASUREMENTS = (
    Measurement("deciding coverage", list, coverage),
    Measurement("deciding played", list, played),
    Measurement("deciding example", heating, example),
)

if __name__ == "__main__":
    sys.exit(try_out(MEASUREMENTS, sys.argv[1:]))
