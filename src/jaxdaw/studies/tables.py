"""The comparison table: as rows of values, and as text for people and spreadsheets."""

import csv
import io
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from jaxdaw.errors import no_formula
from jaxdaw.settings.sweeps import shown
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
            **{f"iqm_{name}": value for name, value in standing.others.items()},
            "beats_first": chance and chance.value,
            "seconds": record.seconds,
            "status": standing.status,
        }

    return [row(task, standing) for task, standings in ranked.items() for standing in standings]


def as_csv(rows: Sequence[Mapping[str, Any]]) -> str:
    def cell(value: Any) -> Any:
        value = shown(value) if isinstance(value, list | dict) else value
        return no_formula(value) if isinstance(value, str) else value

    text, names = io.StringIO(), columns_of(rows)
    csv.writer(text).writerows(map(cell, line) for line in [names, *(map(row.get, names) for row in rows)])
    return text.getvalue()


def columns_of(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    """Every row's names. One that the earlier rows lack goes before its successor in its own."""
    names: list[str] = []
    for own in dict.fromkeys(map(tuple, rows)):
        for index in reversed(range(len(own))):
            if own[index] not in names:
                names.insert(names.index(own[index + 1]) if own[index + 1 :] else len(names), own[index])
    return names


def number(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def interval(estimate: Estimate | None, form: Any = number) -> str:
    if estimate is None:
        return "-"
    return TOO_FEW if estimate.low is None else f"{form(estimate.low)} to {form(estimate.high)}"
