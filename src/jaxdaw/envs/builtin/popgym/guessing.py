"""Tasks in which the agent must remember its own actions and what came of them."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Discrete, MultiDiscrete
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxdaw.core.outputs import Picture
from jaxdaw.envs.builtin.canvas import BLUE, FAINT, INK, ORANGE, Canvas
from jaxdaw.envs.options import require_count
from jaxdaw.errors import InputError


class _Size(NamedTuple):
    side: int
    mines: int


_BOARDS = {"easy": _Size(side=4, mines=2), "medium": _Size(side=6, mines=6), "hard": _Size(side=8, mines=10)}


class Board(NamedTuple):
    mines: Bool[Array, "side side"]
    opened: Bool[Array, "side side"]
    steps: Int[Array, ""]


@dataclass(frozen=True)
class MineSweeper:
    """Open every safe cell of an unseen board. Each shows only the number of mines around it."""

    difficulty: str = "easy"
    max_steps: int | None = None

    def __post_init__(self) -> None:
        if self.difficulty not in _BOARDS:
            raise InputError(f"difficulty is {self.difficulty!r}, but must be one of: {', '.join(_BOARDS)}")

    @property
    def observation_space(self) -> Discrete:
        return Discrete(min(_BOARDS[self.difficulty].mines + 1, 10))

    @property
    def action_space(self) -> MultiDiscrete:
        side = _BOARDS[self.difficulty].side
        return MultiDiscrete([side, side])

    @property
    def _safe(self) -> int:
        side, mines = _BOARDS[self.difficulty]
        return side**2 - mines

    def reset(self, key: PRNGKeyArray) -> tuple[Board, Array]:
        side, count = _BOARDS[self.difficulty]
        _, cells = jax.lax.top_k(jax.random.uniform(key, (side**2,)), count)
        mines = (jnp.arange(side**2)[:, None] == cells).any(axis=1).reshape(side, side)
        return Board(mines, jnp.zeros_like(mines), jnp.int32(0)), jnp.int32(0)

    def step(self, key: PRNGKeyArray, board: Board, action: Array) -> tuple[Board, Array, Array, Array]:
        rows, columns = np.indices(board.mines.shape)
        distance = jnp.maximum(jnp.abs(rows - action[0]), jnp.abs(columns - action[1]))
        here = distance == 0
        exploded = (here & board.mines).any()
        repeated = (here & board.opened).any()
        safe = self._safe
        reward = jnp.where(exploded, -0.5 - 1 / safe, jnp.where(repeated, -0.5 / (safe - 2), 1 / safe))
        board = Board(board.mines, board.opened | here, board.steps + 1)
        mines_around = (board.mines & (distance <= 1)).sum()
        cleared = (board.opened | board.mines).all()
        return board, mines_around, reward, exploded | cleared

    def truncated(self, board: Board) -> Bool[Array, ""]:
        ended = (board.opened & board.mines).any() | (board.opened | board.mines).all()
        return (board.steps >= self._safe) & ~ended

    def draw(self, board: Board) -> Picture:
        side = len(board.mines)
        canvas = Canvas(x=(0, side), y=(-side, 0), width=320)
        for row, column in np.ndindex(side, side):
            opened = ORANGE if board.mines[row, column] else BLUE
            colour = opened if board.opened[row, column] else FAINT
            canvas.rectangle(column + 0.05, column + 0.95, -row - 0.95, -row - 0.05, colour)
            if board.mines[row, column]:
                canvas.disc((column + 0.5, -row - 0.5), 0.2, INK)
        return canvas.picture()


class Arms(NamedTuple):
    chances: Float[Array, " arms"]
    pulled: Int[Array, ""]


@dataclass(frozen=True)
class MultiarmedBandit:
    """Find the arm that wins most often. The chances are drawn anew for each episode."""

    num_bandits: int = 10
    episode_length: int = 200
    observation_space = Discrete(2)

    def __post_init__(self) -> None:
        require_count("num_bandits", self.num_bandits, 10_000)
        require_count("episode_length", self.episode_length, 2**30)

    @property
    def action_space(self) -> Discrete:
        return Discrete(self.num_bandits)

    @property
    def max_steps(self) -> int:
        return self.episode_length

    def reset(self, key: PRNGKeyArray) -> tuple[Arms, Array]:
        return Arms(jax.random.uniform(key, (self.num_bandits,)), jnp.int32(-1)), jnp.int32(0)

    def step(self, key: PRNGKeyArray, arms: Arms, action: Array) -> tuple[Arms, Array, Array, bool]:
        won = jax.random.bernoulli(key, arms.chances[action]).astype(jnp.int32)
        return Arms(arms.chances, action), won, (2 * won - 1) / self.episode_length, False

    def draw(self, arms: Arms) -> Picture:
        count = len(arms.chances)
        canvas = Canvas(x=(0, count), y=(0, count / 2))
        for arm, chance in enumerate(arms.chances.tolist()):
            colour = ORANGE if arm == arms.pulled else BLUE
            canvas.rectangle(arm + 0.1, arm + 0.9, 0, chance * count / 2, colour)
        return canvas.picture()
