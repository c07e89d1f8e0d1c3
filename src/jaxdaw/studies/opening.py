"""Plays the runs of a report on the same episodes, and makes the sections with which its page then opens."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from jaxdaw.errors import InputError
from jaxdaw.runs.references import with_policy
from jaxdaw.runs.stored import Run, load
from jaxdaw.studies.charts import colours_of
from jaxdaw.studies.decisions.comparing import compare
from jaxdaw.studies.decisions.results import Comparison
from jaxdaw.studies.decisions.sections import METHOD, decision_sections
from jaxdaw.studies.findings import Findings
from jaxdaw.studies.folders import find_runs
from jaxdaw.studies.methods import Legend
from jaxdaw.studies.page import Opening
from jaxdaw.studies.records import Record


def compare_runs(findings: Findings, given: Sequence[Any], **options: Any) -> Comparison:
    """Plays the runs in and under `given`. The `options` are those of `compare`."""
    runs = []
    notes = []
    for source, policy in map(with_policy, given):
        if isinstance(source, Run):
            found = [source]
        else:
            found, damage = _load_runs(source, findings)
            notes += damage
        runs += [run if policy is None else (run, policy) for run in found]
    options.setdefault("env_info", None)
    comparison = compare(*runs, **options)
    return dataclasses.replace(comparison, notes=[*notes, *comparison.notes])


def with_comparison(findings: Findings, comparison: Comparison, ranges: Mapping[str, tuple[float, float]]) -> Findings:
    """Playing may show a limit broken of which the logs know nothing, so the runs are ranked again."""

    def as_played(record: Record) -> Record:
        if record.name not in comparison.runs:
            return record
        keeps = {limit: not comparison.where_broken(record.name, limit) for limit in comparison.limits}
        return dataclasses.replace(record, keeps=keeps)

    if comparison.limits:
        methods = {as_played(record): method for record, method in findings.legend.methods.items()}
        findings = Findings.of_legend(Legend(methods, findings.legend.titles), findings.damaged, ranges)
    return dataclasses.replace(findings, comparison=comparison)


def opening_of(comparison: Comparison, findings: Findings) -> Opening:
    return Opening(sections=decision_sections(comparison, _colour_ranks(comparison, findings)), method=METHOD)


def _load_runs(folder: Any, findings: Findings) -> tuple[list[Run], list[str]]:
    """Returns the runs that load, even if their logs are damaged, and a note on each run that does not."""
    readable = {record.path.resolve() for record in findings.records}
    runs = []
    notes = []
    for path in find_runs([folder]):
        try:
            runs.append(load(path))
        except InputError:
            if path.resolve() in readable:
                raise
            notes.append(f"{path.name} is damaged, and was not played.")
    return runs, notes


def _colour_ranks(comparison: Comparison, findings: Findings) -> dict[str, int]:
    """Gives each run the colour of its learning curve, unless two would then share a colour."""
    curve_ranks = {}
    for rows in findings.ranked.values():
        curve_ranks |= zip((row.record.name for row in rows), colours_of(rows, findings.legend), strict=True)
    ranks = {}
    for run in comparison.runs:
        without_policy = run.rpartition(":")[0]
        ranks[run] = curve_ranks[run] if run in curve_ranks else curve_ranks.get(without_policy, 0)
    if len(set(ranks.values())) == len(ranks):
        return ranks
    return {run: rank for rank, run in enumerate(comparison.runs)}
