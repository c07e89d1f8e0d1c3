"""A table and a picture of return against size, from episodes that took no part in choosing the trees."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxdaw.core.outputs import MAIN_POLICY, EvalContext, Outputs, Picture
from jaxdaw.networks.trees.plain import Node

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
    """Plays the named policies, which go from small to large. A tree that stands for several sizes is played once."""
    assert context.evaluate is not None
    episodes = max(context.episodes, min(_EPISODES, 5 * context.episodes))
    main = context.policies[MAIN_POLICY].forest(context.spaces)
    by_trees: dict[tuple[Node, ...], Point] = {}
    for name in names:
        policy = context.policies[name]
        forest = policy.forest(context.spaces)
        if forest.trees in by_trees:
            continue
        returns = np.asarray(context.evaluate(policy, episodes).returns, float)
        by_trees[forest.trees] = Point(
            policy=name,
            nodes=forest.nodes,
            numbers=forest.numbers,
            mean=returns.mean(),
            error=returns.std(ddof=1) / episodes**0.5,
            is_main=forest == main,
        )
    points = list(by_trees.values())
    return {"trade_off.txt": _table(points, episodes), "trade_off.png": _picture(points, episodes)}


def _table(points: Sequence[Point], episodes: int) -> str:
    lines = [f"{'policy':10}{'nodes':>6}{'numbers':>9}{'return':>11}{'std error':>11}"]
    for point in points:
        mark = "  main" if point.is_main else ""
        lines.append(f"{point.policy:10}{point.nodes:6}{point.numbers:9}{point.mean:11.4g}{point.error:11.2g}{mark}")
    lines.append(f"Each played the same {episodes} new episodes.\n")
    return "\n".join(lines)


def _picture(points: Sequence[Point], episodes: int) -> Picture:
    # Importing matplotlib takes half a second, which only the end of a run should pay.
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 3.6), dpi=120, layout="constrained")
    canvas = FigureCanvasAgg(figure)
    axes = figure.subplots()
    nodes = [point.nodes for point in points]
    means = [point.mean for point in points]
    margins = [1.96 * point.error for point in points]
    axes.errorbar(nodes, means, margins, color="#2a78d6", marker="o", capsize=3, label="95% interval")
    for point in points:
        if point.is_main:
            axes.plot(point.nodes, point.mean, "o", color="#eb6834", markersize=10, zorder=3, label="main")
    axes.set(xlabel="nodes", ylabel=f"mean return over {episodes} new episodes", xticks=nodes)
    axes.set_title("The best tree of each size", loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.legend(frameon=False, loc="lower right")
    canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3]
