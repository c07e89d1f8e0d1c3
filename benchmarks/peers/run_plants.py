"""Trains a preset on one plant of target-gym, and plays it beside the plant's tuned PID on the same episodes.

It reads a request as JSON, and prints the figures as JSON. `benchmarks/plants.py` runs it in target-gym's environment.
"""

import json
import sys
import time
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
from target_gym.registry import REGISTRY

import jaxdaw

EPISODES = 100


class TunedPID:
    """A plant's own PID, in the form of a rule."""

    def __init__(self, plant: str) -> None:
        self.pid = REGISTRY[plant].make_pid()

    def reset(self) -> None:
        self.pid.reset()

    def __call__(self, observation: np.ndarray) -> np.ndarray:
        act = self.pid if callable(self.pid) else self.pid.step
        return np.atleast_1d(act(observation)).clip(-1, 1)


def measure(plant: str, preset: str, starts: list[str], folder: str, **changes: Any) -> dict[str, Any]:
    spec = REGISTRY[plant]
    env = (spec.make_env(), spec.make_test_params())
    places = zip(np.atleast_1d(env[0].obs_value_index), np.atleast_1d(env[0].obs_target_index), strict=True)
    track = [f"{measured}={wanted}" for measured, wanted in places]
    recorded = json.loads((files("target_gym") / "data/baseline_returns.json").read_text()).get(plant, {})
    playing_seed = changes["seed"]

    rule = jaxdaw.baseline(TunedPID(plant), env, out=Path(folder, "rule"), episodes=1)
    (pid,) = np.asarray(rule.evaluate(EPISODES, seed=playing_seed).returns, float)
    figures: dict[str, Any] = {"pid": round(pid.mean(), 2), "seeds": []}
    if recorded.get("mpc_returns"):
        figures["mpc_lead"] = round(np.mean(recorded["mpc_returns"]) - np.mean(recorded["pid_returns"]), 2)
    for start in starts:
        teaching = {"teacher": TunedPID(plant)} if start == "teacher" else {}
        started = time.process_time()
        run = jaxdaw.train(preset, env=env, track=track, out=Path(folder, start), **teaching, **changes)
        seconds = time.process_time() - started
        returns = np.asarray(run.evaluate(EPISODES, seed=playing_seed).returns, float)
        figures["seeds"] = list(run.seeds)
        figures[start] = {
            "leads": [[round(end, 2) for end in jaxdaw.paired_difference(each, pid)] for each in returns],
            "numbers": run.summary.get("law_numbers") or run.summary["tree_numbers"],
            "seconds": round(seconds),
            "text": jaxdaw.export(run, "text"),
        }
    return figures


if __name__ == "__main__":
    print(json.dumps(measure(**json.load(sys.stdin))))
