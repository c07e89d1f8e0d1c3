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
        if not record.finished and record.failed < len(record.seeds):
            parts.append(f"unfinished: {record.steps / record.settings['steps']:.0%}")
        if record.failed:
            parts.append(f"{record.failed} of {len(record.seeds)} seeds diverged, and are left out")
        return "; ".join(parts + [problem.removesuffix(".") for problem in record.problems])


@dataclass(frozen=True)
class Overall:
    """Methods that ran on the same two or more tasks, best first."""

    scores: dict[str, dict[str, list[float]]]
    """Normalised, by method and task."""
    scales: dict[str, str]
    """What 0 and 1 stand for in each task."""
    estimates: dict[str, Estimate]
    against_leader: dict[str, Estimate]
    notes: list[str]
    """What was left out."""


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
    """The settings that have more than one value among the runs that have them. An option may be absent."""
    values, options = defaultdict(set), {name: "" for run in records for name in run.settings if "env_options." in name}
    for record in records:
        for name, value in (options | record.settings).items():
            values[name].add(shown(value))
    return [name for name, seen in values.items() if len(seen) > 1 and not name.startswith(_INCIDENTAL)]


def overall(records: Sequence[Record], ranges: Mapping[str, tuple[float, float]]) -> Overall | None:
    """`ranges` gives the returns that count as 0 and 1, for some environments."""
    for env, (low, high) in ranges.items():
        if env not in (envs := {record.env for record in records}):
            raise unknown("environment", env, envs)
        if not -np.inf < low < high < np.inf:
            raise InputError(f"The range of {env} is {low} to {high}, but must be finite and rise.")
    over = [record for record in records if record.finished or record.failed == len(record.seeds)]
    methods = {name: grouped(runs, lambda run: run.task) for name, runs in _methods(over).items()}
    tasks = _most_comparable([frozenset(by_task) for by_task in methods.values()])
    methods = {name: by_task for name, by_task in methods.items() if tasks <= by_task.keys()}
    scales, scores, notes = {}, defaultdict(dict), []
    for task in sorted(tasks):
        if lost := [name for name, by_task in methods.items() if not any(run.scores() for run in by_task[task])]:
            notes.append(f"{task} is left out, which flatters {', '.join(lost)}: all its seeds diverged there.")
        elif (scale := _scale([run for run in over if run.task == task and run.scores()], ranges)) is None:
            notes.append(f"{task} is left out, since all its returns are equal.")
        else:
            scales[task], normalised = scale
            for name, by_task in methods.items():
                # A run that was merely repeated is no new sample.
                seeds = {entry for run in by_task[task] for entry in normalised(run).items()}
                scores[name][task] = [score for _, score in sorted(seeds)]
    if len(scales) < 2:
        return None
    used = {name: [run for task in scales for run in by_task[task]] for name, by_task in methods.items()}
    for name, runs in used.items():
        if failed := sum(run.failed for run in runs):
            notes.append(f"{failed} diverged seeds of {name} are left out, which flatters it.")
    if rest := len(records) - sum(map(len, used.values())):
        notes.append(f"Runs that are not counted here: {rest}.")
    estimates = {name: interquartile_mean(each) for name, each in scores.items()}
    leader, *others = order = sorted(estimates, key=lambda name: -estimates[name].value)
    return Overall(
        {name: scores[name] for name in order},
        scales,
        {name: estimates[name] for name in order},
        {name: probability_of_improvement(scores[name], scores[leader]) for name in others},
        notes,
    )


def _most_comparable(coverage: list[frozenset[str]]) -> frozenset[str]:
    """The two or more tasks on which the most results compare. `coverage` has each method's tasks."""
    kinds = set(coverage)
    options = sorted({first & second for first in kinds for second in kinds if len(first & second) > 1}, key=sorted)
    return max(options, key=lambda tasks: len(tasks) * sum(tasks <= own for own in coverage), default=frozenset())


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
    label = f"{low:.4g} to {high:.4g}, {source}"
    return label, lambda run: {k: (v - low) / (high - low) for k, v in run.scores().items()}
