"""Describes a report's charts as plain data, which the page and the figure files both draw."""

import dataclasses
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from jaxtyping import Float

from jaxdaw.studies.comparison import Standing
from jaxdaw.studies.methods import Legend
from jaxdaw.studies.overall import Overall
from jaxdaw.studies.records import MAIN, History, Record
from jaxdaw.studies.statistics import LEAST_SEEDS, curve_band, performance_profile
from jaxdaw.studies.wording import named_seeds

COLOURS = ("#2a78d6", "#eb6834", "#1a9e77", "#9b59d0", "#d6a100", "#d6447e", "#17a2b8", "#7a6a58")
"""The first colours. A chart of runs opens with as many runs."""
PALETTE = (
    *COLOURS,
    *("#14306e", "#9c1c1c", "#86b817", "#1a1a1a", "#8fbcf0", "#f5ab7d", "#0b5239", "#4f2378"),
    *("#e8d84a", "#f0a3d0", "#7fe0d0", "#a8a8a8", "#5c6b00", "#e619e6", "#7a3d00", "#c4b0ff"),
)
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
    """Its run's place in the table. Those past the number of `COLOURS` start hidden."""
    style: Literal["line", "dashed", "steps", "dots"] = "line"
    seeds: list[Numbers] = field(default_factory=list)
    """Each seed's own line, where they are too few for a band."""
    colour: int | None = None
    """Its place in the `PALETTE`, if that is not its rank."""
    method: str = ""
    """What a figure's legend calls its colour, in place of its name."""
    policy: str = ""
    """What a figure's legend calls its kind of line."""

    @property
    def shade(self) -> str:
        return colour_of(self.rank if self.colour is None else self.colour)

    def of_method(self, label: str, colour: int) -> "Series":
        return dataclasses.replace(self, method=label, colour=colour)

    def of_policy(self, policy: str, policies: Collection[str]) -> "Series":
        style = "line" if policy == MAIN else "dashed"
        return dataclasses.replace(self, style=style, policy=policy_label(policy, policies))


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
    log_y: bool = False
    notes: list[str] = field(default_factory=list)
    """What a figure says in its corner."""
    scale: str = ""
    """The panels of a figure that have the same one share their y axis."""


def colour_of(place: int) -> str:
    return PALETTE[place % len(PALETTE)]


def colours_of(rows: Sequence[Standing], legend: Legend) -> list[int]:
    """Gives each run its method's colour. With more methods than colours, the runs go by their ranks."""
    if any(method.colour >= len(PALETTE) for method in legend.methods.values()):
        return list(range(len(rows)))
    return [legend.methods[row.record].colour for row in rows]


def policy_label(policy: str, policies: Collection[str]) -> str:
    return "active" if policy == MAIN and "passive" in policies else policy


def steps_label(records: Sequence[Record]) -> str:
    on_logs = {bool(record.settings.get("data")) for record in records if not record.is_baseline}
    if on_logs == {True}:
        return "updates"
    return "environment steps, or updates on a log" if True in on_logs else "environment steps"


def over_seeds(history: History) -> Series:
    """Returns the interquartile mean with its band. Seeds that are too few for a band are drawn singly."""
    places, values = history
    means, low, high = map(rounded, curve_band(values))
    are_few = len(values) and values.shape[1] > 1 and np.isfinite(values[-1]).sum() < LEAST_SEEDS
    seeds = list(map(rounded, values.T)) if are_few else []
    return Series("", x=places.tolist(), y=means, low=low, high=high, seeds=seeds)


def rounded(values: Float[np.ndarray, " points"]) -> Numbers:
    """Keeps five digits of each value, so that a page stays small. A value that is not finite becomes `None`."""
    return [float(f"{value:.5g}") if np.isfinite(value) else None for value in values.tolist()]


def learning_curves(task: str, rows: Sequence[Standing], legend: Legend) -> dict[str, Chart]:
    """Returns a task's learning curves for each kind of return and each x axis, such as `evaluation-steps`."""
    trained = [row.record for row in rows if not row.record.is_baseline]
    ends = {
        "steps": max((record.steps for record in trained), default=1),
        "time": max((record.seconds for record in trained), default=1),
    }
    x_labels = {"steps": steps_label(trained), "time": "wall seconds, for all of a run's seeds"}
    labels = [legend.methods[row.record].name for row in rows]
    colours = colours_of(rows, legend)
    notes = [f"{run.name}: {named_seeds(run.failed)} diverged" for run in trained[: len(COLOURS)] if run.failed]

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
                    series[axis].append(curve.of_policy(policy, histories))
        for axis in X_AXES:
            named = [each.of_method(labels[each.rank], colours[each.rank]) for each in series[axis]]
            charts[f"{kind}-{axis}"] = Chart(legend.titles[task], x_labels[axis], f"{kind} return", named, notes=notes)
    return charts


def profiles(overall: Overall, legend: Legend) -> Chart:
    """Returns each method's performance profile: the share of its seeds that score above each threshold."""
    pooled = [score for by_task in overall.scores.values() for scores in by_task.values() for score in scores]
    thresholds = np.linspace(min(*pooled, 0), max(*pooled, 1), 101)
    colours = {method.name: method.colour for method in legend.methods.values() if method.colour < len(PALETTE)}
    series = []
    for rank, (method, scores) in enumerate(overall.scores.items()):
        estimates = performance_profile(scores, thresholds.tolist())
        shares, low, high = map(rounded, np.array(estimates, float).T)
        profile = Series(method, x=rounded(thresholds), y=shares, low=low, high=high, rank=rank, style="steps")
        series.append(profile.of_method(method, colours.get(method, rank)))
    return Chart(
        title="Performance profiles", x_label="normalised score", y_label="share of seeds above it", series=series
    )


def _level_line(baseline: Standing, rank: int, end: float) -> Series:
    heights: Numbers = [baseline.scores[0], baseline.scores[0]] if baseline.scores else []
    return Series(baseline.record.name, x=[0, end], y=heights, rank=rank)


def _curve_by_axis(record: Record, policy: str, history: History, rank: int) -> dict[str, Series]:
    history = thinned(history)
    curve = over_seeds(history)
    seconds = np.interp(history.steps, np.append(0, record.timing.steps), np.append(0, record.timing.values))
    name = record.name if policy == MAIN else f"{record.name}: {policy}"
    if record.failed:
        name += f" ({named_seeds(record.failed)} diverged)"
    xs = {"steps": curve.x, "time": rounded(seconds)}
    return {axis: dataclasses.replace(curve, name=name, x=x, rank=rank) for axis, x in xs.items()}


def thinned(history: History) -> History:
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
