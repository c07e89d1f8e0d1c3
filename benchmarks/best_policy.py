"""Compares the best policy with the last where DQN forgets: CartPole, with a small replay and a constant rate."""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import jaxdaw
from jaxdaw.runs.storage.checkpoint import latest_checkpoint

FORGETFUL = {"replay.capacity": 1000, "optimiser.final_rate_share": 1, "network.hidden": [64, 64]}


def states(run: jaxdaw.Run) -> list[dict[str, bytes]]:
    checkpoint = latest_checkpoint(run.path / "checkpoint", with_states=True)
    assert checkpoint is not None
    return [{name: array.tobytes() for name, array in checkpoint.state(seed).items()} for seed in run.seeds]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=100)
    parser.add_argument("--seeds", type=int, default=5)
    parsed = parser.parse_args()
    options = {"env": "CartPole-v1", "steps": 60_000, "agent": FORGETFUL, "seed": parsed.seed, "seeds": parsed.seeds}
    with tempfile.TemporaryDirectory() as folder:
        run, without = (jaxdaw.train("dqn", keep_best=x, out=Path(folder, str(x)), **options) for x in (True, False))
        for name in ("main", "best"):
            scores = run.evaluate(200, name=name).returns.mean(axis=1)
            print(f"{name} on 200 fresh episodes: {scores.mean():.0f} {np.round(scores)}")
        print(*(f"{key}: {run.summary[key]}" for key in ("best_step", "best_validation_return", "eval_return_best")))
        print(f"Every array of every state is the same without keep_best: {states(run) == states(without)}")
        print(f"Seconds with it: {run.summary['seconds']}, and without: {without.summary['seconds']}")


if __name__ == "__main__":
    main()
