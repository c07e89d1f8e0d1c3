"""Pictures of the maze: where a policy walks, and what it prefers everywhere."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from jaxdaw.core.outputs import Picture
from jaxdaw.envs.builtin.canvas import INK, Canvas, Colour
from jaxdaw.envs.builtin.maze_layout import Layout

SIDE = 500
CELLS = 25
_LEGEND_HEIGHT = 36
_WALL = (205, 208, 214)
_WHITE = (255, 255, 255)
_START = (213, 62, 30)
_GOAL = (20, 150, 100)
_END = (84, 39, 143)
_BEST = (255, 226, 80)
_WORST = (110, 155, 230)
_START_RADIUS = 0.012
_ARROW = np.array([0.3, -0.2 + 0.18j, -0.2 - 0.18j])


def walker(layout: Layout, goal_radius: float, position: np.ndarray) -> Picture:
    canvas = _maze(layout, goal_radius)
    canvas.disc(tuple(position), _START_RADIUS, _START)
    return canvas.picture()


def path(layout: Layout, goal_radius: float, points: Sequence[np.ndarray]) -> Picture:
    """Draws a walk, whose colour fades from that of its start to that of its end."""
    canvas = _maze(layout, goal_radius)
    colours = _blend(_START, _END, np.linspace(0, 1, len(points)))
    for (start, end), colour in zip(itertools.pairwise(points), colours.tolist(), strict=False):
        canvas.line([tuple(start), tuple(end)], tuple(colour), 3)
    canvas.disc(tuple(points[0]), _START_RADIUS, _START)
    canvas.disc(tuple(points[-1]), _START_RADIUS, _END)
    legend = {"wall": _WALL, "start": _START, f"after {len(points) - 1:,} steps": _END, "goal": _GOAL}
    return _with_legend(canvas, legend)


def action_map(
    layout: Layout, goal_radius: float, score_actions: Callable[[Sequence[np.ndarray]], np.ndarray]
) -> Picture:
    """Draws a grid over the rooms. Each cell has a wedge towards each action, coloured from its worst to its best."""
    low, high = _view(layout)
    middles = low + (high - low) * (np.arange(CELLS) + 0.5) / CELLS
    scores = score_actions([np.array([x, y]) for y in middles[::-1] for x in middles]).reshape(CELLS, CELLS, -1)
    canvas = _maze(layout, goal_radius, floor=_with_arrows(_wedges(scores), scores))
    canvas.disc(tuple(layout.start), _START_RADIUS, _START)
    legend = {"wall": _WALL, "start": _START, "goal": _GOAL, "best move": _BEST, "worst move": _WORST}
    return _with_legend(canvas, legend)


def _wedges(scores: Float[np.ndarray, "rows columns actions"]) -> Picture:
    above_worst = scores - scores.min(axis=-1, keepdims=True)
    spread = above_worst.max(axis=-1, keepdims=True)
    shares = np.divide(above_worst, spread, out=np.full(scores.shape, 0.5), where=spread > 0)

    cell, within = np.divmod((np.arange(SIDE) + 0.5) * CELLS / SIDE, 1)
    cell = cell.astype(int)
    actions = scores.shape[-1]
    angles = np.arctan2(0.5 - within[:, None], within - 0.5)
    wedge = np.round(angles * actions / (2 * math.pi)).astype(int) % actions
    picture = _blend(_WORST, _BEST, shares)[cell[:, None], cell, wedge]
    borders = np.flatnonzero(np.diff(cell)) + 1
    picture[borders] = _WHITE
    picture[:, borders] = _WHITE
    return picture


def _with_arrows(wedges: Picture, scores: Float[np.ndarray, "rows columns actions"]) -> Picture:
    """Points at each cell's best action, unless all are alike."""
    canvas = Canvas(x=(0, CELLS), y=(0, CELLS), width=SIDE)
    canvas.image.paste(Image.fromarray(wedges))
    for row, column in np.argwhere(np.ptp(scores, axis=-1) > 0):
        direction = np.exp(2j * np.pi * scores[row, column].argmax() / scores.shape[-1])
        corners = complex(column + 0.5, CELLS - row - 0.5) + direction * _ARROW
        canvas.polygon(zip(corners.real, corners.imag, strict=True), INK)
    return canvas.picture()


def _maze(layout: Layout, goal_radius: float, floor: Picture | None = None) -> Canvas:
    """Draws the walls with their edges, the `floor` of the rooms, and the goal."""
    rooms = _canvas(layout, (0, 0, 0))
    for left, right, bottom, top in layout.rooms:
        rooms.rectangle(left, right, bottom, top, _WHITE)
    inside = rooms.image.getchannel(0)
    canvas = _canvas(layout, _WALL)
    canvas.image.paste(INK, mask=inside.filter(ImageFilter.BoxBlur(1)).point(lambda level: 255 * bool(level)))
    canvas.image.paste(_WHITE if floor is None else Image.fromarray(floor), mask=inside)
    canvas.disc(tuple(layout.goal), goal_radius, _GOAL)
    return canvas


def _canvas(layout: Layout, colour: Colour) -> Canvas:
    return Canvas(x=_view(layout), y=_view(layout), width=SIDE, colour=colour)


def _view(layout: Layout) -> tuple[float, float]:
    """Returns the limits of both axes, which are those of the unit square unless a room sticks out."""
    return min(0.0, float(layout.rooms.min()) - 0.01), max(1.0, float(layout.rooms.max()) + 0.01)


def _with_legend(canvas: Canvas, colours: Mapping[str, Colour]) -> Picture:
    legend = Image.new("RGB", (SIDE, _LEGEND_HEIGHT), _WHITE)
    pen = ImageDraw.Draw(legend)
    font = ImageFont.load_default(16)
    middle = _LEGEND_HEIGHT // 2
    left = 4
    for label, colour in colours.items():
        pen.rectangle((left, middle - 7, left + 14, middle + 7), colour, outline=INK)
        pen.text((left + 21, middle), label, INK, font, anchor="lm")
        left += 42 + round(pen.textlength(label, font))
    return np.concatenate([canvas.picture(), np.asarray(legend)])


def _blend(first: Colour, last: Colour, shares: Float[np.ndarray, "*shape"]) -> UInt8[np.ndarray, "*shape 3"]:
    return np.round(np.array(first) + shares[..., None] * np.subtract(last, first)).astype(np.uint8)
