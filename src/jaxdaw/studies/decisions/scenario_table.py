"""Makes the HTML table of one measure or limit, with a row for each scenario and a column for each run."""

import json
from collections.abc import Callable, Mapping

import numpy as np

from jaxdaw.studies.charts import colour_of
from jaxdaw.studies.decisions.phrases import has_scenarios, scenario_title
from jaxdaw.studies.decisions.precision import NumberFormat, form_of, magnitude, span
from jaxdaw.studies.decisions.results import INFO, RETURN, WORST_TENTH, Comparison
from jaxdaw.studies.markup import Markup, tag
from jaxdaw.studies.outcomes import in_words
from jaxdaw.studies.statistics import Estimate
from jaxdaw.studies.wording import named_seeds, percentage

_MOST_OPTION_CHARACTERS = 200


def scenario_table(comparison: Comparison, measure: str, ranks: Mapping[str, int]) -> Markup:
    forms = {scenario: form_of(comparison, scenario, measure) for scenario in comparison.scenarios}

    def lines(run: str, scenario: str) -> list[Markup]:
        return _measure_lines(comparison, run, scenario, measure, forms[scenario])

    return _table(comparison, ranks, lines, with_options=measure == RETURN)


def limit_table(comparison: Comparison, limit: str, ranks: Mapping[str, int]) -> Markup:
    def lines(run: str, scenario: str) -> list[Markup]:
        record = comparison.limit(run, limit, scenario)
        if record is None:
            return [tag("div", "no such limit here")]
        share, bound, excess = record.cells
        if not record.broken_share:
            return [tag("div", tag("span", "kept"), class_="better"), tag("small", f"at most {bound} would break it")]
        return [
            tag("div", tag("span", f"broken in {share} of episodes"), class_="worse"),
            tag("small", f"at most {bound}; the worst excess is {excess}"),
        ]

    return _table(comparison, ranks, lines, with_options=False)


def _table(
    comparison: Comparison, ranks: Mapping[str, int], lines: Callable[[str, str], list[Markup]], *, with_options: bool
) -> Markup:
    """`lines` fills the cell of a run and a scenario. On a phone, each row becomes a card."""
    rows = []
    for scenario in comparison.scenarios:
        cells = [tag("td", tag("div", lines(run, scenario)), data_run=run) for run in comparison.runs]
        rows.append(tag("tr", _heading(comparison, scenario, with_options=with_options), cells))
    header = [tag("th", "Scenario", scope="col")]
    header += [tag("th", run_label(run, ranks), scope="col") for run in comparison.runs]
    head = tag("thead", tag("tr", header))
    table = tag("table", head, tag("tbody", rows), class_="paired", style=f"--runs:{len(comparison.runs)}")
    return tag("div", table, class_="wide", tabindex=0)


def run_label(run: str, ranks: Mapping[str, int]) -> Markup:
    """Makes a run's name, after a swatch of its colour."""
    swatch = tag("i", style=f"background:{colour_of(ranks[run])}")
    return tag("span", swatch, run, class_="key")


def _heading(comparison: Comparison, scenario: str, *, with_options: bool) -> Markup:
    heading = [scenario_title(comparison, scenario) if has_scenarios(comparison) else comparison.env]
    if with_options:
        options = ", ".join(f"{name}={_option(value)}" for name, value in comparison.scenarios[scenario].items())
        heading.append(tag("small", options[:_MOST_OPTION_CHARACTERS]))
    return tag("th", heading, scope="row")


def _option(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _measure_lines(comparison: Comparison, run: str, scenario: str, measure: str, form: NumberFormat) -> list[Markup]:
    score = comparison.score(run, scenario, measure)
    if score is None:
        return [tag("div", "no figure")]
    lines = [tag("div", tag("b", form(score.value)), " ", _interval(score, form))]
    if run != comparison.against:
        lines += _difference_lines(comparison, run, scenario, measure, form)
    returns = np.asarray(comparison.results[scenario][run].returns, float)
    if measure == RETURN and len(returns) > 1:
        means = returns.mean(axis=1)
        lines.append(tag("small", f"its {len(means)} seeds score {form(means.min())} to {form(means.max())}"))
    if run in comparison.diverged:
        lines.append(tag("small", f"{named_seeds(comparison.diverged[run])} diverged"))
    if measure == RETURN and (shares := comparison.handed_over(run, scenario)):
        steps, episodes = map(percentage, shares)
        lines.append(tag("small", f"its fallback acted at {steps} of steps, in {episodes} of episodes"))
    if measure == WORST_TENTH:
        lines.append(tag("small", f"the very worst: {form(returns.min())}"))
    return lines


def _difference_lines(
    comparison: Comparison, run: str, scenario: str, measure: str, form: NumberFormat
) -> list[Markup]:
    judgement = comparison.judgement(run, scenario, measure)
    outcome = judgement.outcome
    if outcome == "same":
        return [tag("div", "the same", class_="same")]
    difference = comparison.difference(run, scenario, measure)
    if difference is None:
        return [tag("div", class_="same")]

    if outcome in ("level", "unclear", "breaks_limit"):
        text = f"{form(difference.value, signed=True)}, {in_words(judgement, 'episodes')}"
        line = tag("div", tag("span", text), " ", _interval(difference, form, signed=True), class_=outcome)
    else:
        word = outcome
        if measure.startswith(INFO):
            # Only the user knows whether more of a quantity is good.
            word = "lower" if outcome == "worse" else "higher"
        margin = magnitude(difference)
        line = tag("div", tag("span", f"{word} by {form(margin.value)}"), " ", _interval(margin, form), class_=word)
    if measure != RETURN:
        return [line]
    ahead, behind = comparison.shares(run, scenario)
    return [line, tag("small", _describe_shares(ahead, behind))]


def _describe_shares(ahead: float, behind: float) -> str:
    """Gives the larger share of episodes, and the smaller one too if ties keep it from being simply the rest."""
    (larger, larger_word), (smaller, smaller_word) = sorted([(ahead, "ahead"), (behind, "behind")], reverse=True)
    text = f"{larger_word} in {percentage(larger)} of episodes"
    has_ties = ahead + behind < 0.999
    if smaller > 0 and has_ties:
        text += f", {smaller_word} in {percentage(smaller)}"
    return text


def _interval(estimate: Estimate, form: NumberFormat, signed: bool = False) -> Markup | None:
    if estimate.low is None:
        return None
    return tag("small", f"({span(estimate, form, signed)})")
