"""Results on stdout."""

import io
import statistics
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table

from jaxdaw.cli.results import task_name
from jaxdaw.errors import printable
from jaxdaw.runs.logs.csv_log import read_log
from jaxdaw.runs.storage.names import EVALUATIONS
from jaxdaw.settings.sweeps import shown
from jaxdaw.studies.comparison import other_policies
from jaxdaw.studies.tables import columns_of, interval, number

if TYPE_CHECKING:
    from jaxdaw import Comparison, Run, Study
    from jaxdaw.core.steps import Episodes
    from jaxdaw.studies.findings import Findings

_MAX_ROWS, _MAX_PRINTED_LINES = 20, 50


def print_summary(run: "Run") -> None:
    summary, seconds = run.summary, run.summary["seconds"]
    for path in sorted((run.path / "outputs").glob(f"*-{run.seeds[0]}.txt")):
        if path.is_file() and (text := path.read_text("utf-8", "replace")).count("\n") <= _MAX_PRINTED_LINES:
            print(f"{path.name}:\n{text}")
    lengths = {row["seed"]: row["length_mean"] for row in read_log(run.path / EVALUATIONS) if row["step"] == run.steps}
    columns = {"return": summary["eval_return"], "length": [lengths.get(seed) for seed in run.seeds]}
    columns = columns if run.config.has_env else {}
    if any(score is not None for score in summary.get("eval_return_best", ())):
        columns |= {"best return": summary["eval_return_best"], "best at step": summary["best_step"]}
    _print_by_seed(run.seeds, columns | {name: summary[name] for name in summary["outputs"]})
    print(f"{summary['agent']} on {summary['env']}: {run.steps:,} steps and {summary['updates']:,} updates a seed")
    if summary.get("reached_return"):
        print("It stopped early, having reached --stop-at-return.")
    print("{total:.1f} s (compile {compile:.1f}, train {train:.1f}, eval {eval:.1f})".format(**seconds))
    print(f"Saved in {run.path}")


def print_estimates(run: "Run", columns: Mapping[str, Sequence[float]]) -> None:
    _print_by_seed(run.seeds, columns)
    print("Values are discounted. A run is judged on all of a log, or on the held-out episodes of its own.")


def print_baseline(run: "Run") -> None:
    (row,) = run.evaluations()
    columns = {"return": "return_mean", "lowest": "return_min", "highest": "return_max", "length": "length_mean"}
    _print_by_seed(run.seeds, {name: [row[column]] for name, column in columns.items()})
    print(printable(f"{run.config.agent.source} on {run.summary['env']}: {run.config.eval_episodes:,} episodes"))
    print(f"Saved in {run.path}")


def print_episodes(run: "Run", episodes: "Episodes", other_env: str | None) -> None:
    """`other_env` was played in place of the one that the run was trained on."""
    columns = {
        "return": episodes.returns.mean(axis=1),
        "lowest": episodes.returns.min(axis=1),
        "highest": episodes.returns.max(axis=1),
        "length": episodes.lengths.mean(axis=1),
        "terminated": episodes.terminated.mean(axis=1),
    }
    columns = {name: values.tolist() for name, values in columns.items()}
    if not other_env and None not in (normalised := [run.human_normalised(score) for score in columns["return"]]):
        columns["human_normalised"] = normalised
    for name, values in getattr(episodes, "info", {}).items():
        means = np.ma.masked_array(values, np.isnan(values)).mean(axis=1)
        columns[printable(f"info.{name}" if name in columns else name)] = means.tolist()
    _print_by_seed(run.seeds, columns)
    where = f" in {printable(other_env)}" if other_env else ""
    if run.is_baseline:
        print(f"{episodes.returns.shape[1]} episodes of {printable(run.config.agent.source)}{where}")
    else:
        print(f"{episodes.returns.shape[1]} episodes a seed{where}, after {run.steps:,} steps of training")


def print_paired(comparison: "Comparison") -> None:
    from jaxdaw.studies.decisions.verdict import form_of, sentences, span

    def cells(estimate: Any, form: Any, signed: bool) -> list[str]:
        if estimate is None:
            return ["", ""]
        return [form(estimate.value, signed), "-" if estimate.low is None else span(estimate, form, signed)]

    if isinstance(sys.stdout, io.TextIOWrapper):
        # A terminal that lacks quotation marks must not cost the result of a long evaluation.
        sys.stdout.reconfigure(errors="backslashreplace")
    several = len(comparison.scenarios) > 1
    header = [*["scenario"] * several, "run", "mean", "95% interval"]
    header += [f"vs {printable(comparison.against)}", "95% interval"] * (len(comparison.runs) > 1)
    for measure in comparison.measures:
        rows = []
        for scenario in comparison.scenarios:
            form = form_of(comparison, scenario, measure)
            for run in comparison.runs:
                first = run == comparison.against
                difference = None if first else comparison.difference(run, scenario, measure)
                score = comparison.score(run, scenario, measure)
                labels = [*[printable(scenario) * first] * several, printable(run)]
                rows.append([*labels, *cells(score, form, False), *cells(difference, form, True)])
        title = "return, in the worst tenth of episodes" if measure == "worst_tenth" else measure.removeprefix("info.")
        _print_rows(printable(title), header, [row[: len(header)] for row in rows])
    (options, *_), count = comparison.scenarios.values(), f"{comparison.episodes:,} episodes"
    print(printable(f"The same {count} of {task_name(comparison.env, {} if several else options)} for every run"))
    print(*map(printable, sentences(comparison)), sep="\n")


def print_comparison(findings: "Findings") -> None:
    for task, standings in findings.ranked.items():
        others = other_policies(standings)
        rows = [
            (
                printable(row.record.name),
                number(row.estimate and row.estimate.value),
                interval(row.estimate),
                *(number(row.others.get(name)) for name in others),
                str(len(row.scores)),
                f"{row.record.steps:,}",
                f"{row.record.seconds:,.0f}",
                printable(row.status),
            )
            for row in standings
        ]
        _print_rows(printable(task), ("run", "IQM", "95% interval", *others, "seeds", "steps", "seconds", ""), rows)
    if overall := findings.overall:
        rows = [(printable(name), number(each.value), interval(each)) for name, each in overall.estimates.items()]
        _print_rows(f"Across {len(overall.scales)} tasks, normalised", ("method", "IQM", "95% interval"), rows)
        for note in overall.notes:
            print(printable(note))


def print_study(study: "Study") -> None:
    names = columns_of(study.rows)

    def cell(row: Mapping[str, Any], name: str) -> str:
        measured = names.index(name) >= names.index("score") and name != "status"
        if measured:
            return number(row.get(name))
        if isinstance(row.get(name), float):
            return f"{row[name]:.6g}"
        return printable(shown(row[name]))[:200] if name in row else ""

    header = [printable(name.partition(",")[0].removeprefix("agent.")) for name in names]
    _print_rows("Means over seeds", header, [[cell(row, name) for name in names] for row in study.rows])
    if study.best:
        print(f"The winner, trained again on fresh seeds, is the last row. Its config is {study.best}")
    print(f"Saved in {study.path}")


def _print_rows(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Nothing is cut to fit, since names often differ only at the end."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for index, name in enumerate(header):
        table.add_column(name, justify="right" if index and name not in ("", "status", "run") else "left")
    for row in rows:
        table.add_row(*row)
    print(title)
    Console(markup=False, highlight=False, emoji=False, width=1000).print(table, "")


def _print_by_seed(seeds: Sequence[int], columns: Mapping[str, Sequence[float | None]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for name in ("seed", *columns):
        table.add_column(name.replace("_", " "), justify="right")
    for row, seed in enumerate(seeds[:_MAX_ROWS]):
        table.add_row(str(seed), *(number(values[row]) for values in columns.values()))
    if len(seeds) > _MAX_ROWS:
        table.add_row(f"{len(seeds) - _MAX_ROWS:,} more")
    if len(seeds) > 1:
        known = [[value for value in values if value is not None] for values in columns.values()]
        table.add_row("mean", *(number(statistics.fmean(v) if v else None) for v in known), style="bold")
        table.add_row("std error", *(number(statistics.stdev(v) / len(v) ** 0.5 if v[1:] else None) for v in known))
    Console(markup=False, highlight=False, emoji=False, width=1000).print(table)
