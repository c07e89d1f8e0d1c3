"""Measures how often paired intervals cover a known difference, and how long the worked example takes.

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
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from measurement import ROOT, Figures, Measurement, try_out

import jaxdaw
from jaxdaw.settings.config import Config
from jaxdaw.settings.sources import build_config
from jaxdaw.studies.statistics import worst_tenth

HEATING = ROOT / "examples/heating"
REPEATS = 4000
# Each kind of difference has a function that draws it, and its true mean.
DIFFERENCES = {
    "normal": (lambda rng, n: rng.normal(1, 1, n), 1),
    "exponential": (lambda rng, n: rng.exponential(1, n), 1),
    "normal, less 20 in one of 20": (lambda rng, n: rng.normal(0, 1, n) - 20 * (rng.random(n) < 0.05), -1),
}


class Stall(gymnasium.Env):
    """One day. Opening earns an exponential demand of mean 1 less a rent of 0.3, on top of luck that all share."""

    observation_space = gymnasium.spaces.Discrete(1)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict]:
        super().reset(seed=seed)
        return 0, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict]:
        luck = self.np_random.normal(0, 50)
        profit = self.np_random.exponential() - 0.3
        reward = luck + profit if action else luck
        return 0, reward, True, False, {}


def covered(estimates: list[Any], truth: float) -> float:
    """The percentage of the intervals that hold the truth."""
    return round(100 * float(np.mean([low <= truth <= high for _, low, high in estimates])), 2)


def coverage(_: Path) -> Figures:
    rng = np.random.default_rng(0)
    figures = {}
    for name, (draw, truth) in DIFFERENCES.items():
        figures[name] = []
        for count in (10, 30, 100, 300):
            estimates = [jaxdaw.paired_difference(draw(rng, count), np.zeros(count)) for _ in range(REPEATS)]
            figures[name].append(covered(estimates, truth))

    def difference_of_tenths(count: int) -> Any:
        luck = rng.normal(size=count)
        ours, theirs = worst_tenth(np.array([2 * luck + rng.normal(size=count), luck + 0.3 * rng.normal(size=count)]))
        return jaxdaw.paired_difference(ours, theirs)

    # The lowest tenth of a normal distribution lies 1.755 standard deviations below its mean, on average.
    truth = -1.755 * (5**0.5 - 1.09**0.5)
    figures["worst tenth"] = []
    for count in (100, 300):
        estimates = [difference_of_tenths(count) for _ in range(REPEATS)]
        figures["worst tenth"].append(covered(estimates, truth))
    return figures


def played(_: Path) -> Figures:
    """Measures the coverage through `compare`, so that the episodes must really be the same ones."""
    with tempfile.TemporaryDirectory() as folder:
        rules = {"shut": lambda _: 0, "open": lambda _: 1}
        runs = [jaxdaw.baseline(rule, Stall, out=Path(folder, name)) for name, rule in rules.items()]
        found: list[Any] = [jaxdaw.compare(*runs, seed=seed).difference("open") for seed in range(400)]
    return {"covered": covered(found, 0.7)}


def returns_in(table: Path) -> dict[str, dict[str, list[float]]]:
    """From a report's table, each run's mean return by scenario, and the ends of its difference if it has one."""
    returns = {}
    for row in csv.DictReader(table.read_text().splitlines()):
        if row["measure"] == "return":
            cells = [row["mean"], row["difference_low"], row["difference_high"]]
            returns.setdefault(row["scenario"], {})[row["run"]] = [round(float(cell), 4) for cell in cells if cell]
    return returns


def processor_seconds_of_commands() -> float:
    """On one core this is the time by the clock, less what other work takes."""
    times = os.times()
    return times.children_user + times.children_system


def example(_: Path) -> Figures:
    """Runs the getting-started page's commands, with an empty compilation cache."""
    page = (ROOT / "docs/getting-started.md").read_text()
    (block,) = re.findall(r"^cd examples/heating\n(.*?)^```", page, re.S | re.M)
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(HEATING, folder, dirs_exist_ok=True)
        environment = os.environ | {"XDG_CACHE_HOME": f"{folder}/cache"}
        started = processor_seconds_of_commands()
        for line in block.replace("jaxdaw report", "jaxdaw report --csv table.csv").splitlines():
            subprocess.run([sys.executable, "-m", *shlex.split(line)], check=True, cwd=folder, env=environment)
        seconds = round(processor_seconds_of_commands() - started)
        tree = jaxdaw.load(Path(folder, "runs/tree"))
        return {
            "seconds": seconds,
            "nodes": tree.summary["tree_nodes"][0],
            "tree": jaxdaw.export(tree, "text"),
            "returns": returns_in(Path(folder, "table.csv")),
        }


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
