"""Reads a run's log, and finds the rows that it should have by the summary's step but lacks."""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jaxdaw.runs.logs.csv_log import Row, in_order, read_log
from jaxdaw.runs.storage.names import EVALUATIONS, METRICS, SUMMARY, TIMING

_COLUMNS = {METRICS: ("seed", "episode_return"), EVALUATIONS: ("seed", "return_mean"), TIMING: ("total",)}
LOGS = tuple(_COLUMNS)


class Period(NamedTuple):
    steps: int
    since: int
    """Up to this step the run may have had another."""


class CheckedLog(NamedTuple):
    rows: list[Row]
    """By step and seed."""
    period: Period | None
    missing: dict[int | None, set[int]]
    """Steps by seed. Timing has no seed."""
    problems: list[str]


def check_log(path: Path, summary: Mapping[str, Any], settings: Mapping[str, Any]) -> CheckedLog:
    """`settings` are by dotted name. Read `summary` first: a run in training writes it after the rows."""
    end, ending = int(summary.get("steps", 0)), summary.get("last_lines", {}).get(path.name, "")
    rows = in_order(read_log(path, needed=_COLUMNS[path.name], ending=ending))
    values: dict[Any, dict[Any, Any]] = defaultdict(dict)
    problems = []
    for row in rows:
        step, seed, value = row["step"], row.get("seed"), row[_COLUMNS[path.name][-1]]
        if value is not None or path.name == METRICS:
            if values[seed].get(step, value) != value and not problems:
                problems.append(f"{path.name} has rows that disagree at step {step:,}.")
            values[seed][step] = value

    steps = sorted({step for own in values.values() for step in own if step <= end})
    period, scores = _period(path, summary, settings, steps), final_scores(summary, "eval_return")
    if path.name == EVALUATIONS:
        # A signal may have cut short the evaluation at an unfinished run's last step.
        due = {*steps, *_skipped(steps, period, end - 1), *[end] * bool(scores or summary.get("finished"))}
        due = due if is_played(settings) else set()
        if changed := [seed for seed, score in scores.items() if values[seed].get(end, score) != score]:
            problems.append(f"{path.name} and {SUMMARY} disagree on the last score of {_seeds(changed)}.")
    else:
        # A budget that was lowered, or a run that reached its return, may end between rows.
        whole_budget = summary.get("finished") and not (settings.get("schedule_steps") or summary.get("reached_return"))
        due = {*steps, *_skipped(steps, period, end), *[end] * bool(whole_budget)}

    seeds = range(settings["seed"], settings["seed"] + settings["seeds"])
    healthy = [None] if path.name == TIMING else [seed for seed in seeds if seed not in summary.get("failed_seeds", ())]
    missing: dict[int | None, set[int]] = {seed: lost for seed in healthy if (lost := due - values[seed].keys())}
    if lost := sorted(set().union(*missing.values())):
        where = f"step {lost[0]:,}" + f" and {len(lost) - 1:,} more, up to {lost[-1]:,}" * bool(lost[1:])
        whose = "" if path.name == TIMING else f" of {_seeds(list(missing))}"
        problems.insert(0, f"{path.name} is cut short or has holes: it lacks the rows{whose} at {where}.")
    return CheckedLog(rows, period, missing, problems)


def is_played(settings: Mapping[str, Any]) -> bool:
    """A run that has only a log has no evaluations."""
    return not settings.get("data") or bool(settings.get("env")) or "env" in settings.get("python_objects", ())


def final_scores(summary: Mapping[str, Any], name: str) -> dict[int, float]:
    """One of the summary's lists by seed, without the nulls."""
    pairs = zip(summary.get("seeds", ()), summary.get(name, ()), strict=False)
    return {seed: score for seed, score in pairs if score is not None}


def _period(path: Path, summary: Mapping[str, Any], settings: Mapping[str, Any], steps: list[int]) -> Period | None:
    """Older summaries record none. What is inferred for them is never shorter than the true one."""
    if recorded := summary.get("periods", {}).get(path.name):
        return Period(**recorded)
    if asked := settings.get("eval_steps" if path.name == EVALUATIONS else "log_steps"):
        envs = max((value for name, value in settings.items() if name.endswith(".envs")), default=0)
        return Period(-(-asked // envs) * envs, 0) if envs else None
    # An extended run has a row at its earlier end, and one that reports by iteration has rows at its evaluations.
    if settings.get("schedule_steps") or (path.name != EVALUATIONS and any(path.parent.glob("results*.csv"))):
        return None
    regular = [0, *(step for step in steps if 0 < step < summary["steps"])] if steps[1:] else []
    return Period(min(b - a for a, b in itertools.pairwise(regular)), 0) if regular[1:] else None


def _skipped(steps: list[int], period: Period | None, end: int) -> list[int]:
    """The multiples of the period in each gap that is longer than it."""
    if period is None:
        return []
    every, points = period.steps, [period.since, *(step for step in steps if period.since < step <= end), end + 1]
    gaps = [(a, b) for a, b in itertools.pairwise(points) if b - a > every]
    return [step for a, b in gaps for step in range(a - a % every + every, b, every)]


def _seeds(seeds: Sequence[int | None]) -> str:
    return f"seed{'s' * bool(seeds[1:])} {', '.join(map(str, seeds[:5]))}{', ...' * bool(seeds[5:])}"
