"""Writes a report's files."""

import os
import re
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxdaw.errors import InputError, RunWarning, printable, unknown
from jaxdaw.runs.references import with_policy
from jaxdaw.runs.storage.files import refuse_records, refuse_repeats, write_requested
from jaxdaw.studies.charts import Chart
from jaxdaw.studies.figures import draw
from jaxdaw.studies.findings import Findings
from jaxdaw.studies.page import page, require_plotly
from jaxdaw.studies.tables import as_csv

PathLike = str | os.PathLike
_FORMATS = ("svg", "pdf")
_MOST_FOLDERS_IN_TITLE = 3
_KIND = "report"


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
    overwrite: bool = False,
    **playing: Any,
) -> Findings:
    """Compares the runs in and under `folders`, and writes the page to `out`. A damaged run gives a warning.

    `figures` is a folder for the charts as SVG or PDF, and `csv` a file for the table. `ranges` gives the returns
    that count as 0 and 1 for some environments, where scores are joined across tasks. `overwrite` lets them replace
    files that no report wrote, or that were edited since.

    With `scenarios`, `episodes` or another argument of `compare`, the runs are also played on the same episodes. The
    page then opens with the result, `csv` gets its rows, and it is the `comparison` of what is returned.
    """
    if not folders:
        raise InputError("Name at least one run folder, or a folder of runs.")
    _check_outputs(out=out, format=format, csv=csv, scenarios=scenarios)
    paths = [_folder_of(given) for given in folders]
    findings = Findings.of(paths, ranges or {})

    page_path = None if out is None else Path(out).expanduser()
    csv_path = None if csv is None else Path(csv).expanduser()
    figure_files = _figure_files(findings, figures, format.lower())
    outputs = [path for path in (page_path, csv_path, *figure_files) if path is not None]
    _check_places(outputs, findings, trace=playing.get("trace"), overwrite=overwrite)
    if csv_path is not None and csv_path.suffix.lower() not in (".csv", ""):
        raise InputError(f"csv is {csv}, but the table is a CSV file, so its name must end in .csv.")
    _warn_of_damage(findings)

    opening = None
    names_a_policy = any(given != with_policy(given)[0] for given in folders)
    if scenarios is not None or episodes is not None or playing or names_a_policy:
        # A report of logs alone needs no JAX, and runs no code of an environment or a baseline.
        from jaxdaw.studies.opening import compare_runs, opening_of, with_comparison

        comparison = compare_runs(
            findings, folders, scenarios=scenarios, episodes=episodes, overwrite=overwrite, **playing
        )
        findings = with_comparison(findings, comparison, ranges or {})
        opening = opening_of(comparison, findings)

    if page_path is not None:
        html = page(findings, title or _default_title(paths), opening)
        write_requested(page_path, html.encode(errors="replace"), _KIND, overwrite=overwrite)
    if csv_path is not None:
        rows = findings.rows() if findings.comparison is None else findings.comparison.rows()
        write_requested(csv_path, as_csv(rows).encode(errors="replace"), _KIND, overwrite=overwrite)
    for path, chart in _figure_files(findings, figures, format.lower()).items():
        write_requested(path, draw(chart, format.lower()), _KIND, overwrite=overwrite)
    return findings


def _check_outputs(*, out: PathLike | None, format: str, csv: PathLike | None, scenarios: Any) -> None:
    if format.lower() not in _FORMATS:
        raise unknown("format", format, _FORMATS)
    if out is not None:
        if Path(out).suffix.lower() not in (".html", ".htm"):
            raise InputError(f"out is {out}, but must end in .html. For SVG or PDF, name a folder with --figures.")
        require_plotly()
    if csv is not None and isinstance(scenarios, PathLike) and Path(csv).resolve() == Path(scenarios).resolve():
        raise InputError(f"csv is {csv}, which is the scenarios file. Choose another name.")


def _check_places(outputs: Sequence[Path], findings: Findings, *, trace: PathLike | None, overwrite: bool) -> None:
    refuse_repeats(outputs if trace is None else [*outputs, Path(trace).expanduser()])
    logs = [record.settings.get("data") for record in findings.records]
    for path in outputs:
        refuse_records(path, _KIND, overwrite=overwrite, inputs=logs)


def _folder_of(given: Any) -> PathLike:
    """Returns the folder of a `Run` or a path, either of which may come with the name of a policy."""
    run, _ = with_policy(given)
    return getattr(run, "path", run)


def _warn_of_damage(findings: Findings) -> None:
    messages = [f"The run {run.name}: {' '.join(run.problems)}" for run in findings.records if run.problems]
    messages += [f"The run {name} is left out. {problem}" for name, problem in findings.damaged.items()]
    for message in messages:
        warnings.warn(printable(message), RunWarning, stacklevel=3)


def _default_title(folders: Sequence[PathLike]) -> str:
    if len(folders) > _MOST_FOLDERS_IN_TITLE:
        return "Runs"
    return ", ".join(Path(folder).expanduser().resolve().name for folder in folders)


def _figure_files(findings: Findings, folder: PathLike | None, format: str) -> dict[Path, Chart]:
    """Gives each chart a file, named for its task and for what it shows."""
    if folder is None:
        return {}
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
    return {Path(folder).expanduser() / f"{name}.{format}": chart for name, chart in charts.items()}


def _slug(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")[:60]
