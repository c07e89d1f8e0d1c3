"""Makes a report's table as rows of values, and writes values as text for people and spreadsheets."""

import csv
import io
import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from jaxdaw.errors import no_formula
from jaxdaw.settings.sweeps import shown
from jaxdaw.studies.comparison import Standing
from jaxdaw.studies.outcomes import Judgement, in_words
from jaxdaw.studies.statistics import Estimate

TOO_FEW = "too few seeds"


def comparison_rows(ranked: Mapping[str, Sequence[Standing]]) -> list[dict[str, Any]]:
    return [_row(task, standing) for task, standings in ranked.items() for standing in standings]


def as_csv(rows: Sequence[Mapping[str, Any]]) -> str:
    names = columns_of(rows)
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(_csv_cell(name) for name in names)
    for row in rows:
        writer.writerow(_csv_cell(row.get(name)) for name in names)
    return text.getvalue()


def columns_of(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    """Returns the names in all the rows. One that earlier rows lack goes before the name that follows it in its own."""
    columns: list[str] = []
    for names in dict.fromkeys(tuple(row) for row in rows):
        following = None
        for name in reversed(names):
            if name not in columns:
                place = len(columns) if following is None else columns.index(following)
                columns.insert(place, name)
            following = name
    return columns


def number(value: float | None) -> str:
    """Writes a number to four digits, or in full if it is a thousand or more."""
    if value is None:
        return "-"
    if abs(value) >= 1000:
        return f"{value:,.0f}"
    return f"{value:.4g}"


def interval(estimate: Estimate | None, form: Callable[[float], str] = number) -> str:
    """Writes an estimate's interval over seeds, with `form` for each end."""
    if estimate is None:
        return "-"
    if estimate.low is None or estimate.high is None:
        return TOO_FEW
    return f"{form(estimate.low)} to {form(estimate.high)}"


def verdict_over_seeds(judgement: Judgement | None) -> str:
    return "" if judgement is None else in_words(judgement, "seeds")


def _row(task: str, standing: Standing) -> dict[str, Any]:
    record, scores, estimate, chance, judgement, others = standing
    iqm, low, high = (None, None, None) if estimate is None else estimate
    return {
        "task": task,
        "run": record.name,
        "agent": record.agent,
        "seeds": len(scores),
        "steps": record.steps,
        "iqm": iqm,
        "iqm_low": low,
        "iqm_high": high,
        "mean": statistics.fmean(scores) if scores else None,
        "lowest": min(scores, default=None),
        "highest": max(scores, default=None),
        **{f"iqm_{policy}": value for policy, value in others.items()},
        "beats_first": None if chance is None else chance.value,
        "outcome": None if judgement is None else judgement.outcome,
        "seeds_needed": None if judgement is None else judgement.needed,
        "seconds": record.seconds,
        "status": standing.status,
    }


def _csv_cell(value: Any) -> Any:
    if isinstance(value, list | dict):
        value = shown(value)
    return no_formula(value) if isinstance(value, str) else value
