"""Fills the marked blocks of the docs from the templates in `tables/` and the files in `results/`."""

import json
import math
import re
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import jinja2
import scipy.stats
from measurement import ROOT, Figures, result_path

TEMPLATES = ROOT / "benchmarks" / "tables"
PAGES = (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))
BLOCK = re.compile(r"(<!-- benchmarks/tables/(\S+) -->\n).*?(<!-- end -->)", re.S)


def result(*name: object) -> Figures:
    """A stored result's figures, with its `machine` and its first run's `settings`."""
    record = json.loads(result_path(" ".join(map(str, name))).read_text())
    return record["figures"] | {"machine": record["machine"], "settings": next(iter(record["settings"]), {})}


def number(value: float, decimals: int | None = None) -> str:
    """By default a number keeps three significant digits, or all that stand before the point."""
    if decimals is None and value == 0:
        decimals = 0
    elif decimals is None:
        exponent = math.floor(math.log10(abs(float(f"{value:.3g}"))))
        decimals = max(0, 2 - exponent)
    return f"{value:z,.{decimals}f}"


def mean(values: Iterable[float], decimals: int | None = None) -> str:
    return number(statistics.fmean(values), decimals)


def percent(shares: Iterable[float]) -> list[float]:
    return [100 * share for share in shares]


def span(values: Sequence[float], decimals: int | None = None) -> str:
    low = number(min(values), decimals)
    high = number(max(values), decimals)
    return low if low == high else f"{low} to {high}"


def each(values: Iterable[float], decimals: int | None = None) -> str:
    return ", ".join(number(value, decimals) for value in values)


def spread(values: Sequence[float], decimals: int | None = None, centre: Any = statistics.fmean) -> str:
    middle = number(centre(values), decimals)
    ends = span(values, decimals)
    return middle if middle == ends else f"{middle} ({ends})"


def mean_and_error(values: Sequence[float], decimals: int | None = None) -> str:
    return f"{mean(values, decimals)} ± {number(statistics.stdev(values) / math.sqrt(len(values)), decimals)}"


def mean_and_interval(values: Sequence[float], decimals: int | None = None) -> str:
    """The interval is Student's, at 95%."""
    centre = statistics.fmean(values)
    low, high = scipy.stats.t.interval(0.95, len(values) - 1, centre, scipy.stats.sem(values))
    return f"{number(centre, decimals)} ({number(low, decimals)} to {number(high, decimals)})"


def shortfalls(values: Iterable[float], wholes: Iterable[float]) -> list[float]:
    """The share by which each value is below its whole."""
    return [1 - value / whole for value, whole in zip(values, wholes, strict=True)]


def seeds(values: Sequence[int]) -> str:
    if len(values) <= 2:
        return ", ".join(map(str, values))
    return f"{values[0]} to {values[-1]}"


def median_spread(values: Sequence[float], decimals: int | None = None) -> str:
    return spread(values, decimals, statistics.median)


def median(values: Iterable[float], decimals: int | None = None) -> str:
    return number(statistics.median(values), decimals)


_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(TEMPLATES), undefined=jinja2.StrictUndefined, trim_blocks=True
)
_FILTERS = (
    number,
    percent,
    mean,
    span,
    each,
    spread,
    mean_and_error,
    mean_and_interval,
    shortfalls,
    seeds,
    median_spread,
    median,
)
_TEMPLATES.filters |= {function.__name__: function for function in _FILTERS}


def rendered(template: str) -> str:
    return _TEMPLATES.get_template(template).render(result=result).rstrip("\n") + "\n"


def filled(page: Path) -> str:
    return BLOCK.sub(lambda block: f"{block[1]}\n{rendered(block[2])}\n{block[3]}", page.read_text())
