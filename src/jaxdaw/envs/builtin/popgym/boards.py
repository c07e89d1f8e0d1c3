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
    """The cards on the table. A card gets its face when first turned, which equals a shuffle and makes resets free."""

    left: Int[Array, " faces"]
    faces: Int[Array, " cards"]
    """The face of each card, or -1 if it has never been turned."""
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
        cards = self._cards
        faces = _FACES[self.deck_type]
        layout = Layout(
            left=jnp.full(faces, cards // faces),
            faces=jnp.full(cards, -1),
            matched=jnp.zeros(cards, bool),
            held=jnp.int32(-1),
        )
        # A card that lies face down shows the number after the last face.
        return layout, jnp.full(cards, faces)

    def step(self, key: PRNGKeyArray, layout: Layout, action: Array) -> tuple[Layout, Array, Array, Array]:
        places = jnp.arange(self._cards)
        is_second = layout.held >= 0
        unseen = layout.faces[action] < 0
        new_face, left_after_draw = draw_card(key, layout.left)
        faces = jnp.where(unseen & (places == action), new_face, layout.faces)

        turned = (places == action) | (places == layout.held)
        wasted = layout.matched[action]
        paired = is_second & ~wasted & (action != layout.held) & (faces[action] == faces[layout.held])
        turns_lost = jnp.where(is_second, 2, wasted)
        reward = jnp.where(paired, 2 / self._cards, -turns_lost / self.max_steps)

        matched = layout.matched | (paired & turned)
        held = jnp.where(is_second | wasted, -1, action)
        shown = jnp.where(matched | turned, faces, len(layout.left))
        left = jnp.where(unseen, left_after_draw, layout.left)
        return Layout(left, faces, matched, held), shown, reward, matched.all()

    def draw(self, layout: Layout) -> Picture:
        canvas = Canvas(x=(0, _ROW), y=(-2 * self._cards / _ROW, 0))
        for place, face in enumerate(layout.faces.tolist()):
            row, column = divmod(place, _ROW)
            is_face_up = layout.matched[place] or place == layout.held
            hue, height = face_of(face if is_face_up else None)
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
        return MultiDiscrete([self.board_size, self.board_size])

    @property
    def max_steps(self) -> int:
        return self.board_size**2

    def reset(self, key: PRNGKeyArray) -> tuple[Sea, Array]:
        ships = jnp.zeros((self.board_size, self.board_size), bool)
        draws = jax.random.uniform(key, (len(self.ship_sizes),))
        for size, draw in zip(self.ship_sizes, draws, strict=True):
            ships |= _place_ship(ships, size, draw)
        return Sea(ships, jnp.zeros_like(ships)), jnp.int32(0)

    def step(self, key: PRNGKeyArray, sea: Sea, action: Array) -> tuple[Sea, Array, Array, Array]:
        rows, columns = np.indices(sea.ships.shape)
        here = (rows == action[0]) & (columns == action[1])
        hit = (here & sea.ships & ~sea.shelled).any()
        shelled = sea.shelled | here
        ship_cells = sum(self.ship_sizes)
        reward = jnp.where(hit, 1 / ship_cells, -1 / (self.max_steps - ship_cells))
        observation = hit.astype(jnp.int32)
        all_sunk = (shelled | ~sea.ships).all()
        return Sea(sea.ships, shelled), observation, reward, all_sunk

    def draw(self, sea: Sea) -> Picture:
        canvas = Canvas(x=(0, self.board_size), y=(-self.board_size, 0), width=320)
        for row, column in np.ndindex(*sea.ships.shape):
            once_shelled = ORANGE if sea.ships[row, column] else BLUE
            colour = once_shelled if sea.shelled[row, column] else FAINT
            canvas.rectangle(column + 0.05, column + 0.95, -row - 0.95, -row - 0.05, colour)
            if sea.ships[row, column]:
                canvas.disc((column + 0.5, -row - 0.5), 0.2, INK)
        return canvas.picture()


def _place_ship(taken: Bool[Array, "side side"], size: int, draw: Array) -> Bool[Array, "side side"]:
    """The cells of one of the free places for a ship, each as likely as the others if `draw` is uniform."""
    side = len(taken)
    lines = jnp.stack([taken, taken.T])
    starts = side - size + 1
    free = ~jnp.stack([lines[..., offset : offset + starts] for offset in range(size)]).any(axis=0)
    chosen = (free.cumsum() <= draw * free.sum()).sum()
    upright, line, start = jnp.unravel_index(chosen, free.shape)
    across, along = jnp.where(upright, np.indices(taken.shape)[::-1], np.indices(taken.shape))
    return (across == line) & (along >= start) & (along < start + size)
