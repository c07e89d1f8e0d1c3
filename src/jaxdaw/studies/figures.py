"""Charts as SVG or PDF, for a paper or slides."""

import io
import warnings

import numpy as np

from jaxdaw.errors import printable
from jaxdaw.studies.charts import COLOURS, Chart

_STYLES = {"line": {}, "dashed": {"ls": "--"}, "steps": {"drawstyle": "steps-post"}, "dots": {"ls": "", "marker": "o"}}


def draw(chart: Chart, format: str) -> bytes:
    """Like the page at first, it shows as many runs as there are colours."""
    # Imported here because it takes half a second, which a report without figure files need not pay.
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    encoded, visible = io.BytesIO(), [series for series in chart.series if series.rank < len(COLOURS)]
    # A name is text, even with dollar signs in it or letters that the font lacks.
    with (
        matplotlib.rc_context({"text.parse_math": False, "pdf.fonttype": 42}),
        warnings.catch_warnings(action="ignore"),
    ):
        figure = Figure(figsize=(6.4, 4.4), layout="constrained")
        axes, lines = figure.subplots(), []
        for series in visible:
            x, y, low, high = (np.array(each, float) for each in (series.x, series.y, series.low, series.high))
            style = {"marker": "o" if len(x) == 1 else "", "color": COLOURS[series.rank]} | _STYLES[series.style]
            lines += axes.plot(x, y, **style)
            if low.size:
                step = "post" if series.style == "steps" else None
                axes.fill_between(x, low, high, color=COLOURS[series.rank], alpha=0.15, lw=0, step=step)
        axes.set(title=printable(chart.title), xlabel=printable(chart.x_label), ylabel=chart.y_label)
        if chart.log_x:
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter("{x:g}")
            axes.xaxis.set_minor_formatter("")
        elif chart.ticks:
            axes.set_xticks(range(len(chart.ticks)), list(map(printable, chart.ticks)))
        elif axes.get_xlim()[1] > 1e4:
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
        names = [printable(series.name) for series in visible]
        columns = max(1, min(4, 70 // (max(map(len, names), default=1) + 6)))
        figure.legend(lines, names, loc="outside lower center", ncols=columns, frameon=False, fontsize="small")
        figure.savefig(encoded, format=format)
    return encoded.getvalue()
