"""Settles how long each row's values hold. A value only ever holds forwards."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from jaxdaw.datasets.plants.description import Plant
from jaxdaw.datasets.plants.durations import as_duration, roughly
from jaxdaw.datasets.plants.log import local_time
from jaxdaw.datasets.plants.record import Record
from jaxdaw.datasets.plants.rhythm import (
    Beat,
    find_beat,
    omits_repeated_cells,
    omits_repeated_rows,
    omits_repeated_values,
    round_step,
)
from jaxdaw.datasets.plants.signals import Signal
from jaxdaw.datasets.plants.stamps import Flags, Milliseconds
from jaxdaw.errors import InputError

_MOST_SHARE_BEFORE_GAPS = 0.15
_FEW_GAPS = 4
# A change that is written later than this share of an interval is not moved back to its start.
_PROMPT = 0.02
# A silence that is this many times as long as nearly all the others is an outage.
_OUTAGE_RATIO = 5
_LEAST_SILENCES = 20
_HOUR = 3_600_000
_MINUTE = 60_000
# A setting may stand all night, whereas an export that is missing has a day or more.
_LONGEST_NIGHT = 20 * _HOUR


class Rows(NamedTuple):
    """The distinct times of one source, and a signal for each of its names and for each of its tags under `manual`."""

    times: Milliseconds
    signals: dict[str, Signal]
    doubtful: Milliseconds
    """Where a row was left out, which may have had a change."""


class Spans(NamedTuple):
    """The row `rows[i]` holds from `starts[i]` until `ends[i]`."""

    rows: Int[np.ndarray, " spans"] | slice
    starts: Milliseconds
    ends: Milliseconds
    beat: Beat
    """The beat of the rows, or one that suits them if they keep none."""
    keeps_beat: bool
    on_change: bool


def find_spans(source: Rows, log_end: int, plant: Plant, record: Record) -> Spans:
    """Also fills, in the source's signals, the blank cells that mean no change. `log_end` is the last time in any."""
    times, signals, doubtful = source
    beat = find_beat(times)
    states = [signals[name] for name in plant.states if name in signals]
    on_change = plant.on_change
    if on_change is None:
        on_change = beat is None or _is_on_change(times, signals, beat, plant)
    if beat is not None:
        offset = np.abs(times - beat.nearest(times)).max() if on_change or not states else 0
        # Days and months differ in length, and a tariff must not be moved to before its time.
        is_by_calendar = not states and beat.interval > _HOUR and offset > _MINUTE
        if is_by_calendar or (on_change and offset > _PROMPT * beat.interval):
            beat = None
    if beat is None:
        usual = min((_step_for(times, state) for state in states), default=round_step(times))
        rows, starts = slice(None), times
    else:
        usual = beat.interval
        rows = _nearest_rows(times, beat, record)
        starts = beat.nearest(times[rows])
    _fill_unchanged(times, signals, plant, record)

    if beat is not None and not on_change:
        return Spans(rows, starts, starts + usual, beat, keeps_beat=True, on_change=False)
    ends = starts + (1 if beat is None else usual)
    nexts = np.append(starts[1:], max(ends[-1], log_end + 1))
    ends = np.where(nexts - starts <= _longest_silence(starts, signals, plant, record), nexts, ends)
    before_doubts = np.searchsorted(starts, doubtful) - 1
    np.minimum.at(ends, before_doubts[before_doubts >= 0], doubtful[before_doubts >= 0])
    return Spans(rows, starts, ends, beat or Beat(usual, 0), keeps_beat=beat is not None, on_change=True)


def last_rows(chosen: Flags) -> Int[np.ndarray, " rows"]:
    """For each row, the last chosen one up to it, or row 0 if there is none."""
    return np.maximum.accumulate(np.where(chosen, np.arange(len(chosen), dtype=np.int32), 0))


def _is_on_change(times: Milliseconds, signals: dict[str, Signal], beat: Beat, plant: Plant) -> bool:
    strides = np.diff(beat.nearest(times))
    skips = strides > beat.interval
    if len(signals) == 1 and omits_repeated_values(next(iter(signals.values())), ~skips):
        return True
    if skips.any() and omits_repeated_rows(signals.values(), ~skips):
        return True
    if skips.sum() < _FEW_GAPS or skips.mean() <= _MOST_SHARE_BEFORE_GAPS:
        return False
    # A logger does not lose most of its rows, and one that was set to another interval keeps to that.
    _, counts = np.unique(strides[skips], return_counts=True)
    is_erratic = skips.mean() > 0.5 and counts.max() <= 0.5 * counts.sum()
    if is_erratic or any(map(omits_repeated_cells, signals.values())):
        return True
    raise InputError(
        f"In {', '.join(plant.files)}, rows come every {as_duration(beat.interval / 1000)}, but {skips.mean():.0%} "
        f"are followed by a longer silence, first at {local_time(times[skips.argmax()], plant.time_zone)}. If a row is "
        "written only when a value changes, add `on_change: true`. If rows were lost, add `on_change: false`. If the "
        "exports have different intervals, export them again at one."
    )


def _step_for(times: Milliseconds, state: Signal) -> int:
    return round_step(times if (~state.is_blank).sum() < 2 else times[~state.is_blank])


def _nearest_rows(times: Milliseconds, beat: Beat, record: Record) -> Int[np.ndarray, " spans"] | slice:
    """The one row that is nearest to each beat."""
    beats = beat.nearest(times)
    is_kept = beat.is_on(times)
    shared = np.flatnonzero(beats[1:] == beats[:-1])
    rivals = np.union1d(shared, shared + 1)
    rivals = rivals[np.lexsort([np.abs(times[rivals] - beats[rivals]), beats[rivals]])]
    is_kept[rivals[1:][np.diff(beats[rivals]) == 0]] = False
    record.drop(~is_kept, times, "between two steps")
    return slice(None) if is_kept.all() else np.flatnonzero(is_kept)


def _fill_unchanged(times: Milliseconds, signals: dict[str, Signal], plant: Plant, record: Record) -> None:
    if plant.on_change is None:
        sparse = [name for name, signal in signals.items() if omits_repeated_cells(signal)]
        # An outcome that is missing where nothing else is has not been measured, and the last one is no stand-in.
        if set(sparse) <= set(plant.outcomes):
            sparse = []
    else:
        sparse = [name for name, signal in signals.items() if plant.on_change and signal.is_blank.any()]
    for name in sparse:
        values, is_blank, words = signals[name]
        sources = last_rows(~is_blank)
        values = values[sources]
        # A setting may stand for weeks, but a state that stops changing has lost its sensor.
        if name in plant.states and not words and (~is_blank).sum() > 1:
            values[times - times[sources] > _longest_hold(times[~is_blank], plant)] = np.nan
        signals[name] = Signal(values, is_blank & np.isnan(values), words)
    if named := [name for name in sparse if name in plant.names]:
        record.notes.append(f"A blank cell of {', '.join(named)} means that the value has not changed.")


def _longest_silence(starts: Milliseconds, signals: dict[str, Signal], plant: Plant, record: Record) -> float:
    is_whole_log = signals.keys() >= set(plant.names)
    # A setting that has hardly ever changed shows no usual silence, and a loop may stay in automatic for months.
    has_stood = not is_whole_log and len(starts) <= _LEAST_SILENCES and plant.longest_hold is None
    if has_stood or signals.keys().isdisjoint(plant.names):
        return np.inf
    longest = _longest_hold(starts, plant)
    if plant.longest_hold is None and signals.keys().isdisjoint(plant.states):
        longest = max(longest, _LONGEST_NIGHT)
    whose = "Rows" if is_whole_log else f"The rows of {', '.join(signals)}"
    record.notes.append(
        f"{whose} come at uneven times, so each holds until the next. A silence of over {roughly(longest / 1000)} "
        "is a gap, which `longest_hold` changes."
    )
    return longest


def _longest_hold(times: Milliseconds, plant: Plant) -> int:
    if plant.longest_hold is not None:
        return round(1000 * plant.longest_hold)
    return _OUTAGE_RATIO * int(np.quantile(np.diff(times, append=times[-1]), 0.95, method="lower"))
