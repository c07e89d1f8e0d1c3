"""Describes a report's charts as plain data, which the page and the figure files both draw."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from jaxtyping import Float

from jaxdaw.studies.comparison import Standing
from jaxdaw.studies.overall import Overall
from jaxdaw.studies.records import MAIN, History, Record
from jaxdaw.studies.statistics import curve_band, performance_profile
from jaxdaw.studies.wording import named_seeds

COLOURS = ("#2a78d6", "#eb6834", "#1a9e77", "#9b59d0", "#d6a100", "#d6447e", "#17a2b8", "#7a6a58")
RETURN_KINDS = ("evaluation", "training")
X_AXES = ("steps", "time")
MOST_POINTS = 150

Numbers = list[float | None]


@dataclass(frozen=True)
class Series:
    """One line or set of dots, perhaps with a band from `low` to `high`."""

    name: str
    x: Numbers
    y: Numbers
    low: Numbers = field(default_factory=list)
    high: Numbers = field(default_factory=list)
    rank: int = 0
    """Its run's place in the table. That picks its colour, and those past the last colour start hidden."""
    style: Literal["line", "dashed", "steps", "dots"] = "line"


@dataclass(frozen=True)
class Chart:
    title: str
    x_label: str
    y_label: str
    series: list[Series]
    ticks: list[str] = field(default_factory=list)
    """Labels for x = 0, 1, 2 and so on, where x is not a quantity."""
    log_x: bool = False
    y_ticks: list[str] = field(default_factory=list)
    """Labels for y = 0, 1, 2 and so on, where y is not a quantity."""


def colour_of(rank: int) -> str:
    return COLOURS[rank % len(COLOURS)]


def rounded(values: Float[np.ndarray, " points"]) -> Numbers:
    """Keeps five digits of each value, so that a page stays small. A value that is not finite becomes `None`."""
    return [float(f"{value:.5g}") if np.isfinite(value) else None for value in values.tolist()]


def learning_curves(task: str, rows: Sequence[Standing]) -> dict[str, Chart]:
    """Returns a task's learning curves for each kind of return and each x axis, such as `evaluation-steps`."""
    trained = [row.record for row in rows if not row.record.is_baseline]
    ends = {
        "steps": max((record.steps for record in trained), default=1),
        "time": max((record.seconds for record in trained), default=1),
    }
    x_labels = {"steps": "environment steps", "time": "wall seconds, for all of a run's seeds"}
    if any(row.record.settings.get("data") for row in rows):
        x_labels["steps"] += ", or updates on a log"

    charts = {}
    for kind in RETURN_KINDS:
        series: dict[str, list[Series]] = {axis: [] for axis in X_AXES}
        for rank, row in enumerate(rows):
            if row.record.is_baseline:
                for axis in X_AXES:
                    series[axis].append(_level_line(row, rank, ends[axis]))
                continue
            histories = row.record.evaluations if kind == "evaluation" else {MAIN: row.record.training}
            for policy, history in histories.items():
                for axis, curve in _curve_by_axis(row.record, policy, history, rank).items():
                    series[axis].append(curve)
        for axis in X_AXES:
            chart = Chart(title=task, x_label=x_labels[axis], y_label=f"{kind} return", series=series[axis])
            charts[f"{kind}-{axis}"] = chart
    return charts


def profiles(overall: Overall) -> Chart:
    """Returns each method's performance profile: the share of its seeds that score above each threshold."""
    pooled = [score for by_task in overall.scores.values() for scores in by_task.values() for score in scores]
    thresholds = np.linspace(min(*pooled, 0), max(*pooled, 1), 101)
    series = []
    for rank, (method, scores) in enumerate(overall.scores.items()):
        estimates = performance_profile(scores, thresholds.tolist())
        shares, low, high = map(rounded, np.array(estimates, float).T)
        series.append(Series(method, x=rounded(thresholds), y=shares, low=low, high=high, rank=rank, style="steps"))
    return Chart(
        title="Performance profiles", x_label="normalised score", y_label="share of seeds above it", series=series
    )


def _level_line(baseline: Standing, rank: int, end: float) -> Series:
    heights: Numbers = [baseline.scores[0], baseline.scores[0]] if baseline.scores else []
    return Series(baseline.record.name, x=[0, end], y=heights, rank=rank)


def _curve_by_axis(record: Record, policy: str, history: History, rank: int) -> dict[str, Series]:
    steps, values = _thinned(history)
    means, low, high = map(rounded, curve_band(values))
    seconds = np.interp(steps, np.append(0, record.timing.steps), np.append(0, record.timing.values))
    name = record.name if policy == MAIN else f"{record.name}: {policy}"
    if record.failed:
        name += f" ({named_seeds(record.failed)} diverged)"
    style = "line" if policy == MAIN else "dashed"
    xs = {"steps": steps.tolist(), "time": rounded(seconds)}
    return {axis: Series(name, x=x, y=means, low=low, high=high, rank=rank, style=style) for axis, x in xs.items()}


def _thinned(history: History) -> History:
    """Averages each seed over bins of neighbouring rows. A seed with no value in a bin keeps its last one."""
    steps, values = history
    if len(steps) == 0:
        return history
    bin_size = math.ceil(len(steps) / MOST_POINTS)
    starts = np.arange(0, len(steps), bin_size)
    last_rows = np.append(starts[1:], len(steps)) - 1

    known = np.isfinite(values)
    totals = np.add.reduceat(np.where(known, values, 0), starts)
    counts = np.add.reduceat(known.astype(int), starts)
    means = totals / np.where(counts > 0, counts, np.nan)

    bins = np.arange(len(starts))[:, None]
    latest_known = np.maximum.accumulate(np.where(counts > 0, bins, 0))
    filled = np.take_along_axis(means, latest_known, axis=0)
    # A seed's line stops at its last value.
    return History(steps[last_rows], np.where(bins <= latest_known[-1], filled, np.nan))
