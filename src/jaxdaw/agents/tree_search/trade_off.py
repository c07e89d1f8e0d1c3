"""Return against size, on episodes that took no part in choosing the trees."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxdaw.core.outputs import MAIN_POLICY, EvalContext, Outputs, Picture

_EPISODES = 100


class Point(NamedTuple):
    policy: str
    nodes: int
    numbers: int
    mean: float
    error: float
    """The mean's standard error."""
    is_main: bool


def trade_off(context: EvalContext, names: Sequence[str]) -> Outputs:
    """`names` go from small to large. A tree that stands for several sizes is played once."""
    assert context.evaluate is not None
    episodes, points = max(context.episodes, min(_EPISODES, 5 * context.episodes)), {}
    main = context.policies[MAIN_POLICY].forest(context.spaces)
    for name in names:
        if (forest := context.policies[name].forest(context.spaces)).trees not in points:
            returns = np.asarray(context.evaluate(context.policies[name], episodes).returns, float)
            error = returns.std(ddof=1) / episodes**0.5
            points[forest.trees] = Point(name, forest.nodes, forest.numbers, returns.mean(), error, forest == main)
    found = list(points.values())
    lines = [f"{'policy':10}{'nodes':>6}{'numbers':>9}{'return':>11}{'std error':>11}"]
    lines += [
        f"{x.policy:10}{x.nodes:6}{x.numbers:9}{x.mean:11.4g}{x.error:11.2g}{'  main' * x.is_main}" for x in found
    ]
    text = "\n".join([*lines, f"Each played the same {episodes} new episodes.\n"])
    return {"trade_off.txt": text, "trade_off.png": _picture(found, episodes)}


def _picture(points: Sequence[Point], episodes: int) -> Picture:
    # Imported here because it takes half a second, which only the end of a run should pay.
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    canvas = FigureCanvasAgg(figure := Figure(figsize=(6, 3.6), dpi=120, layout="constrained"))
    axes, nodes = figure.subplots(), [point.nodes for point in points]
    means, margins = [point.mean for point in points], [1.96 * point.error for point in points]
    axes.errorbar(nodes, means, margins, color="#2a78d6", marker="o", capsize=3, label="95% interval")
    for point in (point for point in points if point.is_main):
        axes.plot(point.nodes, point.mean, "o", color="#eb6834", markersize=10, zorder=3, label="main")
    axes.set(xlabel="nodes", ylabel=f"mean return over {episodes} new episodes", xticks=nodes)
    axes.set_title("The best tree of each size", loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.legend(frameon=False, loc="lower right")
    canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3]
