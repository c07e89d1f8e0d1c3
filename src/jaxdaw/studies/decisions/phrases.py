"""The phrases that a verdict and a decision share."""

from collections.abc import Sequence

from jaxdaw.settings.scenarios import AS_GIVEN
from jaxdaw.studies.decisions.precision import form_of, magnitude, span
from jaxdaw.studies.decisions.results import Comparison
from jaxdaw.studies.statistics import Estimate
from jaxdaw.studies.wording import listed

_MOST_MARGINS = 2
_MOST_SCENARIOS = 3


def has_scenarios(comparison: Comparison) -> bool:
    """Says whether the user named scenarios. Otherwise the environment was played as it was given."""
    return list(comparison.scenarios) != [AS_GIVEN]


def scenario_title(comparison: Comparison, scenario: str) -> str:
    return f"{scenario} (held out)" if scenario in comparison.held_out else scenario


def breach_clause(comparison: Comparison, run: str) -> str:
    """Names the first limit that a run keeps less well than the one that it is compared against."""
    breaches = comparison.breaches(run)
    limit, _ = breaches[0]
    scenarios = [scenario for each, scenario in breaches if each == limit]
    broken_by_both = comparison.where_broken(comparison.against, limit)
    if kept := [scenario for scenario in scenarios if scenario not in broken_by_both]:
        return f"breaks “{limit}”{in_scenarios(comparison, kept)}, which {comparison.against} keeps"
    return f"breaks “{limit}”{in_scenarios(comparison, scenarios)} more than {comparison.against} does"


def margins(comparison: Comparison, run: str, scenarios: list[str], measure: str, *, explained: bool) -> str:
    """Gives the margin in each scenario, or of many only the largest. `explained` says what the first one means."""

    def margin(scenario: str, *, explained: bool) -> str:
        size = magnitude(difference_of(comparison, run, scenario, measure))
        form = form_of(comparison, scenario, measure)
        opening = f"{in_scenarios(comparison, [scenario])} by {form(size.value)}"
        if explained:
            return f"{opening} an episode (95% interval {span(size, form)})"
        return f"{opening} ({span(size, form)})"

    if len(scenarios) > _MOST_MARGINS:
        largest = max(scenarios, key=lambda scenario: abs(difference_of(comparison, run, scenario, measure).value))
        return f"{in_scenarios(comparison, scenarios)}, most of all{margin(largest, explained=explained)}"
    each = [margin(scenarios[0], explained=explained)]
    each += [margin(scenario, explained=False) for scenario in scenarios[1:]]
    return " and".join(each)


def in_scenarios(comparison: Comparison, scenarios: Sequence[str]) -> str:
    """Returns the phrase that names some scenarios, with its leading space. It is empty if none were named."""
    total = len(comparison.scenarios)
    if not has_scenarios(comparison):
        return ""
    if total > 1 and len(scenarios) == total:
        return " in every scenario"
    if len(scenarios) > _MOST_SCENARIOS:
        return f" in {len(scenarios)} of the {total} scenarios"
    quoted = [f"“{scenario}”" for scenario in scenarios]
    return f" in {listed(quoted, most=_MOST_SCENARIOS)}"


def score_of(comparison: Comparison, run: str, scenario: str | None) -> Estimate:
    score = comparison.score(run, scenario)
    assert score is not None
    return score


def difference_of(comparison: Comparison, run: str, scenario: str, measure: str) -> Estimate:
    difference = comparison.difference(run, scenario, measure)
    assert difference is not None
    return difference
