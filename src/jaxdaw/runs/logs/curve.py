"""The learning curve that every run folder gets."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from jaxdaw.core.outputs import column_of
from jaxdaw.runs.logs.chart import Mark, chart
from jaxdaw.runs.logs.csv_log import Row

_BLUE = "#2a78d6"
_ORANGE = "#eb6834"
_GREEN = "#1a9e77"
_GREY = "#808080"
_MAX_SEED_LINES = 16


def learning_curve(
    title: str,
    metrics: Iterable[Row],
    evaluations: Sequence[Row],
    others: Sequence[str],
    main: str | None,
    *,
    data: bool = False,
    played: bool = True,
) -> bytes:
    """Returns a PNG of training and evaluation returns: the mean over seeds, and faintly the seeds themselves.

    `others` names the policies beside the main one. If that has a name too, the gap between them is shaded.
    A run on `data` has no training returns, and if it is not `played` either, its loss is drawn.
    """
    x_label = "updates" if data else "environment steps"
    if not played:
        return chart(title, x_label, "loss", _lines(metrics, "loss", "training", _BLUE, "line"))
    training = [] if data else _lines(metrics, "episode_return", "training", _BLUE, "line")
    return chart(title, x_label, "episode return", training + _evaluation_marks(evaluations, others, main))


def _evaluation_marks(evaluations: Sequence[Row], others: Sequence[str], main: str | None) -> list[Mark]:
    marks = _lines(evaluations, "return_mean", main or "evaluation", _ORANGE, "dotted")
    of_others = [_lines(evaluations, column_of("return_mean", name), name, _GREEN, "dotted") for name in others]
    gap = []
    if main and others:
        outline = np.concatenate([marks[-1].points, of_others[0][-1].points[::-1]])
        gap = [Mark(outline, _GREY, "area", "gap")]
    return marks + [mark for lines in of_others for mark in lines] + gap


def _lines(rows: Iterable[Row], column: str, label: str, colour: str, kind: str) -> list[Mark]:
    """Faint lines for the seeds, and last the mean of the column over them."""
    by_seed = defaultdict(list)
    by_step = defaultdict(list)
    for row in rows:
        if row.get(column) is not None:
            by_seed[row["seed"]].append((row["step"], row[column]))
            by_step[row["step"]].append(row[column])
    shown = list(by_seed.values())[:_MAX_SEED_LINES] if len(by_seed) > 1 else []
    seeds = [Mark(np.array(points, float), colour, "faint") for points in shown]
    means = [(step, np.mean(by_step[step])) for step in sorted(by_step)]
    return [*seeds, Mark(np.array(means, float).reshape(-1, 2), colour, kind, label)]
