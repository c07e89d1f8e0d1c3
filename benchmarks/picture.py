"""Draws the README's picture from the stored result of the worked example."""

import json
from typing import Any

from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch
from measurement import ROOT, result_path

from jaxdaw.settings.scenarios import read_scenarios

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
    scenarios = read_scenarios(ROOT / "examples/heating/scenarios.yaml")
    figure = Figure(figsize=(11.4, 3.5), dpi=130)
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, 114), ylim=(35, 0))
    axes.set_axis_off()

    def write(x: float, y: float, text: str, **style: Any) -> None:
        axes.text(x, y, text, **{"va": "top", "size": 10, "color": INK} | style)

    cards = {
        "Your environment": (1, 28),
        f"A tree of {example['nodes']} nodes": (34, 41),
        "Its margin over your rule": (80, 33),
    }
    for title, (left, width) in cards.items():
        axes.add_patch(FancyBboxPatch((left, 1), width, 33, "round,pad=0,rounding_size=1", fc="#f6f8fa", ec="#d1d9e0"))
        write(left + 2, 3, title, size=12, weight="bold")
    for left in (29.7, 75.7):
        axes.annotate("", (left + 3.6, 17.5), (left, 17.5), arrowprops={"arrowstyle": "-|>", "color": MUTED, "lw": 2})
    for left, lines in ((3, ENVIRONMENT.splitlines()), (36, example["tree"].splitlines())):
        step = min(1.9, 26 / len(lines))
        for row, line in enumerate(lines):
            write(left, 8 + step * row, line, family="monospace", va="baseline", size=min(10, 6 * step))
    for row, (scenario, returns) in enumerate(example["returns"].items()):
        (rule,) = returns["thermostat"]
        tree, low, high = returns["tree"]
        top = 7.2 + 4.7 * row
        colour = AHEAD if low > 0 else BEHIND if high < 0 else MUTED
        note = ", held out" if scenarios[scenario].held_out else ""
        write(82, top, scenario, size=11)
        write(82, top + 2, f"{tree:.1f} against {rule:.1f}{note}", size=9, color=MUTED)
        write(111, top, f"{tree - rule:+.2f}", size=12, weight="bold", ha="right", color=colour)
        write(111, top + 2, f"{low:+.2f} to {high:+.2f}", size=9, ha="right", color=MUTED)
    write(82, 31.2, "Mean return of a day, with 95% intervals", size=9, color=MUTED)
    figure.savefig(PICTURE, metadata={"Software": None})
