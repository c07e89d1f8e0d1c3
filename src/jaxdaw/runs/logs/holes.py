"""Reads a run's log, and finds the rows that it should have by the summary's step but lacks."""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jaxdaw.core.outputs import LAST_POLICY, column_of
from jaxdaw.runs.logs.csv_log import Row, in_order, read_log
from jaxdaw.runs.storage.names import EVALUATIONS, METRICS, SUMMARY, TIMING

# The columns that each log must have. The last holds the value that its rows are checked by.
_COLUMNS = {METRICS: ("seed", "episode_return"), EVALUATIONS: ("seed", "return_mean"), TIMING: ("total",)}
LOGS = tuple(_COLUMNS)
_MOST_SEEDS_NAMED = 5


class Period(NamedTuple):
    """The steps between the rows of a log."""

    steps: int
    since: int
    """Up to this step the run may have had another period."""


class CheckedLog(NamedTuple):
    """A log's rows, and what is wrong with them."""

    rows: list[Row]
    """The rows in order of step and seed."""
    period: Period | None
    missing: dict[int | None, set[int]]
    """The steps that have no row, by seed. The log of timing has no seeds, and uses `None`."""
    problems: list[str]


def check_log(path: Path, summary: Mapping[str, Any], settings: Mapping[str, Any]) -> CheckedLog:
    """Reads one of a run's `LOGS`, and checks it against the summary and the settings, which are by dotted name.

    Read `summary` first: a run in training writes it after the rows.
    """
    name = path.name
    end = int(summary.get("steps", 0))
    ending = summary.get("last_lines", {}).get(name, "")
    rows = in_order(read_log(path, needed=_COLUMNS[name], ending=ending))
    values, first_disagreement = _values_by_seed(name, rows)
    steps = sorted({step for by_step in values.values() for step in by_step if step <= end})
    period = _period(path, summary, settings, steps)
    if name == EVALUATIONS:
        due = _due_evaluations(summary, settings, steps, period, end)
    else:
        due = _due_training_rows(summary, settings, steps, period, end)

    missing: dict[int | None, set[int]] = {}
    for seed in _seeds_with_rows(name, summary, settings):
        if lost := due - values[seed].keys():
            missing[seed] = lost

    problems = []
    if missing:
        problems.append(_describe_holes(name, missing))
    if first_disagreement is not None:
        problems.append(f"{name} has rows that disagree at step {first_disagreement:,}.")
    if name == EVALUATIONS:
        scores = last_scores(summary, "eval_return")
        changed = [seed for seed, score in scores.items() if values[seed].get(end, score) != score]
        if changed:
            problems.append(f"{name} and {SUMMARY} disagree on the last score of {_name_seeds(changed)}.")
    return CheckedLog(rows=rows, period=period, missing=missing, problems=problems)


def is_played(settings: Mapping[str, Any]) -> bool:
    """Says whether a run has an environment. One that has only a dataset has no evaluations."""
    if not settings.get("data"):
        return True
    return bool(settings.get("env")) or "env" in settings.get("python_objects", ())


def final_scores(summary: Mapping[str, Any], name: str) -> dict[int, float]:
    """Returns the summary's list `name` by seed, without the nulls."""
    pairs = zip(summary.get("seeds", ()), summary.get(name, ()), strict=False)
    return {seed: score for seed, score in pairs if score is not None}


def last_scores(summary: Mapping[str, Any], name: str) -> dict[int, float]:
    """As `final_scores`, but those of the last policy, which the log has, where the main one may be another."""
    of_last = final_scores(summary, column_of(name, LAST_POLICY))
    return {seed: of_last.get(seed, score) for seed, score in final_scores(summary, name).items()}


def _values_by_seed(name: str, rows: Sequence[Row]) -> tuple[dict[Any, dict[Any, Any]], Any]:
    """Returns the log's values by seed and step, and the first step, if any, at which two rows of a seed disagree."""
    values: dict[Any, dict[Any, Any]] = defaultdict(dict)
    first_disagreement = None
    for row in rows:
        value = row[_COLUMNS[name][-1]]
        # A training row has no return if no episode ended in it. Any other row without its value counts as lost.
        if value is None and name != METRICS:
            continue
        step = row["step"]
        by_step = values[row.get("seed")]
        if first_disagreement is None and by_step.get(step, value) != value:
            first_disagreement = step
        by_step[step] = value
    return values, first_disagreement


def _due_evaluations(
    summary: Mapping[str, Any], settings: Mapping[str, Any], steps: list[int], period: Period | None, end: int
) -> set[int]:
    """Returns the steps up to `end` at which each seed should have an evaluation. Some seed has one at `steps`."""
    if not is_played(settings):
        return set()
    due = {*steps, *_skipped(steps, period, end - 1)}
    # A signal may have cut short the evaluation at an unfinished run's last step.
    if summary.get("finished") or final_scores(summary, "eval_return"):
        due.add(end)
    return due


def _due_training_rows(
    summary: Mapping[str, Any], settings: Mapping[str, Any], steps: list[int], period: Period | None, end: int
) -> set[int]:
    """Returns the steps up to `end` at which each seed should have a training row. Some seed has one at `steps`."""
    due = {*steps, *_skipped(steps, period, end)}
    # A budget that was lowered, or a run that reached its return, may end between rows.
    may_end_between_rows = settings.get("schedule_steps") or summary.get("reached_return")
    if summary.get("finished") and not may_end_between_rows:
        due.add(end)
    return due


def _seeds_with_rows(name: str, summary: Mapping[str, Any], settings: Mapping[str, Any]) -> list[int | None]:
    if name == TIMING:
        return [None]
    seeds = range(settings["seed"], settings["seed"] + settings["seeds"])
    return [seed for seed in seeds if seed not in summary.get("failed_seeds", ())]


def _period(path: Path, summary: Mapping[str, Any], settings: Mapping[str, Any], steps: list[int]) -> Period | None:
    """Returns the log's period. For a summary that records none it is inferred, never shorter than the true one."""
    if recorded := summary.get("periods", {}).get(path.name):
        return Period(**recorded)
    if asked := settings.get("eval_steps" if path.name == EVALUATIONS else "log_steps"):
        envs = max((value for name, value in settings.items() if name.endswith(".envs")), default=0)
        if not envs:
            return None
        whole_ticks = -(-asked // envs)
        return Period(steps=whole_ticks * envs, since=0)
    # An extended run has an extra row at its earlier end.
    if settings.get("schedule_steps"):
        return None
    # A run that reports by iteration has extra rows at its evaluations.
    if path.name != EVALUATIONS and any(path.parent.glob("results*.csv")):
        return None
    if len(steps) < 2:
        return None
    regular = [step for step in steps if 0 < step < summary["steps"]]
    if not regular:
        return None
    shortest_gap = min(later - earlier for earlier, later in itertools.pairwise([0, *regular]))
    return Period(steps=shortest_gap, since=0)


def _skipped(steps: list[int], period: Period | None, end: int) -> list[int]:
    """Returns the multiples of the period that fall in each gap between `steps` that is longer than the period."""
    if period is None:
        return []
    every = period.steps
    points = [period.since, *(step for step in steps if period.since < step <= end), end + 1]
    skipped: list[int] = []
    for earlier, later in itertools.pairwise(points):
        if later - earlier > every:
            next_multiple = earlier - earlier % every + every
            skipped += range(next_multiple, later, every)
    return skipped


def _describe_holes(name: str, missing: Mapping[int | None, set[int]]) -> str:
    lost = sorted(set().union(*missing.values()))
    where = f"step {lost[0]:,}"
    if len(lost) > 1:
        where += f" and {len(lost) - 1:,} more, up to {lost[-1]:,}"
    whose = "" if name == TIMING else f" of {_name_seeds(list(missing))}"
    return f"{name} is cut short or has holes: it lacks the rows{whose} at {where}."


def _name_seeds(seeds: Sequence[int | None]) -> str:
    if len(seeds) == 1:
        return f"seed {seeds[0]}"
    names = [str(seed) for seed in seeds[:_MOST_SEEDS_NAMED]]
    if len(seeds) > _MOST_SEEDS_NAMED:
        names.append("...")
    return f"seeds {', '.join(names)}"
