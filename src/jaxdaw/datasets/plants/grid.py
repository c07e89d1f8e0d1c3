"""Reads a plant's signals at a regular grid of times."""

import numpy as np
from jaxtyping import Float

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
    """The steps that start while some row holds. Each method gives NaN at a step for which the rows do not tell."""

    def __init__(self, spans: Spans, step: float | None) -> None:
        self.spans = spans
        self.step = spans.beat.interval if step is None else round(1000 * step)
        if self.step < spans.beat.interval and not spans.on_change:
            raise InputError(
                f"`step` is {as_duration(self.step / 1000)}, but the log has a row only every "
                f"{as_duration(spans.beat.interval / 1000)}. Give a step of at least that, or leave it out."
            )
        self.is_a_row_a_step = self.step == spans.beat.interval and not spans.on_change
        self.times = spans.starts if self.is_a_row_a_step else self._covered(Beat(self.step, spans.beat.phase))

    def at(self, values: Values, share: float = 0.0) -> Stepped:
        """The value that holds when that share of each step has passed."""
        values = values[self.spans.rows]
        if self.is_a_row_a_step and share < 1:
            return values
        times = self.times + round(share * self.step)
        places = np.searchsorted(self.spans.starts, times, side="right") - 1
        return np.where(times < self.spans.ends[places], values[places], np.nan)

    def mean(self, values: Values) -> Stepped:
        """The mean over the time of each step."""
        if self.spans.keeps_beat and self.step == self.spans.beat.interval:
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
            places = np.searchsorted(starts, times, side="right") - 1
            return before[places] + values[places] * (np.minimum(times, ends[places]) - starts[places])

        return until(self.times + self.step) - until(self.times)

    def _covered(self, beat: Beat) -> Milliseconds:
        firsts = beat.count_before(self.spans.starts)
        counts = beat.count_before(self.spans.ends) - firsts
        if counts.sum() > _MOST_STEPS:
            raise InputError(
                f"A `step` of {as_duration(self.step / 1000)} would give {counts.sum():,} steps. Give a longer one."
            )
        numbers = np.repeat(firsts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())
        return numbers * beat.interval + beat.phase
