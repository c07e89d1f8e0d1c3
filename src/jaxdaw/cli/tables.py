"""Results on stdout."""

import statistics
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table

from jaxdaw.core.outputs import BEST_POLICY, MAIN_POLICY
from jaxdaw.errors import printable
from jaxdaw.runs.storage.folder import Folder
from jaxdaw.runs.verdicts.verdict import Verdict, by_seed, stored_verdicts
from jaxdaw.settings.sweeps import shown
from jaxdaw.studies.comparison import other_policies
from jaxdaw.studies.outcomes import describe_unseen
from jaxdaw.studies.tables import columns_of, interval, number, verdict_over_seeds
from jaxdaw.studies.wording import named_seeds

if TYPE_CHECKING:
    from jaxdaw import Run, Study
    from jaxdaw.runs.evaluation.results import EpisodesWithInfo
    from jaxdaw.studies.findings import Findings

_MAX_ROWS = 20
_MAX_PRINTED_LINES = 50


def print_summary(run: "Run") -> None:
    summary = run.summary
    _print_short_outputs(run)
    columns = {}
    if run.config.has_env:
        columns["return"] = summary["eval_return"]
        columns["length"] = summary["eval_length"]
    play_offs = zip(run.seeds, summary["play_off"], strict=True)
    won_by_best = [seed for seed, each in play_offs if each and each["winner"] == BEST_POLICY]
    if won_by_best:
        columns["last return"] = summary["eval_return_last"]
    if any(score is not None for score in summary.get("eval_return_best", ())):
        columns["best return"] = summary["eval_return_best"]
        columns["best at step"] = summary["best_step"]
    for name in summary["outputs"]:
        columns[name] = summary[name]
    _print_by_seed(run.seeds, columns)
    _print_scenarios(run)
    _print_limits(run.seeds, run.summary.get("limits", {}))
    print(f"{summary['agent']} on {summary['env']}: {run.steps:,} steps and {summary['updates']:,} updates a seed")
    if won_by_best:
        seeds = ", ".join(map(str, won_by_best))
        print(f"Seeds whose best policy won the play-off with the last, and so is the main one: {seeds}.")
    if run.config.has_fallback:
        _print_range(run)
    if summary.get("reached_return"):
        print("It stopped early, having reached --stop-at-return.")
    print("{total:.1f} s (compile {compile:.1f}, train {train:.1f}, eval {eval:.1f})".format(**summary["seconds"]))
    print_verdicts(run.seeds, stored_verdicts(run.summary))
    print(f"Saved in {run.path}")


def _print_range(run: "Run") -> None:
    """That of the first seed, if it is short."""
    seed = run.seeds[0]
    trained = run.contents.trained_range(seed, MAIN_POLICY) if run.summary["finished"] else None
    if trained is not None and len(trained.bounds) <= _MAX_ROWS:
        print(printable(f"Seed {seed} hands over to {run.contents.fallback_name}, unless all of these hold:"))
        print("\n".join(f"  {line}" for line in trained.describe(run.contents.spaces)))


def _print_scenarios(run: "Run") -> None:
    for name, scenario in run.summary.get("scenarios", {}).items():
        print(f"In the {'held-out ' * scenario['held_out']}scenario {printable(name)}:")
        figures = {figure.replace("_", " "): values for figure, values in scenario.items() if figure != "held_out"}
        _print_by_seed(run.seeds, figures)


def _print_limits(seeds: Sequence[int], limits: Mapping[str, Mapping[str, Sequence[float]]]) -> None:
    for text, figures in limits.items():
        print(f"The limit {printable(text)}:")
        _print_by_seed(seeds, figures)


def _print_short_outputs(run: "Run") -> None:
    """Prints the first seed's outputs that are short texts, such as a small tree."""
    for path in sorted((run.path / "outputs").glob(f"*-{run.seeds[0]}.txt")):
        if path.is_file():
            text = path.read_text(encoding="utf-8", errors="replace")
            if text.count("\n") <= _MAX_PRINTED_LINES:
                print(f"{path.name}:\n{text}")


def print_verdicts(seeds: Sequence[int], verdicts: Sequence[Verdict], title: str = "The verdict") -> None:
    if verdicts:
        print(printable(f"{title}, from the plant's log:"))
    for paragraph in by_seed(seeds, verdicts):
        print(f"  {printable(paragraph)}")


def print_estimates(run: "Run", columns: Mapping[str, Sequence[float]]) -> None:
    _print_by_seed(run.seeds, columns)
    _print_diverged(run)
    print("Values are discounted, and come from all of a log, or from the held-out episodes of the run's own.")
    print("This is no verdict: a policy that drifts away from the log can get a high value, and fail.")
    print("For a verdict, describe the plant and give --data PLANT.yaml.")


def print_baseline(run: "Run") -> None:
    for name, value in run.config.agent.keywords.items():
        print(f"{name} = {value}")
    (row,) = run.evaluations()
    columns = {"return": "return_mean", "lowest": "return_min", "highest": "return_max", "length": "length_mean"}
    _print_by_seed(run.seeds, {name: [row[column]] for name, column in columns.items()})
    _print_limits(run.seeds, run.summary.get("limits", {}))
    print(printable(f"{run.config.agent.source} on {run.summary['env']}: {run.config.eval_episodes:,} episodes"))
    print_verdicts(run.seeds, stored_verdicts(run.summary))
    print(f"Saved in {run.path}")


def print_episodes(run: "Run", episodes: "EpisodesWithInfo", other_env: str | None) -> None:
    """Prints each seed's episodes in brief. `other_env` names the environment, if it is not the run's own."""
    columns = {
        "return": episodes.returns.mean(axis=1),
        "lowest": episodes.returns.min(axis=1),
        "highest": episodes.returns.max(axis=1),
        "length": episodes.lengths.mean(axis=1),
        "terminated": episodes.terminated.mean(axis=1),
    }
    columns = {name: values.tolist() for name, values in columns.items()}
    if not other_env:
        normalised = [run.human_normalised(score) for score in columns["return"]]
        if None not in normalised:
            columns["human_normalised"] = normalised
    for name, values in episodes.info.items():
        means = np.ma.masked_array(values, np.isnan(values)).mean(axis=1)
        title = f"info.{name}" if name in columns else name
        columns[printable(title)] = means.tolist()
    if episodes.handed_over is not None:
        columns["handed over"] = (episodes.handed_over.sum(axis=1) / episodes.lengths.sum(axis=1)).tolist()
    _print_by_seed(run.seeds, columns)
    _print_limits(run.seeds, episodes.limits)
    _print_diverged(run)
    where = f" in {printable(other_env)}" if other_env else ""
    if run.is_baseline:
        print(f"{episodes.returns.shape[1]} episodes of {printable(run.config.agent.source)}{where}")
    else:
        print(f"{episodes.returns.shape[1]} episodes a seed{where}, after {run.steps:,} steps of training")
    print(describe_unseen(episodes.returns.shape[1]))


def _print_diverged(run: "Run") -> None:
    if run.failed_seeds:
        print(f"This includes the last good policy of {named_seeds(run.failed_seeds)}, which diverged.")


def print_comparison(findings: "Findings") -> None:
    """Prints the runs of each task in order of their stored scores, and then the methods across all tasks."""
    for task, standings in findings.ranked.items():
        others = other_policies(standings)
        rows = [
            (
                printable(row.record.name),
                number(None if row.estimate is None else row.estimate.value),
                interval(row.estimate),
                *(number(row.others.get(name)) for name in others),
                str(len(row.scores)),
                f"{row.record.steps:,}",
                f"{row.record.seconds:,.0f}",
                verdict_over_seeds(row.judgement),
                printable(row.status),
            )
            for row in standings
        ]
        header = ("run", "IQM", "95% interval", *others, "seeds", "steps", "seconds", "vs the first", "")
        print_rows(printable(task), header, rows)
        for row in standings:
            print_verdicts(row.record.seeds, row.record.verdicts, f"The verdict on {row.record.name}")
    if overall := findings.overall:
        rows = [
            (printable(name), number(each.value), interval(each), verdict_over_seeds(overall.judgements.get(name)))
            for name, each in overall.estimates.items()
        ]
        header = ("method", "IQM", "95% interval", "vs the first")
        print_rows(f"Across {len(overall.scales)} tasks, normalised", header, rows)
        for note in overall.notes:
            print(printable(note))


def print_study(study: "Study") -> None:
    names = columns_of(study.rows)

    def cell(row: Mapping[str, Any], name: str) -> str:
        is_measured = names.index(name) >= names.index("score") and name not in ("diverged_seeds", "verdict", "status")
        if is_measured:
            return number(row.get(name))
        if name not in row:
            return ""
        if isinstance(row[name], float):
            return f"{row[name]:.6g}"
        return printable(shown(row[name]))[:200]

    header = [printable(name.partition(",")[0].removeprefix("agent.")) for name in names]
    print_rows("Means over seeds", header, [[cell(row, name) for name in names] for row in study.rows])
    if study.best:
        print(f"The winner, trained again on fresh seeds, is the last row. Its config is {study.best}")
        winner = Folder(study.path / study.rows[-1]["point"]).read_summary()
        print_verdicts(winner.get("seeds", ()), stored_verdicts(winner), "The verdict on the winner")
    if "verdict" in names:
        print("Only a verdict says whether a point is better on the plant than the rule in use. A score does not.")
        print(
            "Among many points, one may be called better by luck. Confirm it with `jaxdaw eval --data` on a later log."
        )
    print(f"Saved in {study.path}")
    if study.figures:
        print(f"The figures and tables are in {study.figures}")


def print_rows(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for index, name in enumerate(header):
        is_text = index == 0 or name in ("", "status", "run", "verdict", "vs the first")
        table.add_column(name, justify="left" if is_text else "right")
    for row in rows:
        table.add_row(*row)
    print(title)
    _console().print(table, "")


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
        table.add_row("mean", *(number(_mean(values)) for values in known), style="bold")
        table.add_row("std error", *(number(_standard_error(values)) for values in known))
    _console().print(table)


def _mean(values: Sequence[float]) -> float | None:
    return statistics.fmean(values) if values else None


def _standard_error(values: Sequence[float]) -> float | None:
    if len(values) < 2:
        return None
    return statistics.stdev(values) / len(values) ** 0.5


def _console() -> Console:
    """A console so wide that nothing is cut to fit, since names often differ only at the end."""
    return Console(markup=False, highlight=False, emoji=False, width=1000)
