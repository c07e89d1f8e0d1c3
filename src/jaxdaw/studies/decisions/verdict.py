"""Puts a comparison into sentences."""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from jaxdaw.studies.decisions.phrases import breach_clause, difference_of, in_scenarios, margins, score_of
from jaxdaw.studies.decisions.precision import form_of, span
from jaxdaw.studies.decisions.results import RETURN, WORST_TENTH, Comparison
from jaxdaw.studies.outcomes import Judgement, Outcome
from jaxdaw.studies.wording import counted, listed, named_seeds

_MOST_LEADERS = 4


def sentences(comparison: Comparison) -> list[str]:
    """Returns the verdict, with what matters most first."""
    others = comparison.runs[1:]
    others.sort(key=lambda run: -score_of(comparison, run, None).value)
    verdict = [_describe_run(comparison, run) for run in others]
    if not others:
        verdict.append(_describe_only_run(comparison))
    if len(others) > 1:
        verdict.insert(0, _describe_leaders(comparison))
        if barred := [run for run in comparison.runs if run not in _contenders(comparison)]:
            verdict[0] += f" That leaves out {listed(barred, most=_MOST_LEADERS)}, for breaking a limit."
    for run, seeds in comparison.diverged.items():
        verdict[0] += f" The score of {run} includes {named_seeds(seeds)}, which diverged."
    return verdict


def _describe_only_run(comparison: Comparison) -> str:
    (run,) = comparison.runs
    first, *rest = comparison.scenarios

    def describe_score(scenario: str, *, explained: bool) -> str:
        score = score_of(comparison, run, scenario)
        form = form_of(comparison, scenario)
        interval = span(score, form)
        if explained and score.low is not None:
            interval = f"95% interval {interval}"
        return f"{form(score.value)} an episode{in_scenarios(comparison, [scenario])} ({interval})"

    opening = f"{run} scores {describe_score(first, explained=True)}"
    if not rest:
        return f"{opening}."
    lowest = min(rest, key=lambda scenario: score_of(comparison, run, scenario).value)
    if len(rest) == 1:
        return f"{opening}, and {describe_score(lowest, explained=False)}."
    return f"{opening}, and of the other scenarios least, {describe_score(lowest, explained=False)}."


def _contenders(comparison: Comparison) -> list[str]:
    """Limits come before return, so a run that keeps one less well than another cannot lead, unless none could."""
    runs = comparison.runs
    keeping = [run for run in runs if not any(comparison.breaches(run, other) for other in runs)]
    return keeping or [run for run in runs if not comparison.breaches(run)]


def _leaders(comparison: Comparison, scenario: str) -> tuple[str, ...]:
    """Returns the runs that no other is clearly ahead of in a scenario."""
    contenders = _contenders(comparison)
    ranked = sorted(contenders, key=lambda run: -score_of(comparison, run, scenario).value)

    def is_beaten(run: str) -> bool:
        above = ranked[: ranked.index(run)]
        return any(comparison.outcome(other, scenario, against=run) == "better" for other in above)

    return tuple(run for run in contenders if not is_beaten(run))


def _describe_lead(comparison: Comparison, leaders: Sequence[str], scenarios: Sequence[str]) -> str:
    names = listed(leaders, most=_MOST_LEADERS)
    where = in_scenarios(comparison, scenarios) if len(comparison.scenarios) > 1 else ""
    if len(leaders) == 1:
        return f"{names} leads{where}"
    judgements = [
        comparison.judgement(one, scenario, against=other)
        for scenario in scenarios
        for one, other in itertools.combinations(leaders, 2)
    ]
    if all(judgement.outcome in ("level", "same") for judgement in judgements):
        return f"{names} are level{where}"
    needed = _least_needed(judgements)
    advice = "" if needed is None else f" (try {needed:,})"
    return f"{counted(comparison.episodes, 'episode')} cannot tell {names} apart{where}{advice}"


def _least_needed(judgements: Iterable[Judgement]) -> int | None:
    """Returns the episodes that would settle the first of several open questions."""
    return min((judgement.needed for judgement in judgements if judgement.needed is not None), default=None)


def _describe_leaders(comparison: Comparison) -> str:
    scenarios_led: dict[tuple[str, ...], list[str]] = {}
    for scenario in comparison.scenarios:
        scenarios_led.setdefault(_leaders(comparison, scenario), []).append(scenario)
    clauses = [_describe_lead(comparison, leaders, scenarios) for leaders, scenarios in scenarios_led.items()]

    if len(scenarios_led) == 1:
        (leaders,) = scenarios_led
        where = " in every scenario" if len(comparison.scenarios) > 1 else ""
        if len(leaders) == 1:
            return f"{leaders[0]} is the best{where}."
        return f"No policy is clearly the best: {clauses[0]}."

    details = "; ".join(clauses[:_MOST_LEADERS])
    unbeaten = [run for run in comparison.runs if all(run in leaders for leaders in scenarios_led)]
    if unbeaten:
        return f"No policy clearly beats {' or '.join(unbeaten)} in any scenario: {details}."
    return f"No policy is the best everywhere: {details}."


def _describe_run(comparison: Comparison, run: str) -> str:
    """Says where a run is better than the one that it is compared against, where worse, and where neither."""

    def scenarios_where(outcome: Outcome) -> list[str]:
        return [scenario for scenario in comparison.scenarios if comparison.outcome(run, scenario) == outcome]

    if comparison.doubts.get(run):
        return f"These episodes cannot be trusted to tell {run} and {comparison.against} apart."
    higher = scenarios_where("breaks_limit")
    better = scenarios_where("better")
    worse = scenarios_where("worse")
    unclear = scenarios_where("unclear")
    level = scenarios_where("level")
    same = scenarios_where("same")
    pair = f"{run} and {comparison.against}"

    parts = []
    if higher:
        gains = margins(comparison, run, higher, RETURN, explained=True)
        parts.append(f"{run} scores higher than {comparison.against}{gains}, but {breach_clause(comparison, run)}.")
    if better or worse:
        parts.append(_describe_clear_differences(comparison, run, better=better, worse=worse))
    if unclear:
        parts.append(_describe_unclear(comparison, run, unclear, pair="them" if parts else pair))
    if level:
        subject = "They" if parts else pair
        parts.append(f"{subject} are level{in_scenarios(comparison, level)}{_detail(comparison, run, level)}.")
    if same:
        subject = "They" if parts else pair
        parts.append(f"{subject} score the same in every episode{in_scenarios(comparison, same)}.")
    if comparison.breaches(run) and not higher:
        parts.append(f"{run} {breach_clause(comparison, run)}.")
    parts += _caveats(comparison, run, better=better, worse=worse)
    return " ".join(parts)


def _describe_clear_differences(comparison: Comparison, run: str, *, better: list[str], worse: list[str]) -> str:
    if not better:
        return f"{run} is worse than {comparison.against}{margins(comparison, run, worse, RETURN, explained=True)}."
    gains = f"{run} is better than {comparison.against}{margins(comparison, run, better, RETURN, explained=True)}"
    if not worse:
        return f"{gains}."
    return f"{gains}, but worse{margins(comparison, run, worse, RETURN, explained=False)}."


def _describe_unclear(comparison: Comparison, run: str, scenarios: list[str], pair: str) -> str:
    opening = f"{counted(comparison.episodes, 'episode')} cannot tell {pair} apart{in_scenarios(comparison, scenarios)}"
    description = f"{opening}{_detail(comparison, run, scenarios)}."
    needed = _least_needed(comparison.judgement(run, scenario) for scenario in scenarios)
    if needed is None:
        return f"{description} Their means are equal, so no number of episodes can be named that would tell."
    where = " in one of those" if len(scenarios) > 1 else ""
    return f"{description} About {needed:,} episodes would probably tell{where}."


def _detail(comparison: Comparison, run: str, scenarios: list[str]) -> str:
    """Returns the clause that gives the difference in a single scenario. For several it is empty."""
    if len(scenarios) > 1:
        return ""
    difference = difference_of(comparison, run, scenarios[0], RETURN)
    form = form_of(comparison, scenarios[0])
    interval = span(difference, form, signed=True)
    if difference.low is not None:
        interval = f"95% interval {interval}"
    return f": the difference is {form(difference.value, signed=True)} ({interval})"


def _caveats(comparison: Comparison, run: str, *, better: list[str], worse: list[str]) -> list[str]:
    """Says what a run's mean hides: worse episodes at the bottom, or seeds that are not ahead."""
    caveats = []
    worse_tails = [
        scenario
        for scenario in comparison.scenarios
        if scenario not in worse and comparison.outcome(run, scenario, WORST_TENTH) == "worse"
    ]
    if worse_tails:
        sizes = margins(comparison, run, worse_tails, WORST_TENTH, explained=False)
        caveats.append(f"Its worst tenth of episodes is worse{sizes}.")
    for scenario in better:
        seed_means = np.asarray(comparison.results[scenario][run].returns, float).mean(axis=1)
        behind = int((seed_means <= score_of(comparison, comparison.against, scenario).value).sum())
        if behind:
            verb = "is" if behind == 1 else "are"
            where = in_scenarios(comparison, [scenario])
            caveats.append(f"Of its {len(seed_means)} seeds, {behind} {verb} not ahead{where}.")
            break
    return caveats
