"""Writes a comparison's numbers to no more digits than its intervals bear."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from jaxdaw.studies.decisions.results import RETURN, Comparison
from jaxdaw.studies.statistics import Estimate


@dataclass(frozen=True)
class NumberFormat:
    """A function that writes the numbers of one row of a table, all with the same decimals."""

    decimals: int

    def __call__(self, value: float, signed: bool = False) -> str:
        sign = "+" if signed else ""
        return f"{value:{sign}z,.{self.decimals}f}"


def form_of(comparison: Comparison, scenario: str, measure: str = RETURN) -> NumberFormat:
    """Chooses the decimals for one scenario and measure: two digits of the narrowest interval, and six at most."""
    scores = _known(comparison.score(run, scenario, measure) for run in comparison.runs)
    differences = _known(comparison.difference(run, scenario, measure) for run in comparison.runs[1:])
    estimates = differences or scores
    intervals = [(low, high) for _, low, high in estimates if low is not None and high is not None]

    largest = max((abs(score.value) for score in scores), default=0)
    if largest == 0:
        largest = 1
    widths = [high - low for low, high in intervals if high > low]
    if not widths:
        widths = [abs(difference.value) for difference in differences if difference.value]
    finest = min([*widths, largest / 10])

    # An interval that leaves out zero may have one more decimal, so that its end is not rounded to zero.
    gaps = [10 * min(abs(low), abs(high)) for low, high in intervals if low * high > 0]
    finest = max(finest / 10, min([finest, *gaps]))

    wanted = 1 - math.floor(math.log10(finest))
    allowed = 5 - math.floor(math.log10(largest))
    return NumberFormat(decimals=max(0, min(wanted, allowed)))


def span(estimate: Estimate, form: NumberFormat, signed: bool = False) -> str:
    """Writes an estimate's interval."""
    if estimate.low is None or estimate.high is None:
        return "too few episodes for an interval"
    return f"{form(estimate.low, signed)} to {form(estimate.high, signed)}"


def magnitude(difference: Estimate) -> Estimate:
    """Drops the sign of a difference whose interval leaves out zero."""
    assert difference.low is not None and difference.high is not None
    low, high = sorted([abs(difference.low), abs(difference.high)])
    return Estimate(abs(difference.value), low, high)


def _known(estimates: Iterable[Estimate | None]) -> list[Estimate]:
    return [estimate for estimate in estimates if estimate is not None]
