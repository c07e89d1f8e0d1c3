"""How far a plant's gain varies, beyond what a simulator knows of it."""

import numpy as np

from jaxdaw.envs.simulator.ensemble import Ensemble, free_rollouts, rows_of
from jaxdaw.envs.simulator.record import Record
from jaxdaw.envs.simulator.starts import spread

_STARTS = 256
_ANSWER_STEPS = 12
# An answer stands out at this many times the usual error.
_CLEAR = 8
_LEAST_ERROR = 1e-6


def high_gain(ensemble: Ensemble, record: Record, quantile: float) -> float:
    """How many times as strongly as the networks expect the plant has answered moves by hand, at that quantile.

    An answer is taken as soon as it stands out from the networks' usual error, before the plant can saturate.
    """
    past, drive = ensemble.logged(record)
    starts = record.starts(ensemble.lags, _ANSWER_STEPS)
    moves = starts[record.manual[starts] & ~record.manual[starts - 1]]
    if not len(moves):
        return 1.0
    chosen = np.concatenate([spread(each, _STARTS) for each in (moves, starts)])
    rows = chosen[:, None] + np.arange(_ANSWER_STEPS)
    applied = rows_of(drive, rows)
    unmoved = applied._replace(actions=np.repeat(drive.actions[chosen - 1, None], _ANSWER_STEPS, axis=1))
    count = len(ensemble.signals.states)
    expected, without = (
        np.median(free_rollouts(ensemble.networks, rows_of(past, chosen), each), axis=2)[..., :count]
        for each in (applied, unmoved)
    )
    errors = past.states[rows + 1] - expected
    usual = np.median(np.abs(errors[_STARTS:]), axis=0) + _LEAST_ERROR
    effects = (expected - without)[:_STARTS] / usual
    errors = errors[:_STARTS] / usual
    sizes = np.square(effects).sum(axis=-1)
    stands_out = sizes > _CLEAR**2
    ratios = 1 + (errors * effects).sum(axis=-1) / np.maximum(sizes, 1)
    soonest = ratios[np.arange(_STARTS), stands_out.argmax(axis=1)][stands_out.any(axis=1)]
    return float(np.quantile(soonest, quantile)) if len(soonest) else 1.0
