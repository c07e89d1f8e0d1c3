"""Goes from one true plant's logs to policies, and scores each in the true plant, beside a search made there.

It reads a request as JSON, and prints the figures as JSON. `benchmarks/simulators.py` runs it in target-gym's
environment. A simulator or a run that is already in the folder is used again.
"""

import json
import sys
from pathlib import Path
from typing import Any

from true_plants import OWN, true_plant
from true_plants.historian import write_log
from true_plants.truth import truth_of

import jaxdaw
from jaxdaw.cli.process import prepare_jax
from jaxdaw.envs.simulator.folder import is_simulator, open_simulator
from jaxdaw.runs.offline.records import set_points
from jaxdaw.runs.storage.names import CHECKPOINTS

NODES = 15


def searched(name: str, env: Any, out: Path, **options: Any) -> jaxdaw.Run:
    """A tariff gets a tree, and a set point gets a law."""
    if (out / CHECKPOINTS).exists():
        run = jaxdaw.load(out)
        objects = {name: {"env": env, **options}[name] for name in run.config.python_objects}
        return run if run.summary["finished"] else jaxdaw.resume(out, **objects)
    if name in OWN:
        return jaxdaw.train("tree-search", env, out=out, agent={"max_nodes": NODES}, **options)
    return jaxdaw.train("pid", env, out=out, **options)


def truths(name: str, run: jaxdaw.Run, home: Path) -> list[dict[str, float]]:
    path = run.path.with_suffix(".truth.json")
    if not path.exists():
        found = truth_of(run, true_plant(name), home / "rule")
        path.write_text(json.dumps([{key: round(value, 5) for key, value in each._asdict().items()} for each in found]))
    return json.loads(path.read_text())


def in_true_plant(name: str, seeds: list[int], home: Path) -> list[dict[str, float]]:
    """The search gets all that a simulator would give it: the limits, and a lag or else tracked errors and the rule."""
    plant = true_plant(name)
    track = ["=".join(pair) for pair in set_points(plant.reward, plant.states, plant.disturbances)]
    options = {"track": track, "teacher": plant.rule(), "agent": {"max_tests": 0}} if track else {"lags": 1}
    run = searched(name, plant, home / "true", seed=seeds[0], seeds=len(seeds), limits=plant.limit_texts, **options)
    return truths(name, run, home)


def kept_run(name: str, share: float, seed: int, home: Path) -> jaxdaw.Run:
    """The seed makes the log, the fit and the search."""
    folder = home / f"{share}-{seed}"
    description = write_log(true_plant(name), share, seed, folder)
    if not is_simulator(folder / "simulator"):
        jaxdaw.fit(description, folder / "simulator", seed=seed)
    return searched(name, folder / "simulator", folder / "run", seed=seed)


def from_log(name: str, share: float, seed: int, home: Path) -> dict[str, Any]:
    run = kept_run(name, share, seed, home)
    (truth,) = truths(name, run, home)
    simulator = open_simulator(str(run.config.env))
    return {**truth, **simulator.ensemble.shape._asdict(), "episode_steps": simulator.episode_steps}


def measure(plant: str, seeds: dict[str, list[int]], true_seeds: list[int], folder: str) -> dict[str, Any]:
    """`seeds` has those of each share in manual."""
    home = Path(folder, plant)
    logged = {share: [from_log(plant, float(share), seed, home) for seed in own] for share, own in seeds.items()}
    true = in_true_plant(plant, true_seeds, home)
    return {"seeds": seeds, "true_seeds": true_seeds, "true": true, "logged": logged}


if __name__ == "__main__":
    prepare_jax()
    print(json.dumps(measure(**json.load(sys.stdin))))
