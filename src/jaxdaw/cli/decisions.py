"""Prints what runs did on the same episodes, and what follows from it."""

import io
import sys
from collections.abc import Callable, Sequence

from jaxdaw.cli.results import task_name
from jaxdaw.cli.tables import print_rows
from jaxdaw.errors import printable
from jaxdaw.studies.decisions.decision import decisions
from jaxdaw.studies.decisions.limits import COLUMNS
from jaxdaw.studies.decisions.phrases import scenario_title
from jaxdaw.studies.decisions.precision import NumberFormat, form_of, span
from jaxdaw.studies.decisions.results import INFO, WORST_TENTH, Comparison
from jaxdaw.studies.decisions.verdict import sentences
from jaxdaw.studies.outcomes import in_words
from jaxdaw.studies.statistics import Estimate
from jaxdaw.studies.stress.results import Stress
from jaxdaw.studies.stress.wording import paragraphs
from jaxdaw.studies.wording import percentage


def print_paired(comparison: Comparison) -> None:
    """Prints a table for each measure and limit, then the verdict, and last the decision."""
    _allow_any_letter()
    for measure in comparison.measures:
        _print_measure(comparison, measure)
    for limit in comparison.limits:
        _print_limit(comparison, limit)
    _print_hand_overs(comparison)
    scenarios = list(comparison.scenarios.values())
    options = scenarios[0] if len(scenarios) == 1 else {}
    task = task_name(comparison.env, options)
    print(printable(f"The same {comparison.episodes:,} episodes of {task} for every run"))
    print("\n".join(map(printable, sentences(comparison))))
    _print_decisions(comparison)


def print_stress(stress: Stress) -> None:
    _allow_any_letter()
    for heading, *lines in paragraphs(stress):
        _print_paragraph(heading, lines)
        print()


def _print_paragraph(heading: str, lines: Sequence[str]) -> None:
    print(printable(heading))
    for line in lines:
        print(f"  {printable(line)}")


def _allow_any_letter() -> None:
    """A terminal that lacks quotation marks must not cost the result of a long evaluation."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def _print_decisions(comparison: Comparison) -> None:
    decided = decisions(comparison)
    for decision in decided:
        worse = " ".join(["Where it is worse:", *decision.worse])
        limits = " ".join(["Limits:", *decision.limits])
        print()
        _print_paragraph(" ".join([f"{decision.headline}.", *decision.reasons]), [worse, limits])
    print()
    _print_paragraph("Never played:", decided[0].unplayed)


def _print_measure(comparison: Comparison, measure: str) -> None:
    has_differences = len(comparison.runs) > 1
    header = ["mean", "95% interval"]
    if has_differences:
        header += [f"vs {printable(comparison.against)}", "95% interval", "verdict"]
    forms = {scenario: form_of(comparison, scenario, measure) for scenario in comparison.scenarios}

    def cells(run: str, scenario: str) -> list[str]:
        row = _estimate_cells(comparison.score(run, scenario, measure), forms[scenario], signed=False)
        if run != comparison.against:
            row += _estimate_cells(comparison.difference(run, scenario, measure), forms[scenario], signed=True)
            row.append(_verdict(comparison, run, scenario, measure))
        return row

    title = "return, in the worst tenth of episodes" if measure == WORST_TENTH else measure.removeprefix(INFO)
    _print_by_scenario(comparison, title, header, cells)


def _estimate_cells(estimate: Estimate | None, form: NumberFormat, *, signed: bool) -> list[str]:
    if estimate is None:
        return ["", ""]
    bounds = "-" if estimate.low is None else span(estimate, form, signed)
    return [form(estimate.value, signed), bounds]


def _verdict(comparison: Comparison, run: str, scenario: str, measure: str) -> str:
    words = in_words(comparison.judgement(run, scenario, measure), "episodes")
    if measure.startswith(INFO):
        # Only the user knows whether more of a quantity is good.
        return {"better": "higher", "worse": "lower"}.get(words, words)
    return words


def _print_limit(comparison: Comparison, limit: str) -> None:
    def cells(run: str, scenario: str) -> list[str]:
        record = comparison.limit(run, limit, scenario)
        return [] if record is None else record.cells

    _print_by_scenario(comparison, f"limit: {limit}", COLUMNS, cells)


def _print_hand_overs(comparison: Comparison) -> None:
    def cells(run: str, scenario: str) -> list[str]:
        return [percentage(share) for share in comparison.handed_over(run, scenario) or ()]

    if any(comparison.handed_over(run) for run in comparison.runs):
        _print_by_scenario(comparison, "handed over to the fallback", ["of steps", "of episodes"], cells)


def _print_by_scenario(
    comparison: Comparison, title: str, header: Sequence[str], cells: Callable[[str, str], list[str]]
) -> None:
    """Prints a row for each scenario and run. `cells` takes the run and the scenario, and may give too few."""
    has_scenarios = len(comparison.scenarios) > 1
    rows = []
    for scenario in comparison.scenarios:
        for run in comparison.runs:
            name = printable(scenario_title(comparison, scenario)) if run == comparison.against else ""
            rows.append([name] * has_scenarios + [printable(run), *cells(run, scenario)])
    print_rows(printable(title), ["scenario"] * has_scenarios + ["run", *header], rows)
