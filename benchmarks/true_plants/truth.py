"""What a policy really saves against the rule in use, on the same episodes of the true plant."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import jaxdaw
from jaxdaw.policies.player import Player
from jaxdaw.runs.evaluation.quantities import read_quantities
from jaxdaw.runs.evaluation.recording import by_seed, record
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
    return _truths(_scores(run, plant), plant, rule_folder)


def truths_of_players(run: jaxdaw.Run, players: Sequence[Player], plant: TruePlant, rule_folder: Path) -> list[Truth]:
    """The players have the run's spaces, and play the episodes of `truth_of`."""
    env = run.contents.open_env(plant)
    request = run.contents.request(EPISODES, None, PLAYING_SEED, quantities=read_quantities("inside"))
    recordings = [record(env, run.contents.in_env(player, env), request) for player in players]
    return _truths(_table(by_seed(env, recordings, request.quantities), plant), plant, rule_folder)


def _truths(scores: np.ndarray, plant: TruePlant, rule_folder: Path) -> list[Truth]:
    rule_returns, rule_inside = _rule_scores(plant, rule_folder)
    cost = abs(rule_returns.mean())
    truths = []
    for returns, inside in zip(*scores, strict=True):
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
    return _table(run.evaluate(EPISODES, seed=PLAYING_SEED, env=plant, env_info="inside"), plant)


def _table(played: Any, plant: TruePlant) -> np.ndarray:
    """The returns, and then the shares of steps inside the limits, by seed and episode."""
    return np.array([played.returns, played.info["inside"] / plant.max_steps], float)
