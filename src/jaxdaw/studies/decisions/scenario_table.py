"""Makes the HTML table of one measure of a comparison, with a row for each scenario and a column for each run."""

import json
from collections.abc import Mapping

import numpy as np

from jaxdaw.studies.charts import colour_of
from jaxdaw.studies.decisions.precision import NumberFormat, form_of, magnitude, span
from jaxdaw.studies.decisions.results import INFO, RETURN, WORST_TENTH, Comparison
from jaxdaw.studies.decisions.verdict import has_scenarios
from jaxdaw.studies.markup import Markup, tag
from jaxdaw.studies.outcomes import in_words
from jaxdaw.studies.statistics import Estimate
from jaxdaw.studies.wording import named_seeds

_MOST_OPTION_CHARACTERS = 200


def scenario_table(comparison: Comparison, measure: str, ranks: Mapping[str, int]) -> Markup:
    """Makes the table. On a phone, each of its rows becomes a card."""
    header = [tag("th", "Scenario", scope="col")]
    header += [tag("th", run_label(run, ranks), scope="col") for run in comparison.runs]
    head = tag("thead", tag("tr", header))
    body = tag("tbody", [_row(comparison, scenario, measure) for scenario in comparison.scenarios])
    table = tag("table", head, body, class_="paired", style=f"--runs:{len(comparison.runs)}")
    return tag("div", table, class_="wide", tabindex=0)


def run_label(run: str, ranks: Mapping[str, int]) -> Markup:
    """Makes a run's name, after a swatch of its colour."""
    swatch = tag("i", style=f"background:{colour_of(ranks[run])}")
    return tag("span", swatch, run, class_="key")


def _row(comparison: Comparison, scenario: str, measure: str) -> Markup:
    heading = [scenario if has_scenarios(comparison) else comparison.env]
    if measure == RETURN:
        options = ", ".join(f"{name}={_option(value)}" for name, value in comparison.scenarios[scenario].items())
        heading.append(tag("small", options[:_MOST_OPTION_CHARACTERS]))
    form = form_of(comparison, scenario, measure)
    cells = [_cell(comparison, run, scenario, measure, form) for run in comparison.runs]
    return tag("tr", tag("th", heading, scope="row"), cells)


def _option(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _cell(comparison: Comparison, run: str, scenario: str, measure: str, form: NumberFormat) -> Markup:
    score = comparison.score(run, scenario, measure)
    if score is None:
        return tag("td", tag("div", "no figure"), data_run=run)
    lines = [tag("div", tag("b", form(score.value)), " ", _interval(score, form))]
    if run != comparison.against:
        lines += _difference_lines(comparison, run, scenario, measure, form)
    returns = np.asarray(comparison.results[scenario][run].returns, float)
    if measure == RETURN and len(returns) > 1:
        means = returns.mean(axis=1)
        lines.append(tag("small", f"its {len(means)} seeds score {form(means.min())} to {form(means.max())}"))
    if run in comparison.diverged:
        lines.append(tag("small", f"{named_seeds(comparison.diverged[run])} diverged"))
    if measure == WORST_TENTH:
        lines.append(tag("small", f"the very worst: {form(returns.min())}"))
    return tag("td", tag("div", lines), data_run=run)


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

    if outcome in ("level", "unclear"):
        text = f"{form(difference.value, signed=True)}, {in_words(judgement, 'episodes')}"
        line = tag("div", tag("span", text), " ", _interval(difference, form, signed=True), class_=outcome)
    else:
        word = outcome
        if measure.startswith(INFO):
            # Only the user knows whether more of a quantity is good.
            word = "higher" if outcome == "better" else "lower"
        margin = magnitude(difference)
        line = tag("div", tag("span", f"{word} by {form(margin.value)}"), " ", _interval(margin, form), class_=word)
    if measure != RETURN:
        return [line]
    ahead, behind = comparison.shares(run, scenario)
    return [line, tag("small", _describe_shares(ahead, behind))]


def _describe_shares(ahead: float, behind: float) -> str:
    """Gives the larger share of episodes, and the smaller one too if ties keep it from being simply the rest."""
    (larger, larger_word), (smaller, smaller_word) = sorted([(ahead, "ahead"), (behind, "behind")], reverse=True)
    text = f"{larger_word} in {_percentage(larger)} of episodes"
    has_ties = ahead + behind < 0.999
    if smaller > 0 and has_ties:
        text += f", {smaller_word} in {_percentage(smaller)}"
    return text


def _interval(estimate: Estimate, form: NumberFormat, signed: bool = False) -> Markup | None:
    if estimate.low is None:
        return None
    return tag("small", f"({span(estimate, form, signed)})")


def _percentage(share: float) -> str:
    # Rounding must not turn "nearly all" into "all", or "a few" into "none".
    if 0 < share < 0.01:
        return "<1%"
    if 0.99 < share < 1:
        return ">99%"
    return f"{share:.0%}"
