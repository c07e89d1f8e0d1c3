"""Compares the best policy with the last where DQN forgets: CartPole, with a small replay and a constant rate."""

import sys
from pathlib import Path

from measurement import Figures, Measurement, try_out
from trials import returns_of, trained

import jaxdaw
from jaxdaw.runs.storage.checkpoint import latest_checkpoint
from jaxdaw.settings.sources import build_config

FORGETFUL = {"replay.capacity": 1000, "optimiser.final_rate_share": 1, "network.hidden": [64, 64]}
CONFIG = build_config("dqn", {"env": "CartPole-v1", "steps": 60_000, "agent": FORGETFUL, "seed": 100, "seeds": 5})


def states(run: jaxdaw.Run) -> list[dict[str, bytes]]:
    checkpoint = latest_checkpoint(run.path / "checkpoint", with_states=True)
    assert checkpoint is not None
    return [{name: array.tobytes() for name, array in checkpoint.state(seed).items()} for seed in run.seeds]


def measure(folder: Path) -> Figures:
    run, without = (trained(build_config(CONFIG, {"keep_best": x}), folder / str(x)).run for x in (True, False))
    returns = {name: returns_of(run, name=name) for name in ("main", "best")}
    return {"seeds": run.seeds, "same_states": states(run) == states(without)} | returns


MEASUREMENTS = (Measurement("best policy", lambda: [CONFIG], measure, lambda figures: figures["same_states"]),)

if __name__ == "__main__":
    sys.exit(try_out(MEASUREMENTS, sys.argv[1:]))
