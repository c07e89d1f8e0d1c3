"""The comparison table: as rows of values, and as text for people and spreadsheets."""

import csv
import io
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from jaxdaw.studies.comparison import Standing
from jaxdaw.studies.statistics import Estimate

TOO_FEW = "too few seeds"


def comparison_rows(ranked: Mapping[str, Sequence[Standing]]) -> list[dict[str, Any]]:
    def row(task: str, standing: Standing) -> dict[str, Any]:
        record, scores, estimate, chance = standing
        return {
            "task": task,
            "run": record.name,
            "agent": record.agent,
            "seeds": len(scores),
            "steps": record.steps,
            **dict(zip(("iqm", "iqm_low", "iqm_high"), estimate or [None] * 3, strict=True)),
            "mean": statistics.fmean(scores) if scores else None,
            "lowest": min(scores, default=None),
            "highest": max(scores, default=None),
            "beats_first": chance and chance.value,
            "seconds": record.seconds,
            "status": standing.status,
        }

    return [row(task, standing) for task, standings in ranked.items() for standing in standings]


def as_csv(rows: Sequence[Mapping[str, Any]]) -> str:
    """A spreadsheet would run text that starts like a formula, so that gets an apostrophe."""

    def cell(value: Any) -> Any:
        return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value

    text = io.StringIO()
    csv.writer(text).writerows(map(cell, row) for row in [list(rows[0]), *(row.values() for row in rows)])
    return text.getvalue()


def number(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def interval(estimate: Estimate | None, form: Any = number) -> str:
    return (
        "-"
        if estimate is None
        else TOO_FEW
        if estimate.low is None
        else f"{form(estimate.low)} to {form(estimate.high)}"
    )


def printable(text: str) -> str:
    """Control characters in a name would act on a terminal, and break an SVG."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)
