"""Compares methods across tasks, by returns that are first normalised within each task."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxdaw.errors import InputError, unknown
from jaxdaw.studies.comparison import DIVERGED_SCORE, grouped, limit_breakers, never_better
from jaxdaw.studies.methods import Legend
from jaxdaw.studies.outcomes import Judgement, judge_seeds
from jaxdaw.studies.records import Record, lowest_return
from jaxdaw.studies.statistics import Estimate, interquartile_mean, probability_of_improvement
from jaxdaw.studies.wording import named_seeds

Ranges = Mapping[str, tuple[float, float]]
"""The returns that count as 0 and 1, for some environments."""


@dataclass(frozen=True)
class Overall:
    """The methods that ran on the same two or more tasks, best first."""

    scores: dict[str, dict[str, list[float]]]
    """The normalised scores, by method and task."""
    scales: dict[str, str]
    """What 0 and 1 stand for in each task."""
    estimates: dict[str, Estimate]
    """Each method's interquartile mean."""
    against_leader: dict[str, Estimate]
    """The chance that one of a method's seeds beats one of the first method's. A seed that diverged beats none."""
    judgements: dict[str, Judgement]
    """What that chance shows."""
    notes: list[str]
    """What was left out."""


class _Scale(NamedTuple):
    """How one task's returns are normalised."""

    label: str
    scores: Callable[[Record], dict[int, float]]
    """Gives a run's normalised score by seed."""


def across_tasks(records: Sequence[Record], ranges: Ranges, legend: Legend) -> Overall | None:
    """Compares the methods, or returns `None` if fewer than two tasks are left to compare them on."""
    _check_ranges(ranges, records)
    ended = [record for record in records if record.is_over]
    by_method = grouped(ended, lambda run: legend.methods[run].name)
    methods = {name: grouped(runs, lambda run: run.task) for name, runs in by_method.items()}
    tasks = _most_comparable([frozenset(by_task) for by_task in methods.values()])
    methods = {name: by_task for name, by_task in methods.items() if tasks <= by_task.keys()}

    scales = {}
    notes = []
    for task in sorted(tasks):
        scored = [run for run in ended if run.task == task and run.scores()]
        if not scored or any(not _has_result(by_task[task]) for by_task in methods.values()):
            notes.append(f"{task} is left out, since some method has no score there.")
            continue
        scale = _scale(scored, ranges)
        if scale is None:
            notes.append(f"{task} is left out, since all its returns are equal.")
            continue
        scales[task] = scale
    if len(scales) < 2:
        return None

    lowest = {task: _lowest_score([run for run in ended if run.task == task], scales[task]) for task in scales}
    scores = {}
    with_diverged = {}
    uncounted = len(records)
    breakers = limit_breakers(ended)
    barred = set()
    for name, by_task in methods.items():
        scores[name] = {task: _distinct_scores(by_task[task], scale, lowest[task]) for task, scale in scales.items()}
        runs = [run for task in scales for run in by_task[task]]
        uncounted -= len(runs)
        if breakers.intersection(runs):
            barred.add(name)
            notes.append(f"{name} breaks a limit that another method keeps.")
        with_diverged[name] = {task: _distinct_scores(by_task[task], scales[task], DIVERGED_SCORE) for task in scales}
        if failed := sum(len(run.failed) for run in runs):
            which = "; ".join(f"{named_seeds(run.failed)} of {run.name}" for run in runs if run.failed)
            notes.append(f"{failed} diverged seeds of {name} count as their task's lowest score: {which}.")
    if uncounted:
        notes.append(f"Runs that are not counted here: {uncounted}.")

    estimates = {name: interquartile_mean(by_task) for name, by_task in scores.items()}
    order = sorted(estimates, key=lambda name: (name in barred, -estimates[name].value))
    leader, *others = order
    chances = {name: probability_of_improvement(with_diverged[name], with_diverged[leader]) for name in others}
    fewest_seeds = {name: min(map(len, by_task.values())) for name, by_task in with_diverged.items()}
    judgements = {name: judge_seeds(chances[name], min(fewest_seeds[name], fewest_seeds[leader])) for name in others}
    judgements |= {name: never_better(judgements[name]) for name in others if name in barred}
    if any(run.is_simulated and run.task in scales for run in records):
        judgements = dict.fromkeys(others, Judgement("unclear"))
        notes.append("Some tasks are learned simulators, whose returns cannot say which method is better on a plant.")
    return Overall(
        scores={name: scores[name] for name in order},
        scales={task: scale.label for task, scale in scales.items()},
        estimates={name: estimates[name] for name in order},
        against_leader=chances,
        judgements=judgements,
        notes=notes,
    )


def _check_ranges(ranges: Ranges, records: Sequence[Record]) -> None:
    envs = {record.env for record in records}
    for env, (low, high) in ranges.items():
        if env not in envs:
            raise unknown("environment", env, envs)
        if not -np.inf < low < high < np.inf:
            raise InputError(f"The range of {env} is {low} to {high}, but must be finite and rise.")


def _most_comparable(coverage: list[frozenset[str]]) -> frozenset[str]:
    """Returns the two or more tasks on which the most results compare. `coverage` has each method's tasks."""

    def result_count(tasks: frozenset[str]) -> int:
        methods = sum(tasks <= covered for covered in coverage)
        return len(tasks) * methods

    distinct = set(coverage)
    overlaps = {first & second for first in distinct for second in distinct}
    candidates = sorted((tasks for tasks in overlaps if len(tasks) > 1), key=sorted)
    return max(candidates, key=result_count, default=frozenset())


def _scale(runs: Sequence[Record], ranges: Ranges) -> _Scale | None:
    """Chooses the scale for the runs of one task. There is none if all their returns are equal."""
    env = runs[0].env
    if env in ranges:
        low, high = ranges[env]
        return _linear_scale(low, high, "as given")
    if all(run.human_normalised is not None for run in runs):
        return _Scale("random play to human play", lambda run: run.scores(run.human_normalised))
    low = lowest_return(runs)
    high = max(max(run.scores().values()) for run in runs)
    if low == high:
        return None
    return _linear_scale(low, high, "the lowest return logged to the best final one")


def _linear_scale(low: float, high: float, source: str) -> _Scale:
    def scores(run: Record) -> dict[int, float]:
        return {seed: (score - low) / (high - low) for seed, score in run.scores().items()}

    return _Scale(f"{low:.4g} to {high:.4g}, {source}", scores)


def _has_result(runs: Sequence[Record]) -> bool:
    return any(run.scores() or run.failed for run in runs)


def _lowest_score(runs: Sequence[Record], scale: _Scale) -> float:
    return min([0, *(score for run in runs for score in scale.scores(run).values())])


def _distinct_scores(runs: Sequence[Record], scale: _Scale, diverged: float) -> list[float]:
    # A run that was merely repeated, with the same seed and score, is no new sample.
    samples = {(seed, score) for run in runs for seed, score in scale.scores(run).items()}
    samples |= {(seed, diverged) for run in runs for seed in run.failed}
    return [score for _, score in sorted(samples)]
