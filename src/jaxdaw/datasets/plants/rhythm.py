"""Finds how a log was written: at what interval, and whether a row or a cell is left out when nothing has changed."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from jaxdaw.datasets.plants.signals import Signal
from jaxdaw.datasets.plants.stamps import Flags, Milliseconds

_SECONDS = [0.01, 0.02, 0.05, 0.1, 0.2, 0.25, 0.5, 1, 2, 5, 10, 15, 20, 30]
_MINUTES = [1, 2, 5, 10, 15, 20, 30, 60, 120, 180, 240, 360, 480, 720, 1440]
_ROUND_STEPS = np.array([*(round(1000 * each) for each in _SECONDS), *(60_000 * each for each in _MINUTES)])
_JITTER = 0.2
_LEAST_SHARE_ON_BEAT = 0.9
_LEAST_SHARE_OF_STRIDES = 0.15
_SAMPLE_ROWS = 200_000
_FEW_VALUES = 32


class Beat(NamedTuple):
    """The times `phase + n * interval`, in milliseconds."""

    interval: int
    phase: int

    def nearest(self, times: Milliseconds) -> Milliseconds:
        return (times - self.phase + self.interval // 2) // self.interval * self.interval + self.phase

    def is_on(self, times: Milliseconds) -> Flags:
        return np.abs(times - self.nearest(times)) <= _JITTER * self.interval

    def count_before(self, times: Milliseconds) -> Milliseconds:
        """The number of the first beat that is not before each time."""
        return -((self.phase - times) // self.interval)


def find_beat(times: Milliseconds) -> Beat | None:
    """The beat that nearly all rows keep, give or take a logger's jitter, if there is one."""
    strides = np.diff(times)
    if not len(strides):
        return None
    sample = times[:: 1 + len(times) // _SAMPLE_ROWS]
    usual, short, long = np.quantile(strides, [0.5, _LEAST_SHARE_OF_STRIDES, 0.95], method="lower")
    beats = []
    for interval in dict.fromkeys([_nearest_round(usual), int(usual), _nearest_round(short), int(short)]):
        beat = Beat(interval, _phase(sample, interval))
        # Any times that are written to the second keep a beat of one second.
        is_common = (np.abs(strides - interval) <= 2 * _JITTER * interval).mean() >= _LEAST_SHARE_OF_STRIDES
        if is_common and long < 100 * interval:
            beats.append(beat)
    shares = [beat.is_on(sample).mean() for beat in beats]
    least = max(_LEAST_SHARE_ON_BEAT, max(shares, default=0) - 0.02)
    return next((beat for beat, share in zip(beats, shares, strict=True) if share >= least), None)


def round_step(times: Milliseconds) -> int:
    """A round step that is about as long as the usual time between those that have no beat."""
    usual = np.median(np.diff(times)) if len(times) > 1 else 0
    return int(_ROUND_STEPS[np.searchsorted(_ROUND_STEPS[:-1], 0.9 * usual)])


def omits_repeated_cells(signal: Signal) -> bool:
    """Whether a blank cell means no change. Then blanks are common, and a value hardly ever follows itself."""
    is_filled = ~signal.is_blank
    skips = (is_filled[:-1] & signal.is_blank[1:]).sum()
    if skips <= 0.02 * is_filled.sum() or (np.diff(signal.values) == 0).sum() > 0.1 * skips:
        return False
    # A noisy reading never follows itself anyway, so its blanks could be lost cells.
    return skips > 0.25 * is_filled.sum() or len(np.unique(signal.values)) <= _FEW_VALUES


def omits_repeated_rows(signals: Collection[Signal], is_next: Flags) -> bool:
    """Whether no row repeats the one a beat before, although each tag repeats so often that many rows should."""
    repeats = [(np.diff(signal.values) == 0)[is_next] for signal in signals]
    expected = is_next.sum() * np.prod([each.sum() / max(len(each), 1) for each in repeats])
    return bool(expected >= 5 and np.all(repeats, axis=0).sum() < expected / 10)


def omits_repeated_values(signal: Signal, is_next: Flags) -> bool:
    """Whether a tag that has rows of its own gets one only when it changes. Then no value follows itself."""
    if (np.diff(signal.values) == 0)[is_next].sum() > 0.01 * is_next.sum():
        return False
    # A noisy reading never follows itself anyway, so a few silences could be lost rows.
    return len(np.unique(signal.values)) <= min(_FEW_VALUES, len(signal.values) / 2) or is_next.mean() < 0.85


def _nearest_round(stride: int) -> int:
    return int(_ROUND_STEPS[np.abs(np.log(_ROUND_STEPS / stride)).argmin()])


def _phase(times: Milliseconds, interval: int) -> int:
    """Rows that are only a little off the round times count as on them."""
    angle = np.angle(np.exp(2j * np.pi * (times % interval) / interval).mean())
    rough = round(angle / (2 * np.pi) * interval)
    phase = rough + int(np.median(times - Beat(interval, rough).nearest(times)))
    return 0 if abs(phase) < min(0.05 * interval, 60_000) else phase % interval
