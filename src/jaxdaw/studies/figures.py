"""Draws charts with matplotlib, singly or as the panels of one figure."""

import contextlib
import io
import math
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxdaw.errors import printable
from jaxdaw.studies.charts import COLOURS, Chart, Series

if TYPE_CHECKING:
    # matplotlib takes half a second to import, which a report without figure files need not pay.
    from matplotlib.figure import Figure

Grid = Sequence[Sequence[Chart | None]]

_STYLES = {"line": {}, "dashed": {}, "steps": {"drawstyle": "steps-post"}, "dots": {"ls": "", "marker": "o"}}
_DASHES = ("--", ":", "-.")
# Without its date, a figure that is drawn again is the same file.
_METADATA = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_MOST_DECADES = 8
_MOST_LEGEND_COLUMNS = 6
# The widths of a paper's column and page, in inches.
_COLUMN = 3.3
_PAGE = 6.75


class _Neighbours(NamedTuple):
    """The panels around one, whose words it need not repeat."""

    above: list[Chart]
    below: list[Chart]
    left: list[Chart]


def draw(chart: Chart, format: str) -> bytes:
    """Draws as many of a chart's runs as the page does when it opens."""
    return encoded(_figure([[chart]], width=6.4, panel_height=4.2, points=10), format)


def paper_figure(grid: Grid) -> "Figure":
    """Draws one panel as wide as a paper's column, or several as wide as its page, in type of 8 points."""
    columns = len(grid[0])
    width = _COLUMN if columns == 1 else max(_PAGE, 1.4 * columns)
    return _figure(grid, width=width, panel_height=0.55 + 0.58 * width / columns, points=8)


def encoded(figure: "Figure", format: str) -> bytes:
    content = io.BytesIO()
    with _styled():
        figure.savefig(content, format=format, dpi=300, metadata=_METADATA.get(format))
    return content.getvalue()


@contextlib.contextmanager
def _styled(**more: Any) -> Iterator[None]:
    import matplotlib

    # A name is text, even with dollar signs in it or letters that the font lacks.
    style: Any = {"text.parse_math": False, "text.usetex": False, "pdf.fonttype": 42, "svg.hashsalt": "jaxdaw"}
    with matplotlib.rc_context(style | more), warnings.catch_warnings(action="ignore"):
        yield


def _figure(grid: Grid, *, width: float, panel_height: float, points: float) -> "Figure":
    from matplotlib.figure import Figure

    characters = int(135 * width / points)
    across = int(0.75 * characters / len(grid[0]))
    visible = [series for row in grid for chart in row if chart for series in _visible(chart)]
    dashed = dict.fromkeys(series.policy for series in visible if series.style == "dashed")
    dashes = {policy: _DASHES[index % len(_DASHES)] for index, policy in enumerate(dashed)}
    sizes = {
        "font.size": points,
        "axes.titlesize": points,
        "xtick.labelsize": points - 1,
        "ytick.labelsize": points - 1,
    }
    with _styled(**sizes, **{"lines.linewidth": points / 6, "lines.markersize": points / 2}):
        figure = Figure(figsize=(width, panel_height * len(grid)), layout="constrained")
        scales: dict[str, Any] = {}
        for place, (chart, neighbours) in _panels(grid).items():
            axes = figure.add_subplot(len(grid), len(grid[0]), place, sharey=scales.get(chart.scale))
            scales.setdefault(chart.scale, axes)
            _fill(axes, chart, dashes, across)
            _label(axes, chart, neighbours, across=across, up=int(110 * panel_height / points))
        _limit_decades(figure)
        _add_legend(figure, _legend_entries(visible, dashes), characters, points)
    return figure


def _panels(grid: Grid) -> dict[int, tuple[Chart, _Neighbours]]:
    """Numbers the panels as matplotlib does."""
    panels = {}
    for row, charts in enumerate(grid):
        for column, chart in enumerate(charts):
            if chart is not None:
                upright = [others[column] for others in grid]
                sides = (list(filter(None, side)) for side in (upright[:row], upright[row + 1 :], charts[:column]))
                panels[row * len(charts) + column + 1] = chart, _Neighbours(*sides)
    return panels


def _label(axes: Any, chart: Chart, neighbours: _Neighbours, *, across: int, up: int) -> None:
    """`across` and `up` are the characters that fit along each side."""
    above, below, left = neighbours
    if not any(other.title == chart.title and other.y_label != chart.y_label for other in above):
        axes.set_title(_wrapped(chart.title, across + 3))
    if not any(other.x_label == chart.x_label for other in below):
        axes.set_xlabel(_wrapped(chart.x_label, across))
    if not left:
        axes.set_ylabel(_wrapped(chart.y_label, up))
    axes.tick_params(labelleft=not any(other.scale == chart.scale for other in left))


def _visible(chart: Chart) -> list[Series]:
    return [series for series in chart.series if series.rank < len(COLOURS)]


def _fill(axes: Any, chart: Chart, dashes: dict[str, str], characters: int) -> None:
    for series in _visible(chart):
        _plot(axes, series, _style(series, dashes))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25, linewidth=0.5)
    _format_x_axis(axes, chart)
    if chart.log_y:
        axes.set_yscale("log", nonpositive="mask")
        axes.yaxis.set_major_formatter(lambda value, _: "10" + f"{math.log10(value):z.0f}".translate(_SUPERSCRIPTS))
        axes.yaxis.set_minor_formatter("")
    else:
        axes.ticklabel_format(axis="y", useOffset=False, useMathText=False)
    notes = "\n".join(_wrapped(note, characters) for note in chart.notes)
    axes.text(0.98, 0.02, notes, transform=axes.transAxes, ha="right", va="bottom", size="x-small", in_layout=False)


def _style(series: Series, dashes: dict[str, str]) -> dict[str, Any]:
    line = dashes[series.policy] if series.style == "dashed" else "-"
    return {"color": series.shade, "ls": line, "marker": "o" if len(series.x) == 1 else ""} | _STYLES[series.style]


def _plot(axes: Any, series: Series, style: dict[str, Any]) -> None:
    """Draws a series over its band, or over its seeds."""
    x = np.array(series.x, float)
    axes.plot(x, np.array(series.y, float), alpha=0.7 if series.style == "dots" else 1, zorder=3, **style)
    for seed in series.seeds:
        axes.plot(x, np.array(seed, float), alpha=0.4, linewidth=0.6, markersize=2, **style)
    if series.low:
        low = np.array(series.low, float)
        high = np.array(series.high, float)
        step = "post" if series.style == "steps" else None
        axes.fill_between(x, low, high, color=series.shade, alpha=0.15, lw=0, step=step)


def _format_x_axis(axes: Any, chart: Chart) -> None:
    from matplotlib.ticker import EngFormatter

    if chart.log_x:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter("")
    elif any(chart.ticks):
        axes.set_xticks(range(len(chart.ticks)), list(map(printable, chart.ticks)))
    elif chart.ticks:
        axes.set(xticks=[], xlim=(-0.7, len(chart.ticks) - 0.3))
    elif axes.dataLim.xmin >= 0 and axes.dataLim.xmax > 2000:
        axes.set_xlim(left=0)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def _limit_decades(figure: "Figure") -> None:
    """Keeps a vanishing gradient from flattening the others, and gives a level one some powers of ten to be read by."""
    for axes in figure.axes:
        if axes.get_yscale() == "log":
            alike = axes.get_shared_y_axes().get_siblings(axes)
            top = math.ceil(math.log10(max(each.dataLim.ymax for each in alike)))
            bottom = math.floor(math.log10(min(each.dataLim.minposy for each in alike)))
            axes.set_ylim(10.0 ** np.clip(bottom, top - _MOST_DECADES, top - 1), 10.0**top)


def _legend_entries(visible: Sequence[Series], dashes: dict[str, str]) -> list[tuple[str, dict[str, Any]]]:
    """Names each method's colour once, and then each policy's kind of line."""
    entries = [(series.name, _style(series, dashes)) for series in visible if not series.method]
    in_order = sorted(visible, key=lambda series: series.colour or 0)
    entries += {series.method: {"color": series.shade} for series in in_order if series.method}.items()
    policies = {series.policy: {"color": "#555", "ls": dashes.get(series.policy, "-")} for series in visible}
    return entries + [(policy, style) for policy, style in policies.items() if policy]


def _add_legend(
    figure: "Figure", entries: Sequence[tuple[str, dict[str, Any]]], characters: int, points: float
) -> None:
    """Puts the legend above the panels, and makes the figure taller by as much."""
    from matplotlib.lines import Line2D

    names = [_wrapped(name, characters - 8) for name, _ in entries]
    widest = max((len(line) for name in names for line in name.splitlines()), default=1) + 6
    most_columns = np.clip(characters // widest, 1, _MOST_LEGEND_COLUMNS)
    rows = max(math.ceil(len(names) / most_columns), 1)
    handles = [Line2D([], [], **style) for _, style in entries]
    columns = max(math.ceil(len(names) / rows), 1)
    figure.legend(handles, names, loc="outside upper center", ncols=columns, frameon=False, columnspacing=1.5)
    lines = rows + sum(name.count("\n") for name in names)
    figure.set_figheight(figure.get_figheight() + (1 + 1.5 * lines) * points / 72)


def _wrapped(text: str, characters: int) -> str:
    return "\n".join(textwrap.fill(printable(line), characters) for line in text.split("\n"))
