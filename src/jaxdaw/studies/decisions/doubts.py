"""Holds a comparison in a learned simulator to what the plant's log can tell."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from jaxdaw.envs.registry import Env
from jaxdaw.envs.simulator.folder import is_simulator
from jaxdaw.runs.verdicts.judging import Court, require_same_fit
from jaxdaw.runs.verdicts.verdict import by_seed
from jaxdaw.studies.decisions.candidates import Candidate, common_env, naming
from jaxdaw.studies.decisions.results import Comparison
from jaxdaw.studies.outcomes import Outcome

_OUTCOMES: dict[int, Outcome] = {1: "better", -1: "worse"}


def court_for(candidates: Sequence[Candidate], env: Any) -> Court | None:
    """The judges, if the candidates are to play in a simulator. It refuses any candidate that they cannot judge."""
    source, _ = common_env(candidates, env, {})
    if not is_simulator(source.env):
        return None
    court = Court(source.env)
    for each in candidates:
        if env is None:
            require_same_fit(each.run.contents)
        court.admit(each.run.contents)
    return court


def with_verdicts(comparison: Comparison, candidates: Sequence[Candidate], court: Court, env: Env) -> Comparison:
    """A lead or a loss stands only if the judges see it too, and a lead also needs the verdict "better"."""
    heard = {}
    for each in candidates:
        with naming(each.name):
            heard[each.name] = court.hear(each.run.contents, each.policy, env.spaces.limits)
    first, *others = candidates
    rule = court.likely_rule(first.name, heard[first.name]) if first.run.is_baseline and others else court.inferred
    verdicts = {
        each.name: [court.hearing.verdict(seed, rule) for seed in heard[each.name]] for each in others or [first]
    }

    doubts = {}
    for run, own in verdicts.items():
        sides = {court.hearing.side(ours, theirs) for ours in heard[run] for theirs in heard[first.name]}
        judged = _OUTCOMES.get(sides.pop()) if len(sides) == 1 else None
        simulated = {comparison.outcome(run, scenario) for scenario in comparison.scenarios} if others else set()
        if judged == "worse" and simulated == {"worse"}:
            continue
        if any(each.answer != "better" for each in own):
            doubts[run] = by_seed(comparison.seeds[run], own)
        elif others and (judged != "better" or "worse" in simulated):
            unsure = f"The simulator and its judges do not agree that it is ahead of {first.name}."
            doubts[run] = [unsure, *by_seed(comparison.seeds[run], own)]
    unplayed = [
        "The plant itself. Every episode was in a simulator that was learned from its log.",
        *comparison.unplayed,
    ]
    return dataclasses.replace(comparison, verdicts=verdicts, doubts=comparison.doubts | doubts, unplayed=unplayed)
