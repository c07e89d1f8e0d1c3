"""The learning curve that every run folder gets."""

import io
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from jaxdaw.core.outputs import column_of
from jaxdaw.runs.logs.csv_log import Row

_BLUE = "#2a78d6"
_ORANGE = "#eb6834"
_GREEN = "#1a9e77"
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
    # Imported here because it takes half a second, which only the end of a run should pay.
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    figure = Figure(figsize=(7, 4), dpi=120)
    figure.subplots_adjust(left=0.11, right=0.97, bottom=0.13, top=0.85)
    axes = figure.subplots()
    if not played:
        _plot(axes, metrics, "loss", label="training", colour=_BLUE)
    else:
        if not data:
            _plot(axes, metrics, "episode_return", label="training", colour=_BLUE)
        _plot_evaluations(axes, evaluations, others, main)
    figure.text(0.11, 0.93, title, parse_math=False, size="large")
    axes.set_xlabel("updates" if data else "environment steps")
    axes.set_ylabel("episode return" if played else "loss")
    axes.set_xlim(0, None)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.legend(frameon=False, ncols=4, loc="lower right", bbox_to_anchor=(1, 0.98))
    encoded = io.BytesIO()
    figure.savefig(encoded, format="png")
    return encoded.getvalue()


def _plot_evaluations(axes: Any, evaluations: Sequence[Row], others: Sequence[str], main: str | None) -> None:
    main_line = _plot(axes, evaluations, "return_mean", label=main or "evaluation", colour=_ORANGE, marker=".")
    other_lines = [
        _plot(axes, evaluations, column_of("return_mean", name), label=name, colour=_GREEN, marker=".")
        for name in others
    ]
    if main and others:
        steps, upper = main_line.get_data()
        _, lower = other_lines[0].get_data()
        axes.fill_between(steps, upper, lower, color="grey", alpha=0.15, lw=0, label="gap")


def _plot(axes: Any, rows: Iterable[Row], column: str, *, label: str, colour: str, marker: str = "") -> Any:
    """Draws the mean of a column over seeds, above faint lines for the seeds, and returns the mean's line."""
    by_seed = defaultdict(list)
    by_step = defaultdict(list)
    for row in rows:
        if row.get(column) is not None:
            by_seed[row["seed"]].append((row["step"], row[column]))
            by_step[row["step"]].append(row[column])
    if len(by_seed) > 1:
        for points in list(by_seed.values())[:_MAX_SEED_LINES]:
            seed_steps, values = zip(*points, strict=True)
            axes.plot(seed_steps, values, color=colour, alpha=0.2, linewidth=0.8)
    steps = sorted(by_step)
    means = [np.mean(by_step[step]) for step in steps]
    (line,) = axes.plot(steps, means, color=colour, marker=marker, label=label)
    return line
