"""Reads a plant's signals at a regular grid of times."""

import functools
from collections.abc import Collection, Sequence

import numpy as np
from jaxtyping import Float

from jaxdaw.datasets.plants.description import Plant
from jaxdaw.datasets.plants.durations import as_duration
from jaxdaw.datasets.plants.rhythm import Beat
from jaxdaw.datasets.plants.spans import Spans
from jaxdaw.datasets.plants.stamps import Milliseconds
from jaxdaw.errors import InputError

Values = Float[np.ndarray, " rows"]
Stepped = Float[np.ndarray, " steps"]

_MOST_STEPS = 50_000_000
_LEAST_KNOWN_SHARE = 0.8


class Grid:
    """One source's rows at the steps' times. Each method gives NaN at a step for which the rows do not tell."""

    def __init__(self, spans: Spans, beat: Beat, times: Milliseconds) -> None:
        self.spans = spans
        self.step = beat.interval
        self.times = times
        self.is_in_step = spans.keeps_beat and spans.beat == beat
        self.is_a_row_a_step = self.is_in_step and not spans.on_change and np.array_equal(times, spans.starts)

    def at(self, values: Values, share: float = 0.0) -> Stepped:
        """The value that holds when that share of each step has passed."""
        values = values[self.spans.rows]
        if self.is_a_row_a_step and share < 1:
            return values
        times = self.times + round(share * self.step)
        places = np.searchsorted(self.spans.starts, times, side="right") - 1
        return np.where((places >= 0) & (times < self.spans.ends[places]), values[places], np.nan)

    def mean(self, values: Values) -> Stepped:
        """The mean over the time of each step."""
        if self.is_in_step:
            return self.at(values)
        values = values[self.spans.rows]
        is_known = np.isfinite(values)
        known_time = self._integral(is_known.astype(float))
        means = self._integral(np.where(is_known, values, 0).astype(float)) / np.maximum(known_time, 1)
        # Rounding must not take a mean past a bound that the plant never passed.
        means = means.clip(np.nanmin(values), np.nanmax(values))
        return np.where(known_time >= _LEAST_KNOWN_SHARE * self.step, means, np.nan)

    def _integral(self, values: Values) -> Stepped:
        _, starts, ends, *_ = self.spans
        before = np.concatenate([[0], np.cumsum(values * (ends - starts))])

        def until(times: Milliseconds) -> Stepped:
            places = np.searchsorted(starts, times, side="right").clip(min=1) - 1
            return before[places] + values[places] * (times.clip(starts[places], ends[places]) - starts[places])

        return until(self.times + self.step) - until(self.times)


def grids_for(spans: Sequence[Spans], names: Sequence[Collection[str]], plant: Plant) -> list[Grid]:
    """A grid for each source, which has those `names`. All have the same steps.

    The step is no shorter than the interval at which any state, action or outcome was sampled. A disturbance, such as
    an hourly price, may hold for several.
    """

    def having(*roles: Collection[str]) -> list[Spans]:
        return [own for own, held in zip(spans, names, strict=True) if any(set(held) & set(role) for role in roles)]

    paced = having(plant.states, plant.actions, plant.outcomes)
    sampled = [each.beat for each in paced if not each.on_change]
    finest_state = min(each.beat for each in having(plant.states))
    beat = max([finest_state, *sampled], key=lambda each: each.interval)
    if plant.step is not None:
        beat = beat._replace(interval=round(1000 * plant.step))
    if sampled and beat.interval < max(sampled).interval:
        raise InputError(
            f"`step` is {as_duration(beat.interval / 1000)}, but the log has a row only every "
            f"{as_duration(max(sampled).interval / 1000)}. Give a step of at least that, or leave it out."
        )
    times = functools.reduce(np.union1d, (_covered(each, beat) for each in paced))
    return [Grid(each, beat, times) for each in spans]


def _covered(spans: Spans, beat: Beat) -> Milliseconds:
    """The steps that start while some row holds."""
    if spans.beat == beat and not spans.on_change:
        return spans.starts
    firsts = beat.count_before(spans.starts)
    counts = beat.count_before(spans.ends) - firsts
    if counts.sum() > _MOST_STEPS:
        raise InputError(
            f"A `step` of {as_duration(beat.interval / 1000)} would give {counts.sum():,} steps. Give a longer one."
        )
    numbers = np.repeat(firsts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())
    return numbers * beat.interval + beat.phase
