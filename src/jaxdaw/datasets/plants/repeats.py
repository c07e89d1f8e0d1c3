"""Makes one row of those that have the same time, as where two exports overlap."""

import numpy as np

from jaxdaw.datasets.plants.exports import Exports
from jaxdaw.datasets.plants.log import local_time
from jaxdaw.datasets.plants.record import Record
from jaxdaw.datasets.plants.signals import Signal
from jaxdaw.datasets.plants.stamps import Milliseconds
from jaxdaw.errors import InputError

# Two exports may round a value differently, by up to this share of the tag's standard deviation.
_ROUNDING = 0.02
_MOST_CONFLICTS = 12
_MOST_CONFLICTING_SHARE = 0.01


class Repeats:
    def __init__(self, exports: Exports, record: Record, *, last_wins: bool) -> None:
        """With `last_wins`, rows of one time are changes that followed one another. Otherwise they must agree."""
        self.exports = exports
        self.record = record
        self.last_wins = last_wins
        self.is_new = np.diff(exports.times, prepend=exports.times[:1] - 1) != 0
        self.times: Milliseconds = exports.times if self.is_new.all() else exports.times[self.is_new]
        record.drop(~self.is_new, exports.times, "the same time as another row")

    def merged(self, signal: Signal, tag: str) -> Signal:
        """Takes the last good cell of each time. Where good cells disagree, none is trusted."""
        if self.is_new.all():
            return signal
        starts = np.flatnonzero(self.is_new)
        rows = np.where(np.isfinite(signal.values), np.arange(len(signal.values), dtype=np.int32), 0)
        values = signal.values[np.maximum(np.maximum.reduceat(rows, starts), starts)]
        if not self.last_wins and np.isfinite(values).any():
            spread = np.fmax.reduceat(signal.values, starts) - np.fmin.reduceat(signal.values, starts)
            conflicts = spread > _ROUNDING * np.nanstd(values)
            if conflicts.sum() > _MOST_CONFLICTS + _MOST_CONFLICTING_SHARE * len(values):
                raise self._disagreement(int(starts[conflicts.argmax()]), tag, int(conflicts.sum()))
            self.record.drop(conflicts, self.times, "rows of one time disagree", "cells", tag)
            values[conflicts] = np.nan
        return Signal(values, np.logical_and.reduceat(signal.is_blank, starts), signal.words)

    def _disagreement(self, row: int, tag: str, count: int) -> InputError:
        return InputError(
            f"{self.exports.place(row)} and {self.exports.place(row + 1)} are both at "
            f"{local_time(self.exports.times[row], self.record.zone)}, but differ in {tag!r}, as do the rows of "
            f"{count - 1:,} other times. Leave one export out of `files`, or export the times with their seconds. If "
            "each change writes a row, add `on_change: true`."
        )
