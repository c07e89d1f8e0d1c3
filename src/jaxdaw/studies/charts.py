"""A report's figures as plain data, which the page and the figure files both draw."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from jaxdaw.settings.sweeps import shown
from jaxdaw.studies.comparison import Overall, Standing, differing, grouped, other_policies
from jaxdaw.studies.records import History, Record
from jaxdaw.studies.statistics import Estimate, curve_band, performance_profile

COLOURS = ("#2a78d6", "#eb6834", "#1a9e77", "#9b59d0", "#d6a100", "#d6447e", "#17a2b8", "#7a6a58")
MOST_POINTS, MOST_EFFECTS = 150, 12

Numbers = list[float | None]


@dataclass(frozen=True)
class Series:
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


def learning_curves(task: str, rows: Sequence[Standing]) -> dict[str, Chart]:
    """By kind of return and axis, such as `evaluation-steps`."""
    series: dict[str, list[Series]] = {f"{k}-{x}": [] for k in ("evaluation", "training") for x in ("steps", "time")}
    trained = [row.record for row in rows if not row.record.is_baseline]
    ends = {"steps": max((x.steps for x in trained), default=1), "time": max((x.seconds for x in trained), default=1)}
    for rank, (record, scores, *_) in enumerate(rows):
        if record.is_baseline:
            for view, own in series.items():
                own.append(Series(record.name, [0, ends[view.split("-")[1]]], [*scores[:1] * 2], rank=rank))
            continue
        for kind, policy, history in [
            ("training", "", record.training),
            *(("evaluation", *x) for x in record.evaluations.items()),
        ]:
            steps, values = _thinned(history)
            band, name = list(map(_rounded, curve_band(values))), f"{record.name}: {policy}" if policy else record.name
            for axis, x in (("steps", steps.tolist()), ("time", _rounded(_seconds(record, steps)))):
                series[f"{kind}-{axis}"].append(Series(name, x, *band, rank=rank, style="dashed" if policy else "line"))
    steps = "environment steps" + ", or updates on a log" * any(x.record.settings.get("data") for x in rows)
    labels = {"steps": steps, "time": "wall seconds, for all of a run's seeds"}
    return {k: Chart(task, labels[k.split("-")[1]], f"{k.split('-')[0]} return", each) for k, each in series.items()}


def effects(rows: Sequence[Standing]) -> list[Chart]:
    """For each setting that was varied, every finished run's score by its value, and the mean at each value."""
    scores = {x.record: {"": x.estimate.value, **x.others} for x in rows if x.estimate and x.record.finished}
    runs, charts = [row.record for row in rows if not row.record.is_baseline], []
    # Across agents, nearly every setting differs along with the agent, and would say nothing of its own.
    names = dict.fromkeys(name for own in grouped(runs, lambda run: run.agent).values() for name in differing(own))
    for name in ["agent.name"] * (len(names) > 0 and len({run.agent for run in runs}) > 1) + list(names):
        by_value = grouped([run for run in runs if name in run.settings], lambda run, k=name: shown(run.settings[k]))
        values = [group[0].settings[name] for group in by_value.values()]
        numeric = all(type(value) in (int, float) for value in values)
        order = sorted(by_value, key=float if numeric else str)
        continuous = numeric and len(order) > 8
        places: Numbers = list(map(float, order)) if continuous else list(range(len(order)))
        groups = [[scores[run] for run in by_value[value] if run in scores] for value in order]
        xs = [place for place, group in zip(places, groups, strict=True) for _ in group]
        series = [Series("runs", xs, _rounded(np.array([x[""] for group in groups for x in group])), style="dots")]
        for policy in ["", *other_policies(rows)] if not continuous else ():
            means = [np.mean([x[policy] for x in group if policy in x] or np.nan) for group in groups]
            style, rank = ("dashed", 2) if policy else ("line", 1)
            series.append(Series(policy or "mean", places, _rounded(np.array(means)), rank=rank, style=style))
        log_x = continuous and 0 < 20 * min(values) < max(values)
        charts.append(Chart(name, name, "final return", series, [] if continuous else order, log_x))
    return charts[:MOST_EFFECTS]


def profiles(overall: Overall) -> Chart:
    every = [score for by_task in overall.scores.values() for scores in by_task.values() for score in scores]
    thresholds, series = np.linspace(min(*every, 0), max(*every, 1), 101), []
    for rank, (name, scores) in enumerate(overall.scores.items()):
        estimates: list[Estimate] = performance_profile(scores, thresholds.tolist())
        band = map(_rounded, np.array(estimates, float).T)
        series.append(Series(name, _rounded(thresholds), *band, rank=rank, style="steps"))
    return Chart("Performance profiles", "normalised score", "share of seeds above it", series)


def _thinned(history: History) -> History:
    """Each seed's mean over neighbouring rows. A seed that finished no episode there keeps its last value."""
    steps, values = history
    if not len(steps):
        return history
    starts = np.arange(0, len(steps), -(-len(steps) // MOST_POINTS))
    known = np.isfinite(values)
    totals, counts = (np.add.reduceat(each, starts) for each in (np.where(known, values, 0), known.astype(int)))
    points = np.arange(len(starts))[:, None]
    latest = np.maximum.accumulate(np.where(counts > 0, points, 0))
    means = np.take_along_axis(totals / np.where(counts > 0, counts, np.nan), latest, axis=0)
    return History(steps[np.append(starts[1:], len(steps)) - 1], np.where(points <= latest[-1], means, np.nan))


def _seconds(record: Record, steps: np.ndarray) -> np.ndarray:
    return np.interp(steps, np.append(0, record.timing.steps), np.append(0, record.timing.values))


def _rounded(values: np.ndarray) -> Numbers:
    return [float(f"{value:.5g}") if np.isfinite(value) else None for value in values.tolist()]
