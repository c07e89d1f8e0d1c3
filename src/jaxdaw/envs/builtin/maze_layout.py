"""Generates the mazes of MazeRL (cemlyn007, 2024): a chain of rooms from left to right."""

import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

DOORWAY = 0.05


class Layout(NamedTuple):
    """The rooms of a maze, and the points where a walk starts and ends."""

    rooms: Float[np.ndarray, "rooms 4"]
    """Left, right, bottom and top. The first and last rooms may stick out of the unit square."""
    start: Float[np.ndarray, "2"]
    goal: Float[np.ndarray, "2"]


@functools.lru_cache(maxsize=64)
def generate(seed: int) -> Layout:
    """Makes the maze of a seed. The generator and the order of its draws define that maze, so neither may change."""
    uniform = np.random.RandomState(seed).uniform
    start_y = uniform(0.05, 0.95)
    bottom = start_y - uniform(0.1, 0.2)
    top = start_y + uniform(0.1, 0.2)
    rooms = [(0.02, 0.02 + uniform(0.03, 0.1), bottom, top)]

    while rooms[-1][1] < 0.8:
        _, left, last_bottom, last_top = rooms[-1]
        height = uniform(0.05, 0.4)
        lowest = last_bottom - height + DOORWAY
        highest = last_top - DOORWAY
        reach = (highest - lowest) / 2
        # The larger of two offsets favours sharp bends.
        bottom = (lowest + highest) / 2 + max(uniform(-reach, reach), uniform(-reach, reach), key=abs)
        right = left + uniform(0.03, 0.1)
        if bottom >= 0 and bottom + height <= 1:
            rooms.append((left, right, bottom, bottom + height))

    _, left, last_bottom, last_top = rooms[-1]
    height = uniform(0.05, 0.15)
    bottom = uniform(last_bottom - height + DOORWAY, last_top - DOORWAY)
    rooms.append((left, 0.98, bottom, bottom + height))
    goal = (0.95, uniform(bottom + 0.01, bottom + height - 0.01))
    start = (0.05, start_y)
    return Layout(np.array(rooms, np.float32), np.array(start, np.float32), np.array(goal, np.float32))
