"""Plays the runs of a report, for the sections with which its page then opens."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from jaxdaw.errors import InputError
from jaxdaw.runs.stored import Run, load
from jaxdaw.studies.decisions.comparing import compare
from jaxdaw.studies.decisions.sections import METHOD, decision_sections
from jaxdaw.studies.findings import Findings
from jaxdaw.studies.records import find_runs, with_policy


def played(findings: Findings, given: Sequence[Any], **options: Any) -> tuple[Findings, dict[str, Any]]:
    """The findings with their comparison, and the further arguments of `page`."""
    runs, notes = [], []
    readable = {row.record.path.resolve() for rows in findings.ranked.values() for row in rows}
    for source, policy in map(with_policy, given):
        for found in [source] if isinstance(source, Run) else find_runs([source]):
            try:
                run = found if isinstance(found, Run) else load(found)
            except InputError:
                if isinstance(found, Run) or found.resolve() in readable:
                    raise
                notes.append(f"{found.name} is damaged, and was not played.")
            else:  # Damaged logs alone do not keep a policy from playing.
                runs.append(run if policy is None else (run, policy))
    comparison = compare(*runs, **{"env_info": None, **options})
    comparison = dataclasses.replace(comparison, notes=[*notes, *comparison.notes])
    # A run keeps the colour of its learning curve, where it has just one.
    curves = {row.record.name: rank for rows in findings.ranked.values() for rank, row in enumerate(rows)}
    ranks = {run: curves.get(run, curves.get(run.rpartition(":")[0], 0)) for run in comparison.runs}
    if len(set(ranks.values())) < len(ranks):
        ranks = {run: rank for rank, run in enumerate(comparison.runs)}
    top = {"opening": decision_sections(comparison, ranks), "method": METHOD}
    return dataclasses.replace(findings, comparison=comparison), top
