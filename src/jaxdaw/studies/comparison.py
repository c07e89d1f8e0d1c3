"""Ranks the runs of each task by their returns, and finds the settings in which they differ."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxdaw.settings.sweeps import shown
from jaxdaw.studies.records import MAIN, Record
from jaxdaw.studies.statistics import Estimate, interquartile_mean, middle_mean, probability_of_improvement

# Settings that start with these decide how a run is watched or where it runs, but not what it learns.
_INCIDENTAL = (
    "seed",
    "log_steps",
    "eval_steps",
    "checkpoint_",
    "device",
    "env_workers",
    "env_info",
    "outputs_at",
    "tensorboard",
    "wandb",
)


class Standing(NamedTuple):
    """One run's row in its task's table."""

    record: Record
    scores: list[float]
    """The score of each seed that has one."""
    estimate: Estimate | None
    """The interquartile mean of the scores."""
    against_leader: Estimate | None
    """The chance that one of its seeds beats one of the first run's."""

    @property
    def others(self) -> dict[str, float]:
        """The interquartile mean of each of the run's other policies."""
        means = {}
        for policy, history in self.record.evaluations.items():
            scores = list(self.record.scores(history).values())
            if policy != MAIN and scores:
                means[policy] = middle_mean(scores)
        return means

    @property
    def status(self) -> str:
        """What a reader should know of the run. It is empty for one that finished whole."""
        record = self.record
        parts = []
        if not record.is_over:
            parts.append(f"unfinished: {record.steps / record.settings['steps']:.0%}")
        if record.failed:
            parts.append(f"{record.failed} of {len(record.seeds)} seeds diverged, and are left out")
        parts += [problem.removesuffix(".") for problem in record.problems]
        return "; ".join(parts)


def standings(records: Sequence[Record]) -> dict[str, list[Standing]]:
    """Returns each task's runs, with the best first and those that have no score last."""
    by_task = grouped(records, lambda record: record.task)
    return {task: _ranked(by_task[task]) for task in sorted(by_task)}


def other_policies(rows: Sequence[Standing]) -> list[str]:
    """Names the policies, besides the main one, that any of the runs evaluated."""
    return sorted({policy for row in rows for policy in row.record.evaluations if policy != MAIN})


def differing(records: Sequence[Record]) -> list[str]:
    """Names the settings that have more than one value among the runs that have them.

    For an option of the environment, to be absent counts as a value.
    """
    absent_options = {name: "" for record in records for name in record.settings if "env_options." in name}
    values = defaultdict(set)
    for record in records:
        for name, value in (absent_options | record.settings).items():
            values[name].add(shown(value))
    return [name for name, seen in values.items() if len(seen) > 1 and not name.startswith(_INCIDENTAL)]


def grouped(records: Iterable[Record], key: Callable[[Record], Any]) -> dict[Any, list[Record]]:
    groups = defaultdict(list)
    for record in records:
        groups[key(record)].append(record)
    return dict(groups)


def _ranked(records: Sequence[Record]) -> list[Standing]:
    rows = []
    for record in records:
        scores = list(record.scores().values())
        estimate = interquartile_mean(scores) if scores else None
        rows.append(Standing(record, scores, estimate, against_leader=None))
    leader, *rest = sorted(rows, key=lambda row: -row.estimate.value if row.estimate else np.inf)

    ranked = [leader]
    for row in rest:
        chance = probability_of_improvement(row.scores, leader.scores) if row.scores else None
        ranked.append(row._replace(against_leader=chance))
    return ranked
