"""A comparison in words, and its numbers to no more digits than its intervals bear."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from jaxdaw.studies.decisions.comparing import AS_GIVEN
from jaxdaw.studies.decisions.results import RETURN, WORST_TENTH, Comparison
from jaxdaw.studies.statistics import Estimate

Form = Callable[..., str]
_MOST_LISTED = 3


def form_of(comparison: Comparison, scenario: str, measure: str = RETURN) -> Form:
    """Writes the numbers of one row, with a sign if it is asked to."""
    scores = [x for run in comparison.runs if (x := comparison.score(run, scenario, measure))]
    differences = [x for run in comparison.runs[1:] if (x := comparison.difference(run, scenario, measure))]
    largest = max((abs(each.value) for each in scores), default=0) or 1
    ends = [(each.low, each.high) for each in differences or scores if each.low is not None and each.high is not None]
    widths = [high - low for low, high in ends if high > low] or [abs(each.value) for each in differences if each.value]
    finest = min([*widths, largest / 10])
    # An end that leaves out zero should not be rounded to it.
    finest = max(finest / 10, min([finest, *(10 * min(abs(low), abs(high)) for low, high in ends if low * high > 0)]))
    decimals = max(0, min(1 - math.floor(math.log10(finest)), 5 - math.floor(math.log10(largest))))

    def form(value: float, signed: bool = False) -> str:
        return f"{value:{'+' * signed}z,.{decimals}f}"

    return form


def span(estimate: Estimate, form: Form, signed: bool = False) -> str:
    if estimate.low is None or estimate.high is None:
        return "too few episodes for an interval"
    return f"{form(estimate.low, signed)} to {form(estimate.high, signed)}"


def size_of(difference: Estimate) -> Estimate:
    """Without its sign, for one whose interval leaves out zero."""
    value, low, high = (abs(each or 0) for each in difference)
    return Estimate(value, min(low, high), max(low, high))


def sentences(comparison: Comparison) -> list[str]:
    """What matters most comes first."""
    against, *others = comparison.runs
    if not others:
        return [_alone(comparison)]
    others.sort(key=lambda run: -_score(comparison, run, None))
    return [*[_leaders(comparison)] * (len(others) > 1), *(_challenge(comparison, run, against) for run in others)]


def _alone(comparison: Comparison) -> str:
    (run,), (first, *rest) = comparison.runs, comparison.scenarios

    def scored(scenario: str, opening: str = "") -> str:
        estimate, form = comparison.score(run, scenario), form_of(comparison, scenario)
        assert estimate is not None
        interval = f"{opening * (estimate.low is not None)}{span(estimate, form)}"
        return f"{form(estimate.value)} an episode{_within(comparison, [scenario])} ({interval})"

    lowest = min(rest, key=lambda scenario: _score(comparison, run, scenario), default=None)
    ending = f", and {'of the other scenarios least, ' * (len(rest) > 1)}{scored(lowest)}" if lowest else ""
    return f"{run} scores {scored(first, '95% interval ')}{ending}."


def _leaders(comparison: Comparison) -> str:
    """A scenario's leaders are the highest scorer, and those that it is not clearly ahead of."""
    led: dict[tuple[str, ...], list[str]] = {}
    for scenario in comparison.scenarios:
        top = max(comparison.runs, key=lambda run, scenario=scenario: _score(comparison, run, scenario))
        level = [run for run in comparison.runs if comparison.outcome(top, scenario, against=run) != "better"]
        led.setdefault(tuple(level), []).append(scenario)
    if len(led) == 1:
        ((leaders, _),), where = led.items(), " in every scenario" * (len(comparison.scenarios) > 1)
        if len(leaders) == 1:
            return f"{leaders[0]} is the best{where}."
        return f"No policy is clearly the best: {_listed(leaders)} are level{where}."
    parts = [
        f"{_listed(leaders)} {'are level' if leaders[1:] else 'leads'}{_within(comparison, scenarios)}"
        for leaders, scenarios in led.items()
    ]
    if always := [run for run in comparison.runs if all(run in leaders for leaders in led)]:
        return f"No policy clearly beats {' or '.join(always)} in any scenario: {'; '.join(parts[: _MOST_LISTED + 1])}."
    return f"No policy is the best everywhere: {'; '.join(parts[: _MOST_LISTED + 1])}."


def _challenge(comparison: Comparison, run: str, against: str) -> str:
    found = {name: [] for name in ("better", "worse", "same", "unclear")}
    for scenario in comparison.scenarios:
        found[comparison.outcome(run, scenario)].append(scenario)
    clauses, parts = [], []
    for word in ("better", "worse"):
        if found[word]:
            than = "" if clauses else f" than {against}"
            clauses.append(f"{word}{than}{_margins(comparison, run, found[word], RETURN, explained=not clauses)}")
    if clauses:
        parts.append(f"{run} is {', but '.join(clauses)}.")
    pair = f"{run} and {against}"
    if unclear := found["unclear"]:
        estimate, form = comparison.difference(run, unclear[0]), form_of(comparison, unclear[0])
        assert estimate is not None
        interval = f"{'95% interval ' * (estimate.low is not None)}{span(estimate, form, signed=True)}"
        detail = "" if unclear[1:] else f": the difference is {form(estimate.value, True)} ({interval})"
        count = f"{comparison.episodes:,} episode{'s' * (comparison.episodes != 1)}"
        parts.append(f"{count} cannot tell {'them' if parts else pair} apart{_within(comparison, unclear)}{detail}.")
    if found["same"]:
        parts.append(
            f"{'They' if parts else pair} score the same in every episode{_within(comparison, found['same'])}."
        )
    return " ".join([*parts, *_doubts(comparison, run, found["better"], found["worse"])])


def _doubts(comparison: Comparison, run: str, better: list[str], worse: list[str]) -> Iterator[str]:
    """What a mean hides."""
    tails = [x for x in comparison.scenarios if x not in worse and comparison.outcome(run, x, WORST_TENTH) == "worse"]
    if tails:
        yield f"Its worst tenth of episodes is worse{_margins(comparison, run, tails, WORST_TENTH, explained=False)}."
    for scenario in better:
        means = np.asarray(comparison.results[scenario][run].returns, float).mean(axis=1)
        if behind := int((means <= _score(comparison, comparison.against, scenario)).sum()):
            verb = "is" if behind == 1 else "are"
            yield f"Of its {len(means)} seeds, {behind} {verb} not ahead{_within(comparison, [scenario])}."
            return


def _margins(comparison: Comparison, run: str, scenarios: list[str], measure: str, *, explained: bool) -> str:
    """Each scenario's margin, or of many only the largest."""
    estimates = {x: estimate for x in scenarios if (estimate := comparison.difference(run, x, measure))}

    def margin(scenario: str, explained: bool) -> str:
        size, form = size_of(estimates[scenario]), form_of(comparison, scenario, measure)
        unit, opening = (" an episode", "95% interval ") if explained else ("", "")
        return f"{_within(comparison, [scenario])} by {form(size.value)}{unit} ({opening}{span(size, form)})"

    if len(scenarios) < _MOST_LISTED:
        return " and".join(margin(scenario, explained and scenario == scenarios[0]) for scenario in scenarios)
    largest = max(scenarios, key=lambda scenario: abs(estimates[scenario].value))
    return f"{_within(comparison, scenarios)}, most of all{margin(largest, explained)}"


def _within(comparison: Comparison, scenarios: Sequence[str]) -> str:
    if list(comparison.scenarios) == [AS_GIVEN]:
        return ""
    if len(scenarios) == len(comparison.scenarios) > 1:
        return " in every scenario"
    if len(scenarios) > _MOST_LISTED:
        return f" in {len(scenarios)} of the {len(comparison.scenarios)} scenarios"
    return f" in {_listed([f'“{scenario}”' for scenario in scenarios])}"


def _listed(names: Sequence[str]) -> str:
    names = names if len(names) <= _MOST_LISTED + 1 else [*names[:_MOST_LISTED], f"{len(names) - _MOST_LISTED} more"]
    return f"{', '.join(names[:-1])} and {names[-1]}" if names[1:] else names[0]


def _score(comparison: Comparison, run: str, scenario: str | None) -> float:
    estimate = comparison.score(run, scenario)
    assert estimate is not None
    return estimate.value
