"""What a policy really saves against the rule in use, on the same episodes of the true plant."""

import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

import jaxdaw
from true_plants.plant import TruePlant

EPISODES = 24
PLAYING_SEED = 900


class Truth(NamedTuple):
    saving: float
    """As a share of the rule's cost. `low` and `high` are its 95% interval."""
    low: float
    high: float
    inside: float
    """The share of steps inside the limits."""
    rule_inside: float


def truth_of(run: jaxdaw.Run, plant: TruePlant, rule_folder: Path) -> list[Truth]:
    """A truth for each of the run's seeds. The rule is played once, and its scores are kept in `rule_folder`."""
    rule_returns, rule_inside = _rule_scores(plant, rule_folder)
    cost = abs(rule_returns.mean())
    truths = []
    for returns, inside in zip(*_scores(run, plant), strict=True):
        saving, low, high = (float(each / cost) for each in jaxdaw.paired_difference(returns, rule_returns))
        truths.append(Truth(saving, low, high, float(inside.mean()), float(rule_inside.mean())))
    return truths


def _rule_scores(plant: TruePlant, folder: Path) -> np.ndarray:
    path = folder / "scores.npy"
    if not path.exists():
        with tempfile.TemporaryDirectory() as scratch:
            rule = jaxdaw.baseline(plant.rule(), plant, out=Path(scratch, "rule"), episodes=1)
            scores = _scores(rule, plant)[:, 0]
        folder.mkdir(parents=True, exist_ok=True)
        np.save(path, scores)
    return np.load(path)


def _scores(run: jaxdaw.Run, plant: TruePlant) -> np.ndarray:
    """The returns, and then the shares of steps inside the limits, by seed and episode."""
    played = run.evaluate(EPISODES, seed=PLAYING_SEED, env=plant, env_info="inside")
    return np.array([played.returns, played.info["inside"] / plant.max_steps], float)
