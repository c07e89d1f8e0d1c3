"""Pictures of the maze: where a policy walks, and what it prefers everywhere."""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from jaxdaw.core.outputs import Picture
from jaxdaw.envs.builtin.canvas import BLUE, ORANGE, Canvas
from jaxdaw.envs.builtin.maze_layout import Layout

SIDE = 500
CELLS = 15
_WALL = (100, 100, 100)
_FREE = (0, 0, 0)
_WHITE = (255, 255, 255)
_RED = (255, 0, 0)
_GREEN = (0, 255, 0)


def walker(layout: Layout, goal_radius: float, position: np.ndarray) -> Picture:
    canvas = _rooms(layout, goal_radius)
    canvas.disc(tuple(position), 0.012, ORANGE)
    return canvas.picture()


def path(layout: Layout, goal_radius: float, points: Sequence[np.ndarray]) -> Picture:
    """Draws a walk, which fades from red to green. The goal is blue, so that it stands apart from the walk's end."""
    canvas = _rooms(layout, goal_radius)
    for index, (start, end) in enumerate(itertools.pairwise(points)):
        green = round(255 * index / len(points))
        canvas.line([tuple(start), tuple(end)], (255 - green, green, 0), 2)
    canvas.disc(tuple(points[0]), 0.02, _RED)
    canvas.disc(tuple(points[-1]), 0.02, _GREEN)
    return canvas.picture()


def action_map(score_actions: Callable[[Sequence[np.ndarray]], np.ndarray]) -> Picture:
    """Draws a grid with a wedge for each action: yellow for a cell's best, blue for its worst, grey for a tie."""
    middles = (np.arange(CELLS) + 0.5) / CELLS
    scores = score_actions([np.array([x, 1 - y]) for y in middles for x in middles]).reshape(CELLS, CELLS, -1)
    above_worst = scores - scores.min(axis=-1, keepdims=True)
    spread = above_worst.max(axis=-1, keepdims=True)
    shares = np.divide(above_worst, spread, out=np.full(scores.shape, 0.5), where=spread > 0)

    cell, within = np.divmod((np.arange(SIDE) + 0.5) * CELLS / SIDE, 1)
    cell = cell.astype(int)
    actions = scores.shape[-1]
    angles = np.arctan2(0.5 - within[:, None], within - 0.5)
    wedge = np.round(angles * actions / (2 * math.pi)).astype(int) % actions
    level = np.round(255 * shares[cell[:, None], cell, wedge]).astype(np.uint8)
    picture = np.stack([level, level, 255 - level], axis=-1)
    borders = np.flatnonzero(np.diff(cell)) + 1
    picture[borders] = _WHITE
    picture[:, borders] = _WHITE
    return picture


def _rooms(layout: Layout, goal_radius: float) -> Canvas:
    """Draws the rooms and the goal in the unit square, or in a wider view if a room sticks out."""
    low = min(0.0, float(layout.rooms.min()))
    high = max(1.0, float(layout.rooms.max()))
    canvas = Canvas(x=(low, high), y=(low, high), width=SIDE, colour=_WALL)
    for left, right, bottom, top in layout.rooms:
        canvas.rectangle(left, right, bottom, top, _FREE)
    canvas.disc(tuple(layout.goal), goal_radius, BLUE)
    return canvas
