"""The learning curve that every run folder gets."""

import io
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from jaxdaw.core.outputs import column_of
from jaxdaw.runs.logs.csv_log import Row

_BLUE, _ORANGE, _GREEN = "#2a78d6", "#eb6834", "#1a9e77"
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
    """A PNG of training and evaluation returns: the mean over seeds, and faintly the seeds themselves.

    `others` names the policies beside the main one. If that has a name too, the gap between them is shaded.
    A run on `data` has no training returns, and if it is not `played` either, its loss is drawn.
    """
    # Imported here because it takes half a second, which only the end of a run should pay.
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    figure = Figure(figsize=(7, 4), dpi=120)
    figure.subplots_adjust(left=0.11, right=0.97, bottom=0.13, top=0.85)
    axes, lines = figure.subplots(), []
    series = [
        (metrics, "episode_return" if played else "loss", "training", _BLUE, ""),
        (evaluations, "return_mean", main or "evaluation", _ORANGE, "."),
        *((evaluations, column_of("return_mean", name), name, _GREEN, ".") for name in others),
    ]
    for rows, column, label, colour, marker in series[int(data) :] if played else series[:1]:
        by_seed, by_step = defaultdict(list), defaultdict(list)
        for row in rows:
            if row[column] is not None:
                by_seed[row["seed"]].append((row["step"], row[column]))
                by_step[row["step"]].append(row[column])
        for points in list(by_seed.values())[:_MAX_SEED_LINES] if len(by_seed) > 1 else ():
            axes.plot(*zip(*points, strict=True), color=colour, alpha=0.2, linewidth=0.8)
        steps = sorted(by_step)
        lines += axes.plot(steps, [np.mean(by_step[step]) for step in steps], color=colour, marker=marker, label=label)
    if main and others:
        (steps, upper), (_, lower) = (line.get_data() for line in lines[1:3])
        axes.fill_between(steps, upper, lower, color="grey", alpha=0.15, lw=0, label="gap")
    figure.text(0.11, 0.93, title, parse_math=False, size="large")
    axes.set(
        xlabel="updates" if data else "environment steps", ylabel="episode return" if played else "loss", xlim=(0, None)
    )
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.legend(frameon=False, ncols=4, loc="lower right", bbox_to_anchor=(1, 0.98))
    encoded = io.BytesIO()
    figure.savefig(encoded, format="png")
    return encoded.getvalue()
