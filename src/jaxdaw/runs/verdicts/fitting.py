"""Fits a panel to a log: infers the rule in use, fits judges, and keeps those in which the rule gives back the log."""

import dataclasses

import jax
import numpy as np

from jaxdaw.envs.simulator.ensemble import Ensemble, Networks, Shape
from jaxdaw.envs.simulator.fitting import fit_ensemble
from jaxdaw.envs.simulator.record import Record, Signals
from jaxdaw.runs.verdicts.hearing import MOST_SHORTFALL, Hearing
from jaxdaw.runs.verdicts.inferring import infer_rule
from jaxdaw.runs.verdicts.panel import Panel

_CANDIDATES_OF_A_KIND = 4
_LEAST_JUDGES = 3
_LEAST_LAGS = 4


def fit_panel(signals: Signals, record: Record, shape: Shape, episode_steps: int, seed: int) -> Panel:
    """`shape` and `seed` are the simulator's. The judges weigh the rows by other draws, and may have more lags.

    Half of them are fitted to single steps alone, so that they do not all share the simulator's errors.
    """
    rule_seed, *seeds = np.random.SeedSequence(seed).generate_state(3).tolist()
    inferred = infer_rule(signals, record, rule_seed)
    record = record._replace(manual=inferred.manual)
    seen = record.part(~record.held_out)
    has_room = np.mean(record.part(record.held_out).age >= _LEAST_LAGS) > 1 / 2
    shape = Shape(max(shape.lags, _LEAST_LAGS * int(has_room)), shape.units)
    kinds = [
        fit_ensemble(signals, seen, shape, seed=own, members=_CANDIDATES_OF_A_KIND, rollouts=rollouts)
        for own, rollouts in zip(seeds, (True, False), strict=True)
    ]
    networks = jax.tree.map(lambda *weights: np.concatenate(weights), *(each.networks for each in kinds))
    candidates = Ensemble(networks, kinds[0].scales, signals, shape.lags)
    return _with_faithful_judges(Panel(signals, record, candidates, inferred, episode_steps))


def _with_faithful_judges(panel: Panel) -> Panel:
    """A judge in which the rule in use runs away is known to be wrong. No other policy has a part in the choice."""
    shortfalls = Hearing(panel).inferred.shortfalls
    is_kept = shortfalls <= max(MOST_SHORTFALL, np.sort(shortfalls)[_LEAST_JUDGES - 1])
    networks = Networks(*(weights[is_kept] for weights in panel.judges.networks))
    return dataclasses.replace(panel, judges=Ensemble(networks, panel.judges.scales, panel.signals, panel.judges.lags))
