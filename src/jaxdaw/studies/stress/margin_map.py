"""Draws the margin over each range and each pair of ranges, with a dot for every episode that a stress test played."""

import io
import itertools
import math
import warnings
from typing import Any

import matplotlib
import numpy as np
from jaxtyping import Float
from matplotlib.colors import Normalize, TwoSlopeNorm
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from jaxdaw.errors import printable
from jaxdaw.studies.stress.results import Search, Stress

FORMATS = ("png", "svg", "pdf")
_MOST_RANGES = 4
_MOST_SCENARIOS = 6
_PANEL_INCHES = 2.3
_WIDE = 20
_BROKEN = {"marker": "x", "color": "black", "linewidth": 0.7}
_FIND = {"marker": "*", "facecolor": "gold", "edgecolor": "black", "linewidth": 0.8}


def draw_map(stress: Stress, format: str) -> bytes:
    """Draws the scenarios one above another, and of many only those with the worst places."""
    scenarios = list(dict.fromkeys(place.scenario for place in stress.places))[:_MOST_SCENARIOS]
    sides = [min(len(stress.searches[scenario].ranges), _MOST_RANGES) for scenario in scenarios]
    heights = [max(side * _PANEL_INCHES, 4) for side in sides]
    encoded = io.BytesIO()
    # A name is text, even with dollar signs in it or letters that the font lacks.
    with matplotlib.rc_context({"text.parse_math": False, "font.size": 9}), warnings.catch_warnings(action="ignore"):
        figure = Figure(figsize=(max(heights) + 2, sum(heights)), layout="constrained")
        parts = figure.subfigures(len(scenarios), squeeze=False, height_ratios=heights)[:, 0]
        for part, scenario in zip(parts, scenarios, strict=True):
            _draw_scenario(part, stress, scenario)
        figure.savefig(encoded, format=format, dpi=110)
    return encoded.getvalue()


def _draw_scenario(figure: Any, stress: Stress, scenario: str) -> None:
    search = stress.searches[scenario]
    trials = search.trials
    heights = (trials.returns if trials.margins is None else trials.margins).min(axis=1)
    label = "return" if stress.against is None else printable(f"margin over {stress.against}")
    colours = _colours(heights, is_margin=trials.margins is not None)
    is_broken = (trials.excess > 0).any(axis=(1, 2))
    # The worst episodes are drawn last, so that no other hides them.
    order = np.argsort(-heights)
    finds = [list(find.values.values()) for find in stress.finds if find.scenario == scenario]
    shown = _telling_ranges(search, worst=np.lexsort((heights, ~is_broken)))

    grid = figure.subplots(len(shown), len(shown), sharex="col", squeeze=False)
    dots = None
    for (row, up), (column, across) in itertools.product(enumerate(shown), repeat=2):
        axes = grid[row, column]
        if column > row:
            axes.set_visible(False)
            continue
        x = trials.values[:, across]
        y = heights if row == column else trials.values[:, up]
        dots = axes.scatter(x[order], y[order], c=heights[order], s=14, linewidth=0.2, edgecolor="grey", **colours)
        axes.scatter(x[is_broken], y[is_broken], s=12, **_BROKEN)
        if row == column:
            _scale_margins(axes, heights)
            for find in finds:
                axes.axvline(find[across], color="goldenrod", linewidth=1, zorder=0)
        else:
            axes.scatter([find[across] for find in finds], [find[up] for find in finds], s=160, **_FIND)
        axes.set_ylabel(label if row == column else printable(search.ranges[up]))
        axes.spines[["top", "right"]].set_visible(False)
    for axes, across in zip(grid[-1], shown, strict=True):
        axes.set_xlabel(printable(search.ranges[across]))

    ticks = colours["norm"].inverse(np.linspace(0, 1, 5))
    figure.colorbar(dots, ax=grid, label=label, shrink=0.6, extend="both", ticks=ticks, format="{x:.3g}")
    figure.suptitle(printable(f"{stress.run} in “{scenario}”: one dot an episode"), fontweight="bold")
    keys = {}
    if is_broken.any():
        keys["a limit is broken"] = Line2D([], [], linestyle="", marker="x", color="black")
    if finds:
        keys["a confirmed find"] = Line2D([], [], color="goldenrod", marker="*", markersize=12, mfc="gold", mec="black")
    figure.legend(keys.values(), keys, loc="outside lower center", ncols=2, frameon=False)


def _scale_margins(axes: Any, heights: Float[np.ndarray, " points"]) -> None:
    """On a linear axis, a few disasters would flatten all the other episodes into a line."""
    typical = float(np.median(np.abs(heights)))
    if 0 < _WIDE * typical < np.abs(heights).max():
        axes.set_yscale("symlog", linthresh=10 ** math.ceil(math.log10(typical)))
        axes.yaxis.set_major_formatter("{x:g}")


def _colours(heights: Float[np.ndarray, " points"], *, is_margin: bool) -> dict[str, Any]:
    """A loss is red and a gain is blue. Each has its own scale, so that a disaster does not make all else white."""
    if not is_margin:
        return {"cmap": "viridis", "norm": Normalize(heights.min(), heights.max())}
    typical = float(np.abs(heights).mean()) or 1.0
    losses = heights[heights < 0]
    gains = heights[heights > 0]
    low = np.quantile(losses, 0.1) if losses.size else -typical
    high = np.quantile(gains, 0.75) if gains.size else typical
    return {"cmap": "RdBu", "norm": TwoSlopeNorm(0, low, high)}


def _telling_ranges(search: Search, worst: np.ndarray) -> list[int]:
    """The ranges in which the worst episodes lie closest together, in the scenario's order."""
    values = search.trials.values
    spread = values[worst[: len(worst) // 5]].std(axis=0) / search.scan.values.std(axis=0)
    return sorted(np.argsort(spread)[:_MOST_RANGES].tolist())
