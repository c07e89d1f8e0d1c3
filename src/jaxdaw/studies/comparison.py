"""Comparing runs: within each task by their returns, and across tasks only by normalised ones."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxdaw.errors import InputError, unknown
from jaxdaw.settings.sweeps import shown
from jaxdaw.studies.records import Record
from jaxdaw.studies.statistics import Estimate, interquartile_mean, middle_mean, probability_of_improvement

# These decide how a run is watched or where it runs, but not what it learns.
_INCIDENTAL = ("seed", "log_steps", "eval_steps", "checkpoint_", "device", "env_workers", "env_info", "outputs_at")
_INCIDENTAL += ("tensorboard", "wandb")


class Standing(NamedTuple):
    record: Record
    scores: list[float]
    estimate: Estimate | None
    """Of the interquartile mean."""
    against_leader: Estimate | None
    """The chance that one of its seeds beats one of the first run's."""

    @property
    def others(self) -> dict[str, float]:
        """The interquartile means of the run's other policies."""
        scores = {name: list(self.record.scores(each).values()) for name, each in self.record.evaluations.items()}
        return {name: middle_mean(each) for name, each in scores.items() if name and each}

    @property
    def status(self) -> str:
        record, parts = self.record, []
        if not record.finished:
            parts.append(f"unfinished: {record.steps / record.settings['steps']:.0%}")
        if record.failed:
            parts.append(f"{record.failed} of {len(record.seeds)} seeds diverged, and are left out")
        return "; ".join(parts)


@dataclass(frozen=True)
class Overall:
    """Methods that ran on the same two or more tasks, best first."""

    scores: dict[str, dict[str, list[float]]]
    """Normalised, by method and task."""
    scales: dict[str, str]
    """What 0 and 1 stand for in each task."""
    estimates: dict[str, Estimate]
    against_leader: dict[str, Estimate]
    left_out: list[str]


def standings(records: Sequence[Record]) -> dict[str, list[Standing]]:
    """Each task's runs, best first, and those with no score last."""
    ranked = {}
    for task, runs in sorted(grouped(records, lambda record: record.task).items()):
        scored = [(run, list(run.scores().values())) for run in runs]
        rows = [Standing(run, scores, interquartile_mean(scores) if scores else None, None) for run, scores in scored]
        leader, *rest = sorted(rows, key=lambda row: -row.estimate.value if row.estimate else np.inf)
        chances = [probability_of_improvement(row.scores, leader.scores) if row.scores else None for row in rest]
        ranked[task] = [leader, *(row._replace(against_leader=p) for row, p in zip(rest, chances, strict=True))]
    return ranked


def other_policies(rows: Sequence[Standing]) -> list[str]:
    return sorted({name for row in rows for name in row.record.evaluations if name})


def differing(records: Sequence[Record]) -> list[str]:
    """The settings that have more than one value among the runs that have them at all."""
    values = defaultdict(set)
    for record in records:
        for name, value in record.settings.items():
            values[name].add(shown(value))
    return [name for name, seen in values.items() if len(seen) > 1 and not name.startswith(_INCIDENTAL)]


def overall(records: Sequence[Record], ranges: Mapping[str, tuple[float, float]]) -> Overall | None:
    """`ranges` gives the returns that count as 0 and 1, for some environments."""
    for env, (low, high) in ranges.items():
        if env not in (envs := {record.env for record in records}):
            raise unknown("environment", env, envs)
        if not -np.inf < low < high < np.inf:
            raise InputError(f"The range of {env} is {low} to {high}, but must be finite and rise.")
    finished = [record for record in records if record.finished and record.scores()]
    methods = {name: grouped(runs, lambda run: run.task) for name, runs in _methods(finished).items()}
    if not (wide := {name: by_task for name, by_task in methods.items() if len(by_task) > 1}):
        return None
    scales, scores = {}, defaultdict(dict)
    for task in sorted(set.intersection(*map(set, wide.values()))):
        if scale := _scale([record for record in finished if record.task == task], ranges):
            scales[task], normalised = scale
            for name, by_task in wide.items():
                # Two runs of one method with the same seed are one sample.
                scores[name][task] = list({k: v for run in by_task[task] for k, v in normalised(run).items()}.values())
    if len(scales) < 2:
        return None
    estimates = {name: interquartile_mean(each) for name, each in scores.items()}
    leader, *rest = order = sorted(estimates, key=lambda name: -estimates[name].value)
    used = {run for by_task in wide.values() for task in scales for run in by_task[task]}
    return Overall(
        {name: scores[name] for name in order},
        scales,
        {name: estimates[name] for name in order},
        {name: probability_of_improvement(scores[name], scores[leader]) for name in rest},
        [record.name for record in records if record not in used],
    )


def grouped(records: Iterable[Record], key: Callable[[Record], Any]) -> dict[Any, list[Record]]:
    groups = defaultdict(list)
    for record in records:
        groups[key(record)].append(record)
    return dict(groups)


def _methods(records: Sequence[Record]) -> dict[str, list[Record]]:
    """A method is an agent, with those settings that tell its runs on one task apart. Others may be tuned by task."""
    telling = defaultdict(dict)
    for (agent, _), runs in grouped(records, lambda record: (record.agent, record.task)).items():
        telling[agent] |= dict.fromkeys(differing(runs))

    def name(record: Record) -> str:
        keys = [key for key in telling[record.agent] if key in record.settings]
        return " ".join([record.agent, *(f"{k.removeprefix('agent.')}={shown(record.settings[k])}" for k in keys)])

    return grouped(records, name)


def _scale(
    runs: list[Record], ranges: Mapping[str, tuple[float, float]]
) -> tuple[str, Callable[[Record], dict]] | None:
    if runs[0].env in ranges:
        (low, high), source = ranges[runs[0].env], "as given"
    elif all(run.human_normalised for run in runs):
        return "random play to human play", lambda run: run.scores(run.human_normalised)
    else:
        logged = [history.values.ravel() for run in runs for history in (run.training, run.evaluations[""])]
        low, high = np.nanmin(np.concatenate(logged)), max(max(run.scores().values()) for run in runs)
        source = "the lowest return logged to the best final one"
    if low == high:
        return None
    return f"{low:.4g} to {high:.4g}, {source}", lambda run: {
        k: (v - low) / (high - low) for k, v in run.scores().items()
    }
