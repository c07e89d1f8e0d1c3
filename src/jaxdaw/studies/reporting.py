"""Writes a report's files."""

import os
import re
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from jaxdaw.errors import InputError, RunWarning, printable, unknown
from jaxdaw.runs.storage.files import refuse_records, write_requested
from jaxdaw.studies.charts import Chart
from jaxdaw.studies.figures import draw
from jaxdaw.studies.findings import Findings
from jaxdaw.studies.page import page, require_plotly
from jaxdaw.studies.records import with_policy
from jaxdaw.studies.tables import as_csv

PathLike = str | os.PathLike
_FORMATS = ("svg", "pdf")


def report(
    *folders: Any,
    out: PathLike | None = "report.html",
    title: str | None = None,
    figures: PathLike | None = None,
    format: str = "svg",
    csv: PathLike | None = None,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    scenarios: PathLike | Mapping[str, Any] | None = None,
    episodes: int | None = None,
    **playing: Any,
) -> Findings:
    """Compares the runs in and under `folders`, and writes the page to `out`. A damaged run gives a warning.

    `figures` is a folder for the charts as SVG or PDF, and `csv` a file for the table. `ranges` gives the returns
    that count as 0 and 1 for some environments, where scores are joined across tasks.

    With `scenarios`, `episodes` or another argument of `compare`, the runs are also played on the same episodes. The
    page then opens with the result, `csv` gets its rows, and it is the `comparison` of what is returned.
    """
    if not folders:
        raise InputError("Name at least one run folder, or a folder of runs.")
    if format.lower() not in _FORMATS:
        raise unknown("format", format, _FORMATS)
    if out is not None:
        if Path(out).suffix.lower() not in (".html", ".htm"):
            raise InputError(f"out is {out}, but must end in .html. For SVG or PDF, name a folder with --figures.")
        require_plotly()
    if csv is not None and isinstance(scenarios, PathLike) and Path(csv).resolve() == Path(scenarios).resolve():
        raise InputError(f"csv is {csv}, which is the scenarios file. Choose another name.")
    given, folders = folders, tuple(map(_folder_of, folders))
    findings, top = Findings.of(folders, ranges or {}), {}
    charts = dict(_named_charts(findings)) if figures is not None else {}
    drawings = {Path(figures or "").expanduser() / f"{name}.{format.lower()}": each for name, each in charts.items()}
    for path in (*(Path(each).expanduser() for each in (out, csv) if each is not None), *drawings):
        refuse_records(path)
    for record in [row.record for rows in findings.ranked.values() for row in rows if row.record.problems]:
        warnings.warn(printable(f"The run {record.name}: {' '.join(record.problems)}"), RunWarning, stacklevel=2)
    for name, problem in findings.damaged.items():
        warnings.warn(printable(f"The run {name} is left out. {problem}"), RunWarning, stacklevel=2)
    if scenarios is not None or episodes is not None or playing or given != tuple(map(_without_policy, given)):
        # A report of logs alone needs no JAX, and runs no code of an environment or a baseline.
        from jaxdaw.studies.decisions.opening import played

        findings, top = played(findings, given, scenarios=scenarios, episodes=episodes, **playing)
    if out is not None:
        named = ", ".join(Path(each).expanduser().resolve().name for each in folders) if len(folders) < 4 else "Runs"
        write_requested(Path(out).expanduser(), page(findings, title or named, **top).encode(errors="replace"))
    if csv is not None:
        rows = (findings.comparison or findings).rows()
        write_requested(Path(csv).expanduser(), as_csv(rows).encode(errors="replace"))
    for path, chart in drawings.items():
        write_requested(path, draw(chart, format.lower()))
    return findings


def _without_policy(given: Any) -> Any:
    return with_policy(given)[0]


def _folder_of(given: Any) -> PathLike:
    return getattr(run := _without_policy(given), "path", run)


def _named_charts(findings: Findings) -> Iterator[tuple[str, Chart]]:
    def slug(text: str) -> str:
        return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")[:60]

    if findings.profiles:
        yield "profiles", findings.profiles
    slugs = list(map(slug, findings.curves))
    for index, (task, views) in enumerate(findings.curves.items()):
        stem = slugs[index] if slugs.count(slugs[index]) == 1 else f"{slugs[index]}-{index + 1}"
        yield from ((f"{stem}-{view}", chart) for view, chart in views.items())
        yield from ((f"{stem}-by-{slug(chart.title)}", chart) for chart in findings.effects[task])
