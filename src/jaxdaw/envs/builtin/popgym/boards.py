"""Games on a hidden board, in which the agent must remember where it has looked and what it saw."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Discrete, MultiDiscrete
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from jaxdaw.core.outputs import Picture
from jaxdaw.envs.builtin.canvas import BLUE, FAINT, INK, ORANGE, Canvas
from jaxdaw.envs.builtin.popgym.cards import DECK, draw_card, face_of
from jaxdaw.envs.options import require_count
from jaxdaw.errors import InputError

# A deck's 13 cards of a suit do not pair up.
_FACES = {"colors": 2, "ranks": 13}
_ROW = 13


class Layout(NamedTuple):
    """A card gets its face when it is first turned, which equals a shuffle and makes a reset free."""

    left: Int[Array, " faces"]
    faces: Int[Array, " cards"]
    """-1 until then."""
    matched: Bool[Array, " cards"]
    held: Int[Array, ""]
    """The place of a pair's first card, or -1."""


@dataclass(frozen=True)
class Concentration:
    """Turn two cards at a time. A pair that matches stays face up."""

    num_decks: int = 1
    deck_type: str = "ranks"

    def __post_init__(self) -> None:
        require_count("num_decks", self.num_decks, 100)
        if self.deck_type not in _FACES:
            raise InputError(f"deck_type is {self.deck_type!r}, but must be one of: {', '.join(_FACES)}")

    @property
    def observation_space(self) -> MultiDiscrete:
        return MultiDiscrete([_FACES[self.deck_type] + 1] * self._cards)

    @property
    def action_space(self) -> Discrete:
        return Discrete(self._cards)

    @property
    def max_steps(self) -> int:
        return 2 * self._cards

    @property
    def _cards(self) -> int:
        return DECK * self.num_decks

    def reset(self, key: PRNGKeyArray) -> tuple[Layout, Array]:
        cards, faces = self._cards, _FACES[self.deck_type]
        layout = Layout(jnp.full(faces, cards // faces), jnp.full(cards, -1), jnp.zeros(cards, bool), jnp.int32(-1))
        return layout, jnp.full(cards, faces)

    def step(self, key: PRNGKeyArray, layout: Layout, action: Array) -> tuple[Layout, Array, Array, Array]:
        places, second = jnp.arange(self._cards), layout.held >= 0
        unseen, (face, left) = layout.faces[action] < 0, draw_card(key, layout.left)
        faces = jnp.where(unseen & (places == action), face, layout.faces)
        turned, wasted = (places == action) | (places == layout.held), layout.matched[action]
        paired = second & ~wasted & (action != layout.held) & (faces[action] == faces[layout.held])
        reward = jnp.where(paired, 2 / self._cards, -jnp.where(second, 2, wasted) / self.max_steps)
        matched, held = layout.matched | (paired & turned), jnp.where(second | wasted, -1, action)
        shown = jnp.where(matched | turned, faces, len(left))
        return Layout(jnp.where(unseen, left, layout.left), faces, matched, held), shown, reward, matched.all()

    def draw(self, layout: Layout) -> Picture:
        canvas = Canvas(x=(0, _ROW), y=(-2 * self._cards / _ROW, 0))
        for place, face in enumerate(layout.faces.tolist()):
            row, column = divmod(place, _ROW)
            hue, height = face_of(face if layout.matched[place] or place == layout.held else None)
            canvas.rectangle(column + 0.1, column + 0.9, -2 * row - 1.8, -2 * row - 1.8 + height, hue)
        return canvas.picture()


class Sea(NamedTuple):
    ships: Bool[Array, "side side"]
    shelled: Bool[Array, "side side"]


@dataclass(frozen=True)
class Battleship:
    """Sink the ships on an unseen board. A shot shows only whether it hit."""

    board_size: int = 10
    ship_sizes: Sequence[int] = (2, 3, 3, 4)
    observation_space = Discrete(2)

    def __post_init__(self) -> None:
        require_count("board_size", self.board_size, 32)
        if not isinstance(self.ship_sizes, list | tuple) or not self.ship_sizes:
            raise InputError(f"ship_sizes is {self.ship_sizes!r}, but must be a list such as [2, 3]")
        object.__setattr__(self, "ship_sizes", tuple(self.ship_sizes))
        for size in self.ship_sizes:
            require_count("each of ship_sizes", size, self.board_size)
        # A ship touches one line along it and one across each cell. The last ship is sure of a place if a line is left.
        lines_touched = sum(size + 1 for size in self.ship_sizes[:-1])
        if lines_touched >= 2 * self.board_size or sum(self.ship_sizes) >= self.max_steps:
            raise InputError(f"ships of {list(self.ship_sizes)} may not fit. Raise board_size")

    @property
    def action_space(self) -> MultiDiscrete:
        return MultiDiscrete([self.board_size] * 2)

    @property
    def max_steps(self) -> int:
        return self.board_size**2

    def reset(self, key: PRNGKeyArray) -> tuple[Sea, Array]:
        ships = jnp.zeros((self.board_size,) * 2, bool)
        for size, draw in zip(self.ship_sizes, jax.random.uniform(key, (len(self.ship_sizes),)), strict=True):
            ships |= _berth(ships, size, draw)
        return Sea(ships, jnp.zeros_like(ships)), jnp.int32(0)

    def step(self, key: PRNGKeyArray, sea: Sea, action: Array) -> tuple[Sea, Array, Array, Array]:
        (rows, columns), cells = np.indices(sea.ships.shape), sum(self.ship_sizes)
        here = (rows == action[0]) & (columns == action[1])
        hit, shelled = (here & sea.ships & ~sea.shelled).any(), sea.shelled | here
        reward = jnp.where(hit, 1 / cells, -1 / (self.max_steps - cells))
        return Sea(sea.ships, shelled), hit.astype(jnp.int32), reward, (shelled | ~sea.ships).all()

    def draw(self, sea: Sea) -> Picture:
        canvas = Canvas(x=(0, self.board_size), y=(-self.board_size, 0), width=320)
        for row, column in np.ndindex(*sea.ships.shape):
            colour = (ORANGE if sea.ships[row, column] else BLUE) if sea.shelled[row, column] else FAINT
            canvas.rectangle(column + 0.05, column + 0.95, -row - 0.95, -row - 0.05, colour)
            if sea.ships[row, column]:
                canvas.disc((column + 0.5, -row - 0.5), 0.2, INK)
        return canvas.picture()


def _berth(taken: Bool[Array, "side side"], size: int, draw: Array) -> Bool[Array, "side side"]:
    """The cells of one of the free places for a ship, each as likely as the others if `draw` is uniform."""
    side, lines = len(taken), jnp.stack([taken, taken.T])
    free = ~jnp.stack([lines[..., at : at + side - size + 1] for at in range(size)]).any(axis=0)
    upright, line, start = jnp.unravel_index((free.cumsum() <= draw * free.sum()).sum(), free.shape)
    across, along = jnp.where(upright, np.indices(taken.shape)[::-1], np.indices(taken.shape))
    return (across == line) & (along >= start) & (along < start + size)
