"""The logged rows at which a simulator's episodes start."""

import numpy as np
from jaxtyping import Bool, Int

from jaxdaw.envs.simulator.record import Record, Signals
from jaxdaw.settings.limits import parse_limit

_STARTS = 1024
# A row is calm if the rule kept the limits for this many steps on either side.
_CALM_STEPS = 16


def starting_rows(signals: Signals, record: Record, lags: int) -> Int[np.ndarray, " starts"]:
    """Calm rows from all over the record."""
    rows = record.starts(lags, steps=1)
    is_calm = _calm_rows(signals, record)[rows]
    return spread(rows[is_calm] if is_calm.any() else rows, _STARTS).astype(np.int32)


def spread(rows: Int[np.ndarray, " rows"], count: int) -> Int[np.ndarray, " count"]:
    return rows[np.linspace(0, len(rows) - 1, count).astype(int)]


def _calm_rows(signals: Signals, record: Record) -> Bool[np.ndarray, " rows"]:
    """No policy could keep the limits from where an operator has just left them."""
    columns = record.columns(signals)
    is_upset = record.manual.copy()
    for limit in map(parse_limit, signals.limits):
        if not limit.sums:
            is_upset |= limit.excess(columns, np) > 0
    upsets = np.convolve(is_upset, np.ones(2 * _CALM_STEPS + 1))[_CALM_STEPS:-_CALM_STEPS]
    return upsets <= np.quantile(upsets, 0.1)
