"""Goes from the logs of true plants to policies, with bare `fit` and a bare search, and scores them in the plants.

    ./run python benchmarks/simulators.py [NAME ...]

The defaults were chosen on other seeds, and without the unseen plants. Set JAXDAW_KEEP to a folder to keep the logs,
the simulators and the runs. What is there is used again.
"""

import dataclasses
import json
import os
import re
import shlex
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

from measurement import ROOT, Figures, Measurement, try_out
from speed import installed
from true_plants import FURTHER, OWN, PLANTS

import jaxdaw
from jaxdaw.settings.config import Config
from jaxdaw.settings.sources import build_config

SEEDS = {"0.1": [640, 641, 642], "0.005": [640, 641, 642]}
"""Those of each share of the time in manual."""
BATTERY_SEEDS = [650, 651, 652]
"""A default was chosen on the battery's logs of the other seeds."""
TRUE_SEEDS = [610, 611, 612]
"""Those of the searches in the true plants."""
LEAST_SHARE_OF_SAVING = 0.5
LEAST_INSIDE = 0.998
MOST_SECONDS = 300


def seeds_of(plant: str) -> dict[str, list[int]]:
    if plant == "battery":
        return {"0.1": BATTERY_SEEDS}
    return {"0.1": SEEDS["0.1"]} if plant in FURTHER else SEEDS


def config_of(plant: str) -> list[Config]:
    preset, changes = ("tree-search", {"agent.max_nodes": 15}) if plant in OWN else ("pid", {"agent.max_tests": 0})
    return [dataclasses.replace(build_config(preset, changes), on_host={}, on_track={}, on_simulator={})]


def from_logs_of(plant: str) -> Measurement:
    def measure(folder: Path) -> Figures:
        home = os.environ.get("JAXDAW_KEEP", str(folder))
        request = {"plant": plant, "seeds": seeds_of(plant), "true_seeds": TRUE_SEEDS, "folder": home}
        command = [installed("plants"), ROOT / "benchmarks/peers/run_simulators.py"]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT / "src"), str(ROOT / "benchmarks")])}
        done = subprocess.run(command, input=json.dumps(request), env=environment, stdout=subprocess.PIPE, text=True)
        done.check_returncode()
        return json.loads(done.stdout.splitlines()[-1])

    def is_met(figures: Figures) -> bool:
        logged = figures["logged"]["0.1"]
        found, possible = (statistics.fmean(each["saving"] for each in runs) for runs in (logged, figures["true"]))
        is_inside = statistics.fmean(each["inside"] for each in logged) >= LEAST_INSIDE
        return is_inside and found > max(0, LEAST_SHARE_OF_SAVING * possible)

    return Measurement(f"simulators {plant}", lambda: config_of(plant), measure, is_met)


def example(folder: Path) -> Figures:
    """Times the page's commands, with nothing compiled yet."""
    (block,) = re.findall(r"^cd examples/cold_store\n(.*?)^```", (ROOT / "docs/simulator.md").read_text(), re.S | re.M)
    home = shutil.copytree(ROOT / "examples/cold_store", folder / str(os.getpid()))
    historian, *commands = map(shlex.split, block.splitlines())
    subprocess.run([sys.executable, *historian[1:]], check=True, cwd=home)
    wall = {}
    cpu = {}
    for command in commands:
        started, used = time.monotonic(), sum(os.times()[2:4])
        subprocess.run([sys.executable, "-m", *command], check=True, cwd=home)
        wall[command[1]] = round(time.monotonic() - started, 1)
        cpu[command[1]] = round(sum(os.times()[2:4]) - used, 1)
    return {"wall_seconds": wall, "cpu_seconds": cpu, "tree": jaxdaw.export(jaxdaw.load(home / "runs/tree"), "text")}


MEASUREMENTS = (
    *map(from_logs_of, PLANTS),
    Measurement(
        "simulators example",
        lambda: config_of("cold_store"),
        example,
        lambda figures: sum(figures["cpu_seconds"].values()) <= MOST_SECONDS,
        cores=2,
    ),
)

if __name__ == "__main__":
    sys.exit(try_out(MEASUREMENTS, sys.argv[1:]))
