"""The logged rows at which a simulator's episodes start, and at which they go on after a cut."""

import numpy as np
from jaxtyping import Bool, Int

from jaxdaw.envs.simulator.ensemble import Scale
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


def following_rows(signals: Signals, record: Record, lags: int) -> Int[np.ndarray, " rows"]:
    """The next row or, at the end of a stretch, the start in another one whose disturbances and hour are most alike.

    A jump in a load at a cut would be an upset that the plant never had. One in a set point is welcome.
    """
    starts = starting_rows(signals, record, lags)
    is_load = ~np.isin(signals.disturbances, [wanted for _, wanted in signals.set_points])
    loads = Scale.of(record.disturbances[:, is_load]).standard(record.disturbances[:, is_load])
    angles = record.hour * (2 * np.pi / 24)
    conditions = np.column_stack([loads, np.sin(angles), np.cos(angles)])
    stretches = record.first.cumsum()
    is_early = record.age <= np.bincount(stretches)[stretches] / 2
    following = (np.arange(record.rows) + 1) % record.rows
    for end in np.flatnonzero(record.first[following]):
        distances = np.square(conditions[starts] - conditions[end, None]).sum(axis=1)
        # A start in the same stretch, or near the end of one, would soon lead back here.
        following[end] = starts[np.lexsort([distances, ~is_early[starts], stretches[starts] == stretches[end]])[0]]
    return following.astype(np.int32)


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
