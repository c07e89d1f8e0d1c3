"""Stores a tiny simulator in the current format, and a run in it that has lags, a total, words and a verdict.

    PYTHONPATH=tests ./run python tests/promises/store_simulator.py

Run it before a release that has a new format. It leaves alone what exists, which stands for what is on users' disks.
"""

import json
import shutil
from pathlib import Path

import numpy as np
from promises.store_runs import NEUTRAL

import jaxdaw
from jaxdaw.datasets.plants.description import Plant
from jaxdaw.datasets.plants.log import PlantLog
from jaxdaw.runs.storage.checkpoint import _checksum
from jaxdaw.settings.migrations import SIMULATORS

HOME = Path(__file__).resolve().with_name("stored_simulators")
# A run stores the whole path of its simulator.
PLACE = NEUTRAL / "stored-simulator"
PLANT = Plant(
    actions={"fan": "FAN"},
    states={"temp": "TEMP"},
    outcomes={"kwh": "KWH"},
    disturbances={"flow": "FLOW"},
    reward="-kwh - (temp - 2) ** 2 * flow",
    limits=("0 <= temp <= 5",),
)
ROWS = 600


def log():
    rng = np.random.default_rng(0)
    flow = rng.uniform(20, 30, ROWS)
    temp = np.full(ROWS + 1, 2.0)
    fan = np.zeros(ROWS)
    for row in range(ROWS):
        fan[row] = rng.random() < 0.5 if rng.random() < 0.3 else temp[row] > 1.5
        temp[row + 1] = 0.9 * temp[row] + 0.01 * flow[row] - 0.5 * fan[row] + rng.normal(0, 0.01)
    values = {"fan": fan, "temp": temp[:-1], "kwh": 3 * fan, "flow": flow}
    return PlantLog.from_arrays(PLANT, values, words={"fan": ("OFF", "ON")})


def behaviour(run):
    """What the policy answers, and what it earns in its simulator and before its judges."""
    policy = run.policy()
    temps = [0.5, 2.0, 4.0, 1.0, 3.0]
    actions = [policy({"temp": temp, "flow": 25, "hour": 3}, info={"kwh": 3}) for temp in temps]
    (verdict,) = run.verdict()
    return {
        "actions": [policy.action_names[action] for action in actions],
        "returns": run.evaluate(3).returns.tolist(),
        "saving": verdict.saving,
    }


def copy_of(stored, folder):
    """Copies a stored simulator and its run to `folder`, and has the run name that copy."""
    shutil.copytree(stored, folder)
    run = Path(folder, "run")
    (manifest,) = run.glob("checkpoint/*/manifest.json")
    for path in (run / "config.yaml", manifest):
        path.write_text(path.read_text().replace(str(PLACE), str(Path(folder, "simulator").resolve())))
    entries = {name: value for name, value in json.loads(manifest.read_text()).items() if name != "crc32"}
    manifest.write_text(json.dumps(entries | {"crc32": _checksum(entries)}))
    return run


def main():
    home = HOME / f"format-{SIMULATORS.stamp['format']}"
    if home.exists():
        return
    jaxdaw.fit(log(), PLACE, lags=1, units=4, overwrite=True)
    agent = {"envs": 2, "rollout_ticks": 8, "minibatches": 2, "actor": {"hidden": [4]}, "critic": {"hidden": [4]}}
    brief = {"steps": 512, "log_steps": 256, "eval_steps": 512, "eval_episodes": 2, "env_options": {"episode_steps": 8}}
    run = jaxdaw.train("ppo", PLACE, out=home / "run", agent=agent, lags=1, limits=["sum(kwh) <= 30"], **brief)
    (home / "behaviour.json").write_text(json.dumps(behaviour(run)) + "\n")
    shutil.copytree(PLACE, home / "simulator", ignore=shutil.ignore_patterns("*.html"))
    for spare in ("learning_curve.png", ".lock"):
        (run.path / spare).unlink(missing_ok=True)


if __name__ == "__main__":
    main()
