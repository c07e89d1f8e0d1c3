"""Trains controllers in scenarios and scores their exported C, and times training in 20 scenarios against one.

    ./run python benchmarks/scenarios.py [NAME ...]

The settings were chosen on seeds below 100.
"""

import contextlib
import ctypes
import os
import re
import shlex
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from measurement import ROOT, Figures, Measurement, try_out

import jaxdaw
from jaxdaw.cli.main import main
from jaxdaw.settings.config import Config
from jaxdaw.settings.sources import build_config

REACTOR_SEEDS = range(520, 525)
HEATING_SEEDS = range(510, 515)
EPISODES = 200
HELD_OUT = "Frost, night peak"
LEAST_SPEED = 0.8
REPEATS = 3
# Each has its example, its environment, its rule, the option that varies and its ends, and the run's settings.
TIMED = {
    "ppo, JAX": ("reactor", "reactor:Reactor", "reactor:PI", "heat_transfer", (0.9, 1.3), {"steps": 600_000}),
    "pid, JAX": ("reactor", "reactor:Reactor", "reactor:PI", "heat_transfer", (0.9, 1.3), {"steps": 6_000_000}),
    "ppo, Gymnasium": ("heating", "house:House", "house:thermostat", "weather", (-8, 10), {"steps": 100_000}),
}


class ExportedC:
    """A run's exported and verified C, as a rule. It is a tree's `act`, or the step of a policy with one action."""

    def __init__(self, run: jaxdaw.Run) -> None:
        source = run.path / "policy.c"
        jaxdaw.export(run, out=source, verify=True)
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", source.with_suffix(".so"), "-lm"], check=True)
        self.code = ctypes.CDLL(str(source.with_suffix(".so").absolute()))

    def reset(self) -> None:
        self.state = ctypes.create_string_buffer(2**14)

    def __call__(self, observation: Any) -> Any:
        values = list(observation.values() if isinstance(observation, dict) else observation)
        x = (ctypes.c_float * len(values))(*values)
        if hasattr(self.code, "act"):
            return self.code.act(x)
        action = (ctypes.c_float * 1)()
        self.code.policy_step(self.state, x, action)
        return list(action)


@contextlib.contextmanager
def in_copy_of(example: str, folder: Path) -> Iterator[None]:
    with contextlib.chdir(shutil.copytree(ROOT / "examples" / example, folder / f"{os.getpid()}-{time.time_ns()}")):
        yield


def run_commands(page: str, example: str, seed: int) -> None:
    """Runs those of a page's commands that make runs."""
    block = re.findall(rf"^cd examples/{example}\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.S | re.M)[0]
    for _, command, *arguments in map(shlex.split, block.splitlines()):
        if command in ("baseline", "tune", "train"):
            main([command, *arguments, "--seed", str(seed)])


def beside(rule: str, policy: str, seed: int) -> Figures:
    """By scenario, the exported policy's margin with its interval, and how many episodes of each terminate."""
    run = jaxdaw.load(f"runs/{policy}")
    exported = jaxdaw.baseline(ExportedC(run), run.config.env, out=f"runs/{policy}-c")
    comparison = jaxdaw.compare(f"runs/{rule}", exported, scenarios="scenarios.yaml", episodes=EPISODES, seed=seed)
    figures = {}
    for scenario, results in comparison.results.items():
        difference: Any = comparison.difference(f"{policy}-c", scenario=scenario)
        ends = [int(results[name].terminated.sum()) for name in (rule, f"{policy}-c")]
        figures[scenario] = {"margin": [round(float(each), 3) for each in difference], "terminated": ends}
    return figures


def heating(folder: Path) -> Figures:
    figures = {"seeds": list(HEATING_SEEDS), "nodes": [], "trees": []}
    for seed in HEATING_SEEDS:
        with in_copy_of("heating", folder):
            run_commands("getting-started.md", "heating", seed)
            figures["nodes"] += jaxdaw.load("runs/tree").summary["tree_nodes"]
            figures["trees"].append(beside("thermostat", "tree", seed))
    return figures


def is_always_ahead(figures: Figures) -> bool:
    return all(each["margin"][0] > 0 for seed in figures["trees"] for name, each in seed.items() if name != HELD_OUT)


def reactor(folder: Path) -> Figures:
    figures = {"seeds": list(REACTOR_SEEDS), "law": [], "nominal": []}
    for seed in REACTOR_SEEDS:
        with in_copy_of("reactor", folder):
            run_commands("scenarios.md", "reactor", seed)
            options = {"track": "temperature=target", "teacher": "runs/pi", "seed": seed}
            jaxdaw.train("pid", "reactor:Reactor", out="runs/nominal", **options)
            for name in ("law", "nominal"):
                figures[name].append(beside("pi", name, seed))
    return figures


def holds_the_reactor(figures: Figures) -> bool:
    within = [seed["Within 30%"] for seed in figures["law"]]
    return all(each["margin"][1] > 0 and not each["terminated"][1] for each in within)


def steps_a_second(preset: str, env: str, **options: Any) -> float:
    """By processor time, from after compiling to before the final evaluation."""
    marks = []
    watching = {"eval_steps": 10**9, "eval_episodes": 2, "keep_best": False, "env_workers": 0, "seed": REACTOR_SEEDS[0]}
    jaxdaw.train(preset, env, callback=lambda now: marks.append((now.steps, time.process_time())), **watching | options)
    steps, seconds = np.subtract(marks[-2], marks[0])
    return steps / seconds


def speed(folder: Path) -> Figures:
    figures = {}
    for name, (example, env, rule, option, ends, settings) in TIMED.items():
        twenty = {f"At {value:.3f}": {option: value} for value in np.linspace(*ends, 20).tolist()}
        with in_copy_of(example, folder):
            jaxdaw.baseline(rule, env, out="rule")
            cases = {
                "one": {},
                "twenty": {"scenarios": twenty},
                "range": {"scenarios": {"Any": {option: {"between": ends}}}},
                "against": {"scenarios": twenty, "against": "rule"},
            }
            speeds = {case: [] for case in cases}
            for _ in range(REPEATS):
                for case, options in cases.items():
                    speeds[case].append(steps_a_second(name.partition(",")[0], env, **settings, **options))
        figures[name] = {"steps": settings["steps"]} | {case: round(statistics.median(speeds[case])) for case in cases}
    return {"speeds": figures}


def is_fast(figures: Figures) -> bool:
    return all(each["twenty"] >= LEAST_SPEED * each["one"] for each in figures["speeds"].values())


def configs(example: str, env: str, *presets: str) -> list[Config]:
    folder = ROOT / "examples" / example
    sys.path.append(str(folder))
    return [build_config(preset, {"env": env, "scenarios": folder / "scenarios.yaml"}) for preset in presets]


MEASUREMENTS = (
    Measurement(
        "scenarios heating", lambda: configs("heating", "house:House", "ppo", "tree-search"), heating, is_always_ahead
    ),
    Measurement("scenarios reactor", lambda: configs("reactor", "reactor:Reactor", "pid"), reactor, holds_the_reactor),
    Measurement("scenarios speed", lambda: configs("reactor", "reactor:Reactor", "pid"), speed, is_fast),
)

if __name__ == "__main__":
    sys.exit(try_out(MEASUREMENTS, sys.argv[1:]))
