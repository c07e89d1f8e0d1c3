"""Draws the README's picture from the stored result of the worked example."""

import json
from typing import Any

from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch
from measurement import ROOT, result_path

PICTURE = ROOT / "docs/pictures/heating.png"
INK = "#1f2328"
MUTED = "#59636e"
AHEAD = "#1a7f37"
BEHIND = "#cf222e"
ENVIRONMENT = """\
class House(gymnasium.Env):
    # sees: hour, indoors,
    #       outdoors, price
    # does: off, low, high
    # pays: cost + discomfort

def thermostat(observation):
    # the rule in use"""


def draw() -> None:
    example = json.loads(result_path("deciding example").read_text())["figures"]
    figure = Figure(figsize=(11.4, 2.9), dpi=130)
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, 114), ylim=(29, 0))
    axes.set_axis_off()

    def write(x: float, y: float, text: str, **style: Any) -> None:
        axes.text(x, y, text, **{"va": "top", "size": 10, "color": INK} | style)

    cards = {
        "Your environment": (1, 28),
        f"A tree of {example['nodes']} nodes": (34, 41),
        "Its margin over your rule": (80, 33),
    }
    for title, (left, width) in cards.items():
        axes.add_patch(FancyBboxPatch((left, 1), width, 27, "round,pad=0,rounding_size=1", fc="#f6f8fa", ec="#d1d9e0"))
        write(left + 2, 3, title, size=12, weight="bold")
    for left in (29.7, 75.7):
        axes.annotate("", (left + 3.6, 14.5), (left, 14.5), arrowprops={"arrowstyle": "-|>", "color": MUTED, "lw": 2})
    for left, lines in ((3, ENVIRONMENT.splitlines()), (36, example["tree"].splitlines())):
        step = min(1.9, 20 / len(lines))
        for row, line in enumerate(lines):
            write(left, 8 + step * row, line, family="monospace", va="baseline", size=min(10, 6 * step))
    for row, (scenario, returns) in enumerate(example["returns"].items()):
        (rule,) = returns["thermostat"]
        tree, low, high = returns["tree"]
        top = 7.5 + 5.6 * row
        write(82, top, scenario, size=11)
        write(82, top + 2.2, f"{tree:.1f} against {rule:.1f}", size=9, color=MUTED)
        write(111, top, f"{tree - rule:+.1f}", size=12, weight="bold", ha="right", color=AHEAD if low > 0 else BEHIND)
        write(111, top + 2.2, f"{low:+.1f} to {high:+.1f}", size=9, ha="right", color=MUTED)
    write(82, 25, "Mean return of a day, with 95% intervals", size=9, color=MUTED)
    figure.savefig(PICTURE, metadata={"Software": None})
