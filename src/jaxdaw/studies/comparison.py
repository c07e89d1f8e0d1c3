"""Ranks the runs of each task by their returns."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from jaxdaw.runs.verdicts.ranking import joint_answer, rank_of
from jaxdaw.studies.outcomes import Judgement, Outcome, judge_seeds, side_of
from jaxdaw.studies.records import MAIN, Record, lowest_return
from jaxdaw.studies.statistics import (
    Estimate,
    interquartile_mean,
    middle_mean,
    probability_of_improvement,
    student_half_width,
)
from jaxdaw.studies.wording import named_seeds

T = TypeVar("T")

DIVERGED_SCORE = -1e300
"""What a seed that diverged counts for against another seed: less than any score."""
_OUTCOMES: dict[int, Outcome] = {1: "better", 0: "unclear", -1: "worse"}


class Standing(NamedTuple):
    """One run's row in its task's table."""

    record: Record
    scores: list[float]
    """The score of each seed. One that diverged has the task's lowest return, unless all did."""
    estimate: Estimate | None
    """The interquartile mean of the scores."""
    against_leader: Estimate | None
    """The chance that one of its seeds beats one of the first run's. A seed that diverged beats none."""
    judgement: Judgement | None = None
    """What that chance shows."""
    others: Mapping[str, float] = {}
    """The interquartile mean of each of the run's other policies."""

    @property
    def status(self) -> str:
        """What a reader should know of the run. It is empty for one that finished whole in a true environment."""
        record = self.record
        parts = []
        if not record.is_over:
            parts.append(f"unfinished: {record.steps / record.settings['steps']:.0%}")
        if record.failed:
            parts.append(f"{len(record.failed)} of {len(record.seeds)} seeds diverged ({named_seeds(record.failed)})")
        parts += [f"breaks “{limit}”" for limit, is_kept in record.keeps.items() if not is_kept]
        if answer := joint_answer(record.verdicts):
            parts.append(f"the log's verdict: {answer}")
        elif record.is_simulated:
            parts.append("no verdict from the log")
        parts += [problem.removesuffix(".") for problem in record.problems]
        return "; ".join(parts)


def standings(records: Sequence[Record]) -> dict[str, list[Standing]]:
    """Returns each task's runs, with the best first and those that have no score last.

    The verdict of a plant's log comes before limits, and limits before return.
    """
    by_task = grouped(records, lambda record: record.task)
    return {task: _ranked(by_task[task]) for task in sorted(by_task)}


def other_policies(rows: Sequence[Standing]) -> list[str]:
    """Names the policies, besides the main one, that any of the runs evaluated."""
    return sorted({policy for row in rows for policy in row.record.evaluations if policy != MAIN})


def grouped(items: Iterable[T], key: Callable[[T], Any]) -> dict[Any, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def limit_breakers(records: Sequence[Record]) -> set[Record]:
    """Returns the runs that break a limit which another run of their task keeps."""
    kept = {(record.task, limit) for record in records for limit, is_kept in record.keeps.items() if is_kept}
    return {
        record
        for record in records
        for limit, is_kept in record.keeps.items()
        if not is_kept and (record.task, limit) in kept
    }


def never_better(judgement: Judgement) -> Judgement:
    return Judgement("breaks_limit") if judgement.outcome == "better" else judgement


def _ranked(records: Sequence[Record]) -> list[Standing]:
    lowest = lowest_return(records)
    rows = [_standing(record, lowest) for record in records]
    barred = limit_breakers(records)

    def rank(row: Standing) -> tuple[float, ...]:
        score = row.estimate.value if row.estimate else -np.inf
        return not row.scores, rank_of(row.record.verdicts), row.record in barred, -score, len(row.record.failed)

    leader, *rest = sorted(rows, key=rank)
    ranked = [leader]
    for row in rest:
        if row.scores:
            row = _set_against(row, leader)
        if row.judgement and row.record in barred:
            row = row._replace(judgement=never_better(row.judgement))
        ranked.append(row)
    return ranked


def _standing(record: Record, lowest: float) -> Standing:
    by_policy = {}
    for policy, history in record.evaluations.items():
        if record.scores(history):
            by_policy[policy] = list(record.counted_scores(lowest, history).values())
    scores = by_policy.pop(MAIN, [])
    estimate = interquartile_mean(scores) if scores else None
    others = {policy: middle_mean(own) for policy, own in by_policy.items()}
    return Standing(record, scores, estimate, against_leader=None, others=others)


def _set_against(row: Standing, leader: Standing) -> Standing:
    ours, theirs = (list(each.record.counted_scores(DIVERGED_SCORE).values()) for each in (row, leader))
    chance = probability_of_improvement(ours, theirs)
    if row.record.is_simulated or leader.record.is_simulated:
        judgement = Judgement("unclear")
    elif row.record.is_baseline:
        judgement = Judgement(_OUTCOMES[-_side_of_baseline(theirs, row)])
    elif leader.record.is_baseline:
        judgement = Judgement(_OUTCOMES[_side_of_baseline(ours, leader)])
    else:
        judgement = judge_seeds(chance, min(len(ours), len(theirs)))
    return row._replace(against_leader=chance, judgement=judgement)


def _side_of_baseline(scores: Sequence[float], baseline: Standing) -> int:
    """A baseline has one score, which is as uncertain as the episodes that it played."""
    record = baseline.record
    if record.deviation is None:
        return 0
    luck = student_half_width(record.deviation, record.settings["eval_episodes"])
    return side_of(scores, baseline.scores[0] - luck, baseline.scores[0] + luck)
