import jax
import numpy as np
import pytest
from helpers import close

from jaxdaw.envs.builtin import maze_pictures
from jaxdaw.envs.builtin.maze import Maze
from jaxdaw.envs.builtin.maze_layout import Layout, generate


@pytest.fixture(scope="module")
def lattice():
    """Breadth-first search through the environment's own `step`: each cell's distance and four outcomes."""
    maze = Maze()
    step = jax.jit(jax.vmap(lambda position, action: maze.step(None, position, action), (None, 0)))

    def cell_of(position):
        return tuple(np.rint((position - maze.plan.start) / 0.02).astype(int).tolist())

    distances, outcomes, queue = {(0, 0): 0}, {}, [maze.plan.start]
    for position in queue:
        moved, _, rewards, ended = jax.device_get(step(position, np.arange(4)))
        outcomes[cell_of(position)] = list(zip(map(cell_of, moved), rewards.tolist(), ended.tolist(), strict=True))
        for reached, end in zip(moved, ended, strict=True):
            if cell_of(reached) not in distances:
                distances[cell_of(reached)] = distances[cell_of(position)] + 1
                queue += [] if end else [reached]
    return distances, outcomes


def test_the_default_maze_is_the_published_one():
    rooms, start, goal = generate(816673)
    assert len(rooms) == 13
    close([start, goal], [(0.05, 0.572191), (0.95, 0.421962)], 1e-6)
    close(
        rooms[[0, 6, 12]],
        [(0.02, 0.0653, 0.4423, 0.6913), (0.3596, 0.4341, 0.1116, 0.4121), (0.823, 0.98, 0.3788, 0.5132)],
        1e-4,
    )


def test_other_layouts_have_the_published_statistics():
    rooms = [generate(seed).rooms for seed in range(200)]
    counts = [len(each) for each in rooms]
    assert (min(counts), np.median(counts), max(counts)) == (11, 14, 19)
    assert sum(each.min() < 0 or each.max() > 1 for each in rooms) == 46


def test_the_shortest_path_is_76_steps(lattice):
    distances, outcomes = lattice
    assert min(distance for cell, distance in distances.items() if cell not in outcomes) == 76


def test_value_iteration_gives_the_known_values(lattice):
    _, outcomes = lattice
    values = dict.fromkeys(outcomes, 0.0)

    def q(cell):
        return [reward + (0 if ended else 0.95 * values[reached]) for reached, reward, ended in outcomes[cell]]

    for _ in range(300):
        values = {cell: max(q(cell)) for cell in outcomes}
    close(q((0, 0)), [-13.740, -13.969, -13.985, -13.502], 1e-4)


def test_diagonal_moves_are_cut_toward_zero():
    close(Maze(actions=8).moves[:4], [(0.02, 0), (0.01414, 0.01414), (0, 0.02), (-0.01414, 0.01414)], 1e-8)


def test_the_action_map_shows_walls_and_the_best_move_and_survives_ties():
    hall = Layout(np.array([[0.02, 0.5, 0.02, 0.98]]), start=np.array([0.4, 0.4]), goal=np.array([0.4, 0.6]))
    picture = maze_pictures.action_map(hall, 0.03, lambda at: np.array([[0, y > 0.5, 0, 0] for _, y in at], float))
    # A cell is 20 pixels wide, so one is centred on (50, 50).
    up, right, arrow, tied, wall = picture[[42, 50, 50, 450, 250], [50, 58, 50, 50, 400]].tolist()
    assert (up, right, tied) == ([255, 226, 80], [110, 155, 230], [182, 190, 155]) and max(arrow) < 60
    in_legend = np.unique(picture[500:].reshape(-1, 3), axis=0).tolist()
    assert wall == [205, 208, 214] and all(colour in in_legend for colour in (wall, up, right))
