"""Trains each `tree-search` preset, and plays its exported Python in Gymnasium's own environment.

    ./run python benchmarks/small_trees.py [NAME ...]

Presets were tuned on seeds below 100. Those whose budget was raised after a result from seed 100 start at 200.
It also trains the bare `tree-search` with `track` on six plants of target-gym, as `plants.py` does for `pid`.
"""

import statistics
import sys
from collections.abc import Callable
from pathlib import Path

import gymnasium
import jax
import numpy as np
from learning import ALL_UNSEEN
from measurement import Figures, Measurement, try_out
from plants import PLANTS, on_plant
from trials import trained

import jaxdaw
from jaxdaw.envs.minigrid import make_minigrid
from jaxdaw.settings.config import Config
from jaxdaw.settings.sources import build_config

EPISODES = 100
FIRST_EPISODE = 10**6
TASKS = {
    "cartpole": (5, 498),
    "acrobot": (5, -88),
    "mountaincar": (5, -105),
    "mountaincar-continuous": (5, 94),
    "pendulum": (5, -190),
    "lunarlander": (3, 230),
    "lunarlander-continuous": (3, 230),
    "lavagap-s7": (3, 0.9),
}
"""Each task has a number of seeds, and the mean return that is required."""
RETUNED = ("lunarlander", "lunarlander-continuous", "lavagap-s7")
# The slowest plant then takes under a minute.
ON_PLANTS = {"seed": 400, "steps": 20_000_000}


def play_export(run: jaxdaw.Run) -> float:
    """The mean return of the run's exported Python."""
    module = {}
    exec(jaxdaw.export(run, "python"), module)
    name = str(run.config.env)
    make = make_minigrid if name.startswith("MiniGrid") else gymnasium.make
    total = 0.0
    with make(name) as env:
        for episode in range(EPISODES):
            observation, _ = env.reset(seed=FIRST_EPISODE + EPISODES * run.seeds[0] + episode)
            ended = False
            while not ended:
                action = np.array(module["act"](observation), env.action_space.dtype)
                observation, reward, terminated, truncated, _ = env.step(action if action.shape else action.item())
                total += float(reward)
                ended = terminated or truncated
    return total / EPISODES


def searches(
    name: str, config: Config, seeds: range, play: Callable[[jaxdaw.Run], float], required: float | None = None
) -> Measurement:
    """Each seed is a run of its own, and has only the programs on disk, as a user's command would."""

    def measure(folder: Path) -> Figures:
        figures: Figures = {"seeds": list(seeds), "seconds": [], "returns": [], "nodes": [], "numbers": []}
        for seed in seeds:
            jax.clear_caches()
            run, seconds = trained(build_config(config, {"seed": seed}), folder / str(seed))
            figures["seconds"].append(seconds)
            figures["returns"].append(round(play(run), 4))
            figures["nodes"].append(run.summary["tree_nodes"][0])
            figures["numbers"].append(run.summary["tree_numbers"][0])
            if seed == seeds[0]:
                figures["first_tree"] = jaxdaw.export(run, "text")
        return figures

    def is_met(figures: Figures) -> bool:
        return required is None or statistics.fmean(figures["returns"]) >= required

    return Measurement(name, lambda: [build_config(config, {"seed": seeds[0]})], measure, is_met)


def tuned(task: str) -> Measurement:
    count, required = TASKS[task]
    first = 200 if task in RETUNED else 100
    preset = f"tree-search/{task}"
    return searches(preset, build_config(preset), range(first, first + count), play_export, required)


def bare(env: str) -> Measurement:
    config = build_config("tree-search", {"env": env})
    return searches(f"tree-search {env}", config, range(100, 102), lambda run: float(run.evaluate(1000).returns.mean()))


def tracking(plant: str) -> Measurement:
    return Measurement(
        f"plants tree-search {plant}",
        lambda: [build_config("tree-search", ON_PLANTS)],
        lambda folder: on_plant(plant, "tree-search", ["nothing"], folder, ON_PLANTS),
    )


MEASUREMENTS = (*map(tuned, TASKS), *map(bare, ALL_UNSEEN), *map(tracking, PLANTS[:6]))

if __name__ == "__main__":
    sys.exit(try_out(MEASUREMENTS, sys.argv[1:]))
