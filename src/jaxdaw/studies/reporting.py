"""Writes a report's files."""

import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxdaw.errors import InputError, RunWarning, printable
from jaxdaw.runs.references import with_policy
from jaxdaw.runs.storage.files import refuse_records, refuse_repeats, write_requested
from jaxdaw.settings.figures import Figures
from jaxdaw.studies.findings import Findings
from jaxdaw.studies.page import page, require_plotly
from jaxdaw.studies.paper.panels import why_not_drawn
from jaxdaw.studies.report_files import Files, chart_files, check_quantities, figure_files, table_files
from jaxdaw.studies.tables import as_csv

PathLike = str | os.PathLike
_MOST_FOLDERS_IN_TITLE = 3
_KIND = "report"


def report(
    *folders: Any,
    out: PathLike | None = "report.html",
    title: str | None = None,
    figures: PathLike | None = None,
    format: str | Sequence[str] = "svg",
    plot: str | Sequence[str] = (),
    labels: Mapping[str, str] | None = None,
    panels: str | Sequence[str] = (),
    table: PathLike | Sequence[PathLike] | None = None,
    tidy: PathLike | None = None,
    csv: PathLike | None = None,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    scenarios: PathLike | Mapping[str, Any] | None = None,
    episodes: int | None = None,
    overwrite: bool = False,
    **playing: Any,
) -> Findings:
    """Compares the runs in and under `folders`, and writes the page to `out`. A damaged run gives a warning.

    `figures` is a folder for the charts as SVG, PDF or PNG, and `plot` names further logged quantities to draw.
    `labels` renames methods and tasks, and `panels` names settings whose values get panels of their own.

    `csv` is a file for the ranking, `table` a `.md` or `.tex` file for the methods by tasks, and `tidy` a CSV file
    for all that was logged. `overwrite` lets them replace files that no report wrote, or that were edited since.
    `ranges` gives the returns that count as 0 and 1 for some environments, where scores are joined across tasks.

    With `scenarios`, `episodes` or another argument of `compare`, the runs are also played on the same episodes. The
    page then opens with the result, `csv` gets its rows, and it is the `comparison` of what is returned.
    """
    if not folders:
        raise InputError("Name at least one run folder, or a folder of runs.")
    wanted = Figures(plot=plot, labels=labels or {}, panels=panels, format=format)  # pyright: ignore[reportArgumentType]
    _check_outputs(out=out, csv=csv, scenarios=scenarios)
    paths = [_folder_of(given) for given in folders]
    findings = Findings.of(paths, ranges or {}, wanted)
    check_quantities(findings, wanted.plot)

    def files_of(findings: Findings) -> Files:
        tables = table_files(findings, [table] if isinstance(table, PathLike) else table or (), tidy)
        if figures is None:
            return tables
        folder = Path(figures).expanduser()
        return [*tables, *figure_files(findings, folder, wanted), *chart_files(findings, folder, wanted)]

    page_path = None if out is None else Path(out).expanduser()
    csv_path = None if csv is None else Path(csv).expanduser()
    outputs = [path for path in (page_path, csv_path) if path is not None]
    outputs += [path for path, _ in files_of(findings)]
    _check_places(outputs, findings, trace=playing.get("trace"), overwrite=overwrite)
    if csv_path is not None and csv_path.suffix.lower() not in (".csv", ""):
        raise InputError(f"csv is {csv}, but the table is a CSV file, so its name must end in .csv.")
    _warn_of_damage(findings)
    if figures is not None and (problem := why_not_drawn(findings.legend)):
        warnings.warn(f"Only each task's best runs are drawn. {problem}", RunWarning, stacklevel=2)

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
        html = page(findings, title or _default_title(paths), opening, wanted.plot)
        write_requested(page_path, html.encode(errors="replace"), _KIND, overwrite=overwrite)
    if csv_path is not None:
        rows = findings.rows() if findings.comparison is None else findings.comparison.rows()
        write_requested(csv_path, as_csv(rows).encode(errors="replace"), _KIND, overwrite=overwrite)
    for path, content in files_of(findings):
        write_requested(path, content(), _KIND, overwrite=overwrite)
    return findings


def write_for_paper(runs: Path, folder: Path, wanted: Figures, *, overwrite: bool) -> None:
    """Writes only the figures of all tasks and the three tables, which need no extra."""
    findings = Findings.of([runs], {}, wanted)
    _warn_of_damage(findings)
    tables = table_files(findings, [folder / "table.md", folder / "table.tex"], folder / "tidy.csv")
    files = [*tables, *figure_files(findings, folder, wanted)]
    _check_places([path for path, _ in files], findings, trace=None, overwrite=overwrite)
    for path, content in files:
        write_requested(path, content(), _KIND, overwrite=overwrite)
    if problem := why_not_drawn(findings.legend):
        warnings.warn(problem, RunWarning, stacklevel=3)


def _check_outputs(*, out: PathLike | None, csv: PathLike | None, scenarios: Any) -> None:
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
