"""Exact answers for the four-action maze, whose reachable positions form a lattice."""

import numpy as np

from jaxdaw.envs.builtin.maze import GOAL_RADIUS, STRIDE
from jaxdaw.envs.builtin.maze_layout import generate

Cell = tuple[int, int]


def distances(layout: int) -> tuple[dict[Cell, int], list[Cell]]:
    """The fewest steps to each reachable cell, and the cells at the goal."""
    rooms, start, goal = (array.astype(float) for array in generate(layout))
    steps = {(0, 0): 0}
    queue = [(0, 0)]
    goals = []
    for cell in queue:
        if np.linalg.norm(start + STRIDE * np.array(cell) - goal) < GOAL_RADIUS:
            goals.append(cell)
            continue
        for dx, dy in ((1, 0), (0, 1), (-1, 0), (0, -1)):
            neighbour = (cell[0] + dx, cell[1] + dy)
            x, y = start + STRIDE * np.array(neighbour)
            if neighbour not in steps and any(left < x < right and low < y < high for left, right, low, high in rooms):
                steps[neighbour] = steps[cell] + 1
                queue.append(neighbour)
    return steps, goals


def shortest_path(layout: int) -> int:
    steps, goals = distances(layout)
    return min(steps[cell] for cell in goals)
