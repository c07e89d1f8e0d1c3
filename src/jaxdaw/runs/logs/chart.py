"""Draws lines against steps as a PNG.

Every run ends with one, and importing matplotlib would take a quarter of a short run's time.
"""

import functools
import importlib.util
import io
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from PIL import Image, ImageColor, ImageDraw, ImageFont

Points = Float[np.ndarray, "count 2"]

# The picture is drawn at twice its size and then halved, which smooths its lines.
_SIZE = (1680, 960)
_LEFT, _TOP, _RIGHT, _BOTTOM = 220, 150, 1620, 830
_MOST_GAPS = 7
_PREFIXES = ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"))


class Mark(NamedTuple):
    points: Points
    colour: str
    kind: str
    """It is `line`, `dotted` for a line with a dot at each point, `faint`, or `area` for a filled outline."""
    label: str | None = None


def chart(title: str, x_label: str, y_label: str, marks: Sequence[Mark]) -> bytes:
    """Points that are not finite are left out."""
    marks = [mark._replace(points=mark.points[np.isfinite(mark.points).all(axis=1)]) for mark in marks]
    x, y = np.concatenate([np.empty((0, 2)), *(mark.points for mark in marks)]).T
    x_limits = (0, 1.03 * x.max(initial=1))
    y_limits = _with_margins(y)

    def place(points: Any) -> list[tuple[float, float]]:
        across = np.interp(points[:, 0], x_limits, (_LEFT, _RIGHT))
        down = np.interp(points[:, 1], y_limits, (_BOTTOM, _TOP))
        return list(zip(across.tolist(), down.tolist(), strict=True))

    image = Image.new("RGB", _SIZE, "white")
    pen = ImageDraw.Draw(image, "RGBA")
    _draw_axes(pen, x_limits, y_limits, place)
    for mark in marks:
        if len(mark.points):
            _draw_mark(pen, mark, place(mark.points))
    _draw_legend(pen, [mark for mark in marks if mark.label])
    pen.text((_LEFT, 45), title, "black", _font(40), anchor="lm")
    pen.text(((_LEFT + _RIGHT) / 2, _BOTTOM + 90), x_label, "black", _font(), anchor="mm")
    upright = Image.new("RGB", (_BOTTOM - _TOP, 50), "white")
    ImageDraw.Draw(upright).text((upright.width / 2, 25), y_label, "black", _font(), anchor="mm")
    image.paste(upright.rotate(90, expand=True), (5, _TOP))
    encoded = io.BytesIO()
    image.reduce(2).save(encoded, "png")
    return encoded.getvalue()


def round_ticks(low: float, high: float) -> list[float]:
    """The multiples, from `low` to `high`, of 1, 2 or 5 times a power of ten."""
    least_gap = (high - low) / _MOST_GAPS
    power = 10.0 ** math.floor(math.log10(least_gap))
    gap = next(size * power for size in (1, 2, 5, 10, 20) if size * power >= least_gap)
    return [count * gap for count in range(math.ceil(low / gap), math.floor(high / gap) + 1)]


def _with_margins(values: Float[np.ndarray, " count"]) -> tuple[float, float]:
    low, high = (float(values.min()), float(values.max())) if values.size else (0, 1)
    # Labels have six digits, which must tell the ticks apart.
    margin = max(0.05 * (high - low), 1e-4 * max(abs(low), abs(high))) or 1
    return low - margin, high + margin


def _draw_axes(pen: Any, x_limits: Any, y_limits: Any, place: Callable[[Any], list[tuple[float, float]]]) -> None:
    for tick in round_ticks(*x_limits):
        ((x, _),) = place(np.array([[tick, 0]]))
        pen.line([(x, _TOP), (x, _BOTTOM + 10)], "#e8e8e8", 2)
        pen.text((x, _BOTTOM + 18), _short(tick), "black", _font(), anchor="ma")
    for tick in round_ticks(*y_limits):
        ((_, y),) = place(np.array([[0, tick]]))
        pen.line([(_LEFT - 10, y), (_RIGHT, y)], "#e8e8e8", 2)
        pen.text((_LEFT - 16, y), _short(tick), "black", _font(), anchor="rm")
    pen.line([(_LEFT, _TOP), (_LEFT, _BOTTOM), (_RIGHT, _BOTTOM)], "black", 2)


def _draw_mark(pen: Any, mark: Mark, points: Sequence[tuple[float, float]]) -> None:
    colour = ImageColor.getrgb(mark.colour)
    if mark.kind == "area":
        if len(points) > 2:
            pen.polygon(points, (*colour, 40))
    elif mark.kind == "faint":
        pen.line(points, (*colour, 60), 2)
    else:
        pen.line(points, colour, 5, joint="curve")
        if mark.kind == "dotted" or len(points) == 1:
            for x, y in points:
                pen.ellipse((x - 7, y - 7, x + 7, y + 7), colour)


def _draw_legend(pen: Any, marks: Sequence[Mark]) -> None:
    x, y = _RIGHT, _TOP - 40
    for mark in reversed(marks):
        pen.text((x, y), mark.label, "black", _font(), anchor="rm")
        x -= pen.textlength(mark.label, _font()) + 16
        box = [(x - 60, y - 12), (x, y - 12), (x, y + 12), (x - 60, y + 12)]
        _draw_mark(pen, mark, box if mark.kind == "area" else [(x - 60, y), (x, y)])
        x -= 110


def _short(value: float) -> str:
    for size, prefix in _PREFIXES:
        if size <= abs(value) < 1000 * size:
            return f"{value / size:g}{prefix}"
    return f"{value:g}"


@functools.cache
def _font(size: int = 32) -> Any:
    """matplotlib's font has many more alphabets than Pillow's."""
    package: Any = importlib.util.find_spec("matplotlib")
    file = Path(package.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf"
    return ImageFont.truetype(str(file), size) if file.exists() else ImageFont.load_default(size)
