"""Writes the table of methods by tasks, as Markdown or LaTeX."""

import math
import statistics
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from jaxdaw.errors import unknown
from jaxdaw.studies.charts import policy_label
from jaxdaw.studies.comparison import grouped
from jaxdaw.studies.methods import Legend
from jaxdaw.studies.paper.cells import Cell, cells_of, place_of
from jaxdaw.studies.paper.escaping import for_latex, for_markdown
from jaxdaw.studies.paper.quantities import PARAMETERS, final_numbers
from jaxdaw.studies.records import MAIN
from jaxdaw.studies.wording import counted

FORMATS = {".md": "markdown", ".tex": "latex"}

_CAUTIONS: dict[str, Callable[[Cell], bool]] = {
    "Some seeds diverged, and count as the lowest return logged on the task.": lambda cell: bool(cell.failed),
    "Training is unfinished.": lambda cell: not all(run.is_over for run in cell.runs),
    "It breaks a limit.": lambda cell: not all(kept for run in cell.runs for kept in run.keeps.values()),
    "The returns are those of a learned simulator.": lambda cell: any(run.is_simulated for run in cell.runs),
}


class _Dialect(NamedTuple):
    """How a format writes the parts of a table."""

    text: Callable[[str], str]
    number: Callable[[str], str]
    """It takes digits with signs, commas and `±`."""
    raised: str
    dash: str
    whole: Callable[[list[list[str]], str], str]
    """It takes the rows, of which the first is the header, and the caption."""


def method_table(legend: Legend, format: str) -> str:
    if format not in _DIALECTS:
        raise unknown("format of a table", format, _DIALECTS)
    dialect = _DIALECTS[format]
    cells = cells_of(legend)
    decimals = {task: _decimals(column) for task, column in grouped(cells, lambda cell: cell.task).items()}
    cautions = [caution for caution, applies in _CAUTIONS.items() if any(map(applies, cells))]
    marks = dict(zip(cautions, "abcd", strict=False))
    counts = {len(cell.scores(policy)) for cell in cells for policy in cell.policies} - {0}

    def entry(cell: Cell | None, policy: str) -> str:
        if cell is None:
            return dialect.dash
        scores = cell.scores(policy)
        text = dialect.number(_mean_and_spread(scores, decimals[cell.task])) if scores else dialect.dash
        if scores and len(counts) > 1:
            text += f" ({len(scores)})"
        own = [mark for caution, mark in marks.items() if _CAUTIONS[caution](cell)]
        return text + dialect.raised.format(",".join(own)) if own else text

    rows = [["Method", "Parameters", *(dialect.text(legend.titles[task]) for task in decimals)]]
    by_method = grouped(cells, lambda cell: cell.method)
    for method in sorted(by_method, key=place_of):
        by_task = {cell.task: cell for cell in by_method[method]}
        policies = list(dict.fromkeys(policy for cell in by_task.values() for policy in cell.policies))
        for policy in policies:
            name = ": ".join(filter(None, (method.name, policy_label(policy, policies))))
            parameters = _parameters(by_method[method], dialect) if policy == MAIN else ""
            rows.append([dialect.text(name), parameters, *(entry(by_task.get(task), policy) for task in decimals)])
    notes = [dialect.raised.format(mark) + caution for caution, mark in marks.items()]
    return dialect.whole(rows, " ".join([_caption(counts), *notes]))


def _caption(counts: set[int]) -> str:
    if counts == {1}:
        scores = "Final return of one seed, which says nothing of the spread."
    elif len(counts) == 1:
        scores = f"Final return: the mean and standard deviation over {counted(min(counts), 'seed')}."
    else:
        scores = "Final return: the mean and standard deviation over seeds, with their number in brackets."
    return f"{scores} Parameters are those of the policy, as a range where they vary."


def _mean_and_spread(scores: Sequence[float], decimals: int) -> str:
    mean = f"{statistics.fmean(scores):z,.{decimals}f}"
    return mean if len(scores) == 1 else f"{mean} ± {statistics.stdev(scores):,.{decimals}f}"


def _decimals(column: Sequence[Cell]) -> int:
    """Gives the largest mean three digits, and more if the differences in the column would not show otherwise."""
    by_row = [scores for cell in column for policy in cell.policies if (scores := cell.scores(policy))]
    largest = max((abs(statistics.fmean(scores)) for scores in by_row), default=0)
    if not largest:
        return 2
    decimals = 2 - math.floor(math.log10(largest))
    if span := np.ptp(np.concatenate(by_row)):
        decimals = np.clip(-math.floor(math.log10(span)), decimals, decimals + 4)
    return max(int(decimals), 0)


def _parameters(cells: Sequence[Cell], dialect: _Dialect) -> str:
    counts = np.concatenate([final_numbers(run)[PARAMETERS].history.values[0] for cell in cells for run in cell.runs])
    known = counts[np.isfinite(counts)]
    ends = sorted({known.min(), known.max()}) if known.size else []
    return dialect.dash.join(dialect.number(f"{end:,.0f}") for end in ends) or dialect.dash


def _markdown(rows: list[list[str]], caption: str) -> str:
    header, *body = rows
    alignment = [":--", *["--:"] * (len(header) - 1)]
    lines = [f"| {' | '.join(row)} |" for row in (header, alignment, *body)]
    return "\n".join([*lines, "", caption, ""])


def _latex(rows: list[list[str]], caption: str) -> str:
    header, *body = (" & ".join(row) + r" \\" for row in rows)
    lines = [
        r"% This table needs \usepackage{booktabs}.",
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{caption}}}",
        rf"\begin{{tabular}}{{l{'r' * (len(rows[0]) - 1)}}}",
        r"\toprule",
        header,
        r"\midrule",
        *body,
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join([*lines, ""])


def _as_maths(number: str) -> str:
    return "$" + number.replace(",", "{,}").replace("±", r"\pm") + "$"


_DIALECTS = {
    "markdown": _Dialect(for_markdown, str, "<sup>{}</sup>", "\N{EN DASH}", _markdown),
    "latex": _Dialect(for_latex, _as_maths, r"\textsuperscript{{{}}}", "--", _latex),
}
