"""Fits all that a log gives: the rule in use, a simulator, and judges in which that rule gives back the log."""

import dataclasses
from typing import NamedTuple

import jax
import numpy as np

from jaxdaw.datasets.plants.log import PlantLog
from jaxdaw.envs.simulator.choosing import Choice, choose_shape, episode_steps, slowest_steps
from jaxdaw.envs.simulator.ensemble import Ensemble, Networks, Shape
from jaxdaw.envs.simulator.fitting import fit_ensemble
from jaxdaw.envs.simulator.record import Record, Signals
from jaxdaw.runs.offline.records import fittable
from jaxdaw.runs.verdicts.hearing import MOST_SHORTFALL, Hearing
from jaxdaw.runs.verdicts.inferring import infer_rule
from jaxdaw.runs.verdicts.panel import Panel

_CANDIDATES_OF_A_KIND = 4
_LEAST_JUDGES = 3
_LEAST_LAGS = 4


class Fitted(NamedTuple):
    choice: Choice
    ensemble: Ensemble
    slowest_steps: int
    panel: Panel


def fit_plant(log: PlantLog, *, seed: int = 0, lags: int | None = None, units: int | None = None) -> Fitted:
    """The rule comes first, since it shows which rows are the operators', and the networks learn most from those."""
    lags = lags or log.plant.lags
    rule_seed, *judges_seeds = np.random.SeedSequence(seed).generate_state(3).tolist()
    signals, record = fittable(log, lags)
    inferred = infer_rule(signals, record, rule_seed)
    record = record._replace(manual=inferred.manual)

    seen = record.part(~record.held_out)
    choice = choose_shape(signals, seen, record.choosing[~record.held_out], seed=seed, lags=lags, units=units)
    ensemble = fit_ensemble(signals, seen, choice.shape, seed=seed)
    slowest = slowest_steps(ensemble, seen)
    steps = episode_steps(slowest, log.step, has_set_points=bool(signals.set_points))

    judges = _fit_judges(signals, record, choice.shape, judges_seeds)
    return Fitted(choice, ensemble, slowest, _with_faithful_judges(Panel(signals, record, judges, inferred, steps)))


def _fit_judges(signals: Signals, record: Record, shape: Shape, seeds: list[int]) -> Ensemble:
    """`shape` is the simulator's. The judges weigh the rows by other draws, and may have more lags.

    Half of them are fitted to single steps alone, so that they do not all share the simulator's errors.
    """
    seen = record.part(~record.held_out)
    has_room = np.mean(record.part(record.held_out).age >= _LEAST_LAGS) > 1 / 2
    shape = Shape(max(shape.lags, _LEAST_LAGS * int(has_room)), shape.units)
    kinds = [
        fit_ensemble(signals, seen, shape, seed=seed, members=_CANDIDATES_OF_A_KIND, rollouts=rollouts)
        for seed, rollouts in zip(seeds, (True, False), strict=True)
    ]
    networks = jax.tree.map(lambda *weights: np.concatenate(weights), *(each.networks for each in kinds))
    return Ensemble(networks, kinds[0].scales, signals, shape.lags)


def _with_faithful_judges(panel: Panel) -> Panel:
    """A judge in which the rule in use runs away is known to be wrong. No other policy has a part in the choice."""
    shortfalls = Hearing(panel).inferred.shortfalls
    is_kept = shortfalls <= max(MOST_SHORTFALL, np.sort(shortfalls)[_LEAST_JUDGES - 1])
    networks = Networks(*(weights[is_kept] for weights in panel.judges.networks))
    return dataclasses.replace(panel, judges=Ensemble(networks, panel.judges.scales, panel.signals, panel.judges.lags))
