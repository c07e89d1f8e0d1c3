"""Trains `pid` on the plants of target-gym, from nothing and from each plant's tuned PID, and on Gymnasium's Swimmer.

    ./run python benchmarks/plants.py [NAME ...]

target-gym is installed on first use, in an environment of its own. Nothing is set for any one plant but `track`.
The settings were chosen on seeds below 100.
"""

import dataclasses
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

from measurement import ROOT, Figures, Measurement, try_out
from speed import installed

import jaxdaw
from jaxdaw.settings.config import Config
from jaxdaw.settings.sources import build_config

PLANTS = (
    "cstr",
    "four_tank",
    "ph_neutralization",
    "distillation",
    "boiler_drum",
    "hvac",
    "cement_kiln",
    "battery",
    "first_order",
    "wind_turbine",
)
TANK = ROOT / "examples/tank"
SEEDS = 3
FIRST_SEED = 500
# These three helped to settle how a teacher's tests are imitated, so they have other seeds.
OTHER_FIRST_SEEDS = dict.fromkeys(("cstr", "cement_kiln", "wind_turbine"), 510)
MOST_NUMBERS = 30
MOST_SECONDS = 180
SWIMMER = {"env": "gymnasium/Swimmer-v5", "seed": 500, "steps": 10_000_000, "eval_steps": 10**8}
SWIMMER_RETURN = 330
EPISODES = 100


def on_plant(plant: str, preset: str, starts: list[str], folder: Path, changes: dict[str, int]) -> Figures:
    """`starts` has `nothing`, `teacher` or both. Each gets its seeds' leads over the PID, with their intervals."""
    request = {"plant": plant, "preset": preset, "starts": starts, "folder": str(folder / str(os.getpid())), **changes}
    command = [installed("plants"), ROOT / "benchmarks/peers/run_plants.py"]
    environment = os.environ | {"PYTHONPATH": str(ROOT / "src")}
    done = subprocess.run(command, input=json.dumps(request), env=environment, stdout=subprocess.PIPE, text=True)
    done.check_returncode()
    return json.loads(done.stdout.splitlines()[-1])


def law_on(plant: str) -> Measurement:
    seeds = {"seed": OTHER_FIRST_SEEDS.get(plant, FIRST_SEED), "seeds": SEEDS}

    def is_met(figures: Figures) -> bool:
        runs = [figures["nothing"], figures["teacher"]]
        is_ahead = all(low > 0 for _, low, _ in figures["nothing"]["leads"])
        is_never_behind = all(high >= 0 for _, _, high in figures["teacher"]["leads"])
        is_small = all(max(run["numbers"]) <= MOST_NUMBERS for run in runs)
        is_quick = all(run["seconds"] <= MOST_SECONDS * SEEDS for run in runs)
        return is_ahead and is_never_behind and is_small and is_quick

    return Measurement(
        f"plants pid {plant}",
        lambda: [dataclasses.replace(build_config("pid", seeds), on_host={})],
        lambda folder: on_plant(plant, "pid", ["nothing", "teacher"], folder, seeds),
        is_met,
    )


def swimmer(folder: Path) -> Figures:
    started = time.process_time()
    run = jaxdaw.train("pid", out=folder / str(os.getpid()), env_workers=0, **SWIMMER)
    seconds = round(time.process_time() - started)
    score = float(run.evaluate(EPISODES, seed=SWIMMER["seed"]).returns.mean())
    return {"return": round(score, 1), "seconds": seconds, "steps": run.steps, "numbers": run.summary["law_numbers"][0]}


def example(folder: Path) -> Figures:
    """Runs the getting-started page's commands."""
    page = (ROOT / "docs/getting-started.md").read_text()
    (block,) = re.findall(r"^cd examples/tank\n(.*?)^```", page, re.S | re.M)
    home = shutil.copytree(TANK, folder / str(os.getpid()))
    for line in block.splitlines():
        subprocess.run([sys.executable, "-m", *shlex.split(line)], check=True, cwd=home)
    runs = {name: jaxdaw.load(home / "runs" / name) for name in ("pid", "tuned", "law")}
    sys.path.append(str(TANK))
    comparison = jaxdaw.compare(*runs.values())
    return {
        "returns": {name: round(comparison.score(name).value, 3) for name in runs},
        "leads": {name: [round(end, 3) for end in comparison.difference(name)] for name in ("tuned", "law")},
        "gains": dict(runs["tuned"].config.agent.keywords),
        "law": jaxdaw.export(runs["law"], "text"),
    }


def tank() -> list[Config]:
    sys.path.append(str(TANK))
    return [build_config("pid", {"env": "tank:Tank"})]


MEASUREMENTS = (
    *map(law_on, PLANTS),
    Measurement("plants example", tank, example),
    Measurement(
        "plants swimmer",
        lambda: [build_config("pid", SWIMMER)],
        swimmer,
        lambda figures: figures["return"] >= SWIMMER_RETURN,
    ),
)

if __name__ == "__main__":
    sys.exit(try_out(MEASUREMENTS, sys.argv[1:]))
