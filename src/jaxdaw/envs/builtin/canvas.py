"""Drawing in an environment's own coordinates, with y pointing up."""

from collections.abc import Iterable

import numpy as np
from PIL import Image, ImageDraw

from jaxdaw.core.outputs import Picture

Colour = tuple[int, int, int]
Point = tuple[float, float]

PAPER, INK, FAINT = (250, 250, 247), (40, 44, 52), (190, 194, 200)
BLUE, ORANGE, GREEN = (42, 120, 214), (235, 104, 52), (27, 175, 122)


class Canvas:
    def __init__(self, *, x: Point, y: Point, width: int = 480, colour: Colour = PAPER) -> None:
        self.left, self.top, self.scale = x[0], y[1], width / (x[1] - x[0])
        self.image = Image.new("RGB", (width, round((y[1] - y[0]) * self.scale)), colour)
        self.pen = ImageDraw.Draw(self.image)

    def line(self, points: Iterable[Point], colour: Colour, pixels: int) -> None:
        self.pen.line([self._pixel(point) for point in points], colour, pixels, joint="curve")

    def polygon(self, points: Iterable[Point], colour: Colour) -> None:
        self.pen.polygon([self._pixel(point) for point in points], colour)

    def rectangle(self, left: float, right: float, bottom: float, top: float, colour: Colour) -> None:
        self.polygon([(left, bottom), (right, bottom), (right, top), (left, top)], colour)

    def disc(self, centre: Point, radius: float, colour: Colour) -> None:
        (x, y), pixels = self._pixel(centre), radius * self.scale
        self.pen.ellipse((x - pixels, y - pixels, x + pixels, y + pixels), colour)

    def picture(self) -> Picture:
        return np.asarray(self.image)

    def _pixel(self, point: Point) -> Point:
        return float(point[0] - self.left) * self.scale, float(self.top - point[1]) * self.scale
