"""Plays the runs of a report, for the sections with which its page then opens."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from jaxdaw.runs.stored import Run
from jaxdaw.studies.decisions.comparing import compare
from jaxdaw.studies.decisions.sections import METHOD, decision_sections
from jaxdaw.studies.findings import Findings
from jaxdaw.studies.records import find_runs, with_policy


def played(findings: Findings, given: Sequence[Any], **options: Any) -> tuple[Findings, dict[str, Any]]:
    """The findings with their comparison, and the further arguments of `page`."""
    runs, readable = [], {row.record.path.resolve() for rows in findings.ranked.values() for row in rows}
    for source, policy in map(with_policy, given):
        inside = [source] if isinstance(source, Run) else [x for x in find_runs([source]) if x.resolve() in readable]
        runs += [run if policy is None else (run, policy) for run in inside]
    comparison = compare(*runs, **{"env_info": None, **options})
    # A run keeps the colour of its learning curve, where it has just one.
    curves = {row.record.name: rank for rows in findings.ranked.values() for rank, row in enumerate(rows)}
    ranks = {run: curves.get(run, curves.get(run.rpartition(":")[0], 0)) for run in comparison.runs}
    if len(set(ranks.values())) < len(ranks):
        ranks = {run: rank for rank, run in enumerate(comparison.runs)}
    top = {"opening": decision_sections(comparison, ranks), "method": METHOD}
    return dataclasses.replace(findings, comparison=comparison), top
