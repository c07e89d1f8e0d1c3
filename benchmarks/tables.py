"""Fills the marked blocks of the docs from the templates in `tables/` and the files in `results/`."""

import json
import math
import re
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import jinja2
from measurement import ROOT, Figures, result_path

TEMPLATES = ROOT / "benchmarks" / "tables"
PAGES = (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))
BLOCK = re.compile(r"(<!-- benchmarks/tables/(\S+) -->\n).*?(<!-- end -->)", re.S)


def number(value: float, decimals: int | None = None) -> str:
    """By default with three significant digits, or all that stand before the point."""
    if decimals is None:
        decimals = max(0, 2 - math.floor(math.log10(abs(float(f"{value:.3g}"))))) if value else 0
    return f"{value:z,.{decimals}f}"


def mean(values: Iterable[float], decimals: int | None = None) -> str:
    return number(statistics.fmean(values), decimals)


def span(values: Sequence[float], decimals: int | None = None) -> str:
    return " to ".join(dict.fromkeys(number(each, decimals) for each in (min(values), max(values))))


def each(values: Iterable[float], decimals: int | None = None) -> str:
    return ", ".join(number(value, decimals) for value in values)


def spread(values: Sequence[float], decimals: int | None = None, centre: Any = statistics.fmean) -> str:
    middle, ends = number(centre(values), decimals), span(values, decimals)
    return middle if middle == ends else f"{middle} ({ends})"


def median_spread(values: Sequence[float], decimals: int | None = None) -> str:
    return spread(values, decimals, statistics.median)


def median(values: Iterable[float], decimals: int | None = None) -> str:
    return number(statistics.median(values), decimals)


_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(TEMPLATES), undefined=jinja2.StrictUndefined, trim_blocks=True
)
_TEMPLATES.filters |= {f.__name__: f for f in (number, mean, span, each, spread, median_spread, median)}


def rendered(template: str) -> str:
    """In a template, `result(NAME, ...)` gives figures, and `cpus()` the machines of those that it has read so far."""
    cpus: dict[str, None] = {}

    def result(*name: object) -> Figures:
        record = json.loads(result_path(" ".join(map(str, name))).read_text())
        cpus[record["machine"]["cpu"]] = None
        return record["figures"]

    return _TEMPLATES.get_template(template).render(result=result, cpus=lambda: " or ".join(cpus)).rstrip("\n") + "\n"


def filled(page: Path) -> str:
    return BLOCK.sub(lambda block: f"{block[1]}\n{rendered(block[2])}\n{block[3]}", page.read_text())
