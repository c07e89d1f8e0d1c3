"""Lists the figures and tables that a report saves beside its page."""

import functools
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from jaxdaw.errors import InputError, unknown
from jaxdaw.settings.figures import Figures
from jaxdaw.studies.figures import draw, encoded
from jaxdaw.studies.findings import Findings
from jaxdaw.studies.paper import table
from jaxdaw.studies.paper.panels import why_not_drawn
from jaxdaw.studies.paper.quantities import RETURN
from jaxdaw.studies.tables import as_csv

Files = list[tuple[Path, Callable[[], bytes]]]
"""Each file with what makes its content, so that every place can be checked before anything is drawn."""


def check_quantities(findings: Findings, names: Sequence[str]) -> None:
    if names and (problem := why_not_drawn(findings.legend)):
        raise InputError(problem)
    for name in names:
        if name not in findings.quantities():
            raise unknown("quantity", name, findings.quantities())


def table_files(findings: Findings, tables: Sequence[str | os.PathLike], tidy: str | os.PathLike | None) -> Files:
    def as_table(path: Path) -> bytes:
        return findings.table(table.FORMATS[path.suffix.lower()]).encode(errors="replace")

    files: Files = []
    for path in (Path(name).expanduser() for name in tables):
        if path.suffix.lower() not in table.FORMATS:
            raise InputError(f"table is {path}, but must end in .md for Markdown or .tex for LaTeX.")
        files.append((path, functools.partial(as_table, path)))
    if tidy is not None:
        if Path(tidy).suffix.lower() != ".csv":
            raise InputError(f"tidy is {tidy}, but must end in .csv.")
        files.append((Path(tidy).expanduser(), lambda: as_csv(findings.tidy()).encode(errors="replace")))
    return files


def figure_files(findings: Findings, folder: Path, wanted: Figures) -> Files:
    """Gives each quantity a file with a panel for each task. The evaluation return needs no asking."""
    check_quantities(findings, wanted.plot)
    has_returns = not why_not_drawn(findings.legend) and RETURN in findings.quantities()
    names = dict.fromkeys([RETURN, *wanted.plot] if has_returns else wanted.plot)

    def content(name: str, format: str) -> bytes:
        return encoded(findings.figure(name), format)

    stems = {name: re.sub(r"[^\w.]+", "-", name) for name in names}
    return [
        (folder / f"{stem}.{format}", functools.partial(content, name, format))
        for name, stem in stems.items()
        for format in wanted.format
    ]


def chart_files(findings: Findings, folder: Path, wanted: Figures) -> Files:
    """Gives each chart of the page a file, named for its task and for what it shows."""
    charts = {}
    if findings.profiles is not None:
        charts["profiles"] = findings.profiles
    slugs = [_slug(task) for task in findings.curves]
    for index, (task, views) in enumerate(findings.curves.items()):
        stem = slugs[index]
        if slugs.count(stem) > 1:
            stem += f"-{index + 1}"
        for view, chart in views.items():
            charts[f"{stem}-{view}"] = chart
        for chart in findings.effects[task]:
            charts[f"{stem}-by-{_slug(chart.title)}"] = chart
    return [
        (folder / f"{name}.{format}", functools.partial(draw, chart, format))
        for name, chart in charts.items()
        for format in wanted.format
    ]


def _slug(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")[:60]
