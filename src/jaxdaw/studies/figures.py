"""Draws a chart as SVG or PDF, for a paper or slides."""

import io
import warnings
from typing import Any

import numpy as np

from jaxdaw.errors import printable
from jaxdaw.studies.charts import COLOURS, Chart, Series

_STYLES = {"line": {}, "dashed": {"ls": "--"}, "steps": {"drawstyle": "steps-post"}, "dots": {"ls": "", "marker": "o"}}
_LEGEND_CHARACTERS = 70
_MOST_LEGEND_COLUMNS = 4


def draw(chart: Chart, format: str) -> bytes:
    """Draws as many of a chart's runs as there are colours, as the page does when it opens."""
    # Imported here because it takes half a second, which a report without figure files need not pay.
    import matplotlib
    from matplotlib.figure import Figure

    visible = [series for series in chart.series if series.rank < len(COLOURS)]
    names = [printable(series.name) for series in visible]
    encoded = io.BytesIO()
    # A name is text, even with dollar signs in it or letters that the font lacks.
    with (
        matplotlib.rc_context({"text.parse_math": False, "pdf.fonttype": 42}),
        warnings.catch_warnings(action="ignore"),
    ):
        figure = Figure(figsize=(6.4, 4.4), layout="constrained")
        axes = figure.subplots()
        lines = [_plot(axes, series) for series in visible]
        axes.set(title=printable(chart.title), xlabel=printable(chart.x_label), ylabel=chart.y_label)
        _format_x_axis(axes, chart)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
        columns = _legend_columns(names)
        figure.legend(lines, names, loc="outside lower center", ncols=columns, frameon=False, fontsize="small")
        figure.savefig(encoded, format=format)
    return encoded.getvalue()


def _plot(axes: Any, series: Series) -> Any:
    """Draws a series with its band, and returns its line."""
    x = np.array(series.x, float)
    y = np.array(series.y, float)
    colour = COLOURS[series.rank]
    style = {"marker": "o" if len(x) == 1 else "", "color": colour} | _STYLES[series.style]
    (line,) = axes.plot(x, y, **style)
    if series.low:
        low = np.array(series.low, float)
        high = np.array(series.high, float)
        step = "post" if series.style == "steps" else None
        axes.fill_between(x, low, high, color=colour, alpha=0.15, lw=0, step=step)
    return line


def _format_x_axis(axes: Any, chart: Chart) -> None:
    from matplotlib.ticker import EngFormatter

    if chart.log_x:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter("")
    elif chart.ticks:
        axes.set_xticks(range(len(chart.ticks)), list(map(printable, chart.ticks)))
    elif axes.get_xlim()[1] > 1e4:
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def _legend_columns(names: list[str]) -> int:
    column_width = max(map(len, names), default=1) + 6
    return max(1, min(_MOST_LEGEND_COLUMNS, _LEGEND_CHARACTERS // column_width))
