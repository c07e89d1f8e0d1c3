"""Compares the last, best and main policies where DQN forgets: CartPole, with a small replay and a constant rate."""

import sys
import tempfile
from pathlib import Path

from measurement import Figures, Measurement, try_out
from safetensors.numpy import load_file
from trials import returns_of, trained

import jaxdaw
from jaxdaw.settings.sources import build_config

FORGETFUL = {
    "replay.capacity": 1000,
    "optimiser": {"final_rate_share": 1, "max_gradient_norm": 10},
    "network.hidden": [64, 64],
}
CONFIG = build_config("dqn", {"env": "CartPole-v1", "steps": 60_000, "agent": FORGETFUL, "seed": 100, "seeds": 5})


def final_state(run: jaxdaw.Run, seed: int) -> dict[str, bytes]:
    arrays = load_file(run.path / "checkpoint" / str(run.steps) / f"state-{seed}.safetensors")
    return {name: array.tobytes() for name, array in arrays.items()}


def measure(folder: Path) -> Figures:
    """It also checks that keeping the best policy does not change what is learned."""
    run = jaxdaw.train(CONFIG, out=tempfile.mkdtemp(dir=folder))
    without = trained(build_config(CONFIG, {"keep_best": False}), folder / "without").run
    return {
        "seeds": run.seeds,
        "same_states": all(final_state(run, seed) == final_state(without, seed) for seed in run.seeds),
        **{name: returns_of(run, name=name) for name in ("last", "best", "main")},
    }


MEASUREMENTS = (Measurement("best policy", lambda: [CONFIG], measure, lambda figures: figures["same_states"]),)

if __name__ == "__main__":
    sys.exit(try_out(MEASUREMENTS, sys.argv[1:]))
