"""Drawing in an environment's own coordinates, with y pointing up."""

from collections.abc import Iterable

import numpy as np
from PIL import Image, ImageDraw

from jaxdaw.core.outputs import Picture

Colour = tuple[int, int, int]
Point = tuple[float, float]

PAPER = (250, 250, 247)
INK = (40, 44, 52)
FAINT = (190, 194, 200)
BLUE = (42, 120, 214)
ORANGE = (235, 104, 52)
GREEN = (27, 175, 122)


class Canvas:
    """A picture, `width` pixels wide, of the region between the limits `x` and `y`."""

    def __init__(self, *, x: Point, y: Point, width: int = 480, colour: Colour = PAPER) -> None:
        left, right = x
        bottom, top = y
        self.left = left
        self.top = top
        self.scale = width / (right - left)
        self.image = Image.new("RGB", (width, round((top - bottom) * self.scale)), colour)
        self.pen = ImageDraw.Draw(self.image)

    def line(self, points: Iterable[Point], colour: Colour, pixels: int) -> None:
        self.pen.line([self._pixel(point) for point in points], colour, pixels, joint="curve")

    def polygon(self, points: Iterable[Point], colour: Colour) -> None:
        self.pen.polygon([self._pixel(point) for point in points], colour)

    def rectangle(self, left: float, right: float, bottom: float, top: float, colour: Colour) -> None:
        self.polygon([(left, bottom), (right, bottom), (right, top), (left, top)], colour)

    def disc(self, centre: Point, radius: float, colour: Colour) -> None:
        x, y = self._pixel(centre)
        pixels = radius * self.scale
        self.pen.ellipse((x - pixels, y - pixels, x + pixels, y + pixels), colour)

    def picture(self) -> Picture:
        return np.asarray(self.image)

    def _pixel(self, point: Point) -> Point:
        return float(point[0] - self.left) * self.scale, float(self.top - point[1]) * self.scale
