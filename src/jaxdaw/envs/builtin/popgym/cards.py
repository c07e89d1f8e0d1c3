"""Card games. A card is drawn from those left when it is needed, which equals a shuffle and makes a reset free."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from gymnasium.spaces import Discrete, MultiDiscrete, Tuple
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxdaw.core.outputs import Picture
from jaxdaw.envs.builtin.canvas import FAINT, Canvas
from jaxdaw.envs.options import require_count
from jaxdaw.errors import InputError

DECK = 52
SUITS = 4
_SYMBOLS = {"colors": 2, "suits": 4, "ranks": 13}
_SHOWN = 16
_HUES = ((42, 120, 214), (235, 104, 52), (27, 175, 122), (150, 90, 200))


def draw_card(key: PRNGKeyArray, left: Int[Array, " symbols"]) -> tuple[Int[Array, ""], Int[Array, " symbols"]]:
    """Draws one of the cards that are `left`, which counts each symbol. It returns its symbol and the new counts."""
    symbol = (left.cumsum() <= jax.random.randint(key, (), 0, left.sum())).sum()
    return symbol, left - (jnp.arange(len(left)) == symbol)


def face_of(symbol: int | None) -> tuple[tuple[int, int, int], float]:
    """The colour and height that tell a symbol from the others."""
    if symbol is None:
        return FAINT, 1.6
    return _HUES[symbol % SUITS], 1.6 - 0.35 * (symbol // SUITS)


class Deck(NamedTuple):
    """The number of cards of each symbol that are left, and the symbols of those dealt so far."""

    left: Int[Array, " symbols"]
    dealt: Int[Array, " cards"]
    turn: Int[Array, ""]
    """The place in `dealt` of the latest card. Past the last card, it goes on counting."""

    @staticmethod
    def full(decks: int, symbols: int) -> "Deck":
        cards = DECK * decks
        return Deck(left=jnp.full(symbols, cards // symbols), dealt=jnp.zeros(cards, jnp.int8), turn=jnp.int32(-1))

    @property
    def latest(self) -> Int[Array, ""]:
        return self.card(self.turn)

    def card(self, place: Any) -> Int[Array, ""]:
        return self.dealt[jnp.clip(place, 0, len(self.dealt) - 1)].astype(jnp.int32)

    def draw(self, key: PRNGKeyArray) -> "Deck":
        symbol, left = draw_card(key, self.left)
        here = jnp.arange(len(self.dealt)) == self.turn + 1
        return Deck(left, jnp.where(here, symbol.astype(jnp.int8), self.dealt), self.turn + 1)


@dataclass(frozen=True)
class RepeatPrevious:
    """Name the suit that was shown k - 1 steps ago."""

    num_decks: int = 1
    k: int = 4
    max_steps: int | None = None
    observation_space = Discrete(SUITS)
    action_space = Discrete(SUITS)

    def __post_init__(self) -> None:
        require_count("num_decks", self.num_decks, 1000)
        require_count("k", self.k, DECK * self.num_decks - 1)

    def reset(self, key: PRNGKeyArray) -> tuple[Deck, Array]:
        deck = Deck.full(self.num_decks, SUITS).draw(key)
        return deck, deck.latest

    def step(self, key: PRNGKeyArray, deck: Deck, action: Array) -> tuple[Deck, Array, Array, Array]:
        asked = deck.turn - self.k + 1
        after = deck.draw(key)
        reward = (asked >= 0) * _score(action, deck.card(asked)) / (len(deck.dealt) - self.k)
        return after, after.latest, reward, after.turn == len(deck.dealt) - 1

    def draw(self, deck: Deck) -> Picture:
        return _picture(deck)


@dataclass(frozen=True)
class RepeatFirst:
    """Name the first card's suit at every step."""

    num_decks: int = 1
    max_steps: int | None = None
    observation_space = Discrete(SUITS)
    action_space = Discrete(SUITS)

    def __post_init__(self) -> None:
        require_count("num_decks", self.num_decks, 1000)

    def reset(self, key: PRNGKeyArray) -> tuple[Deck, Array]:
        deck = Deck.full(self.num_decks, SUITS).draw(key)
        return deck, deck.latest

    def step(self, key: PRNGKeyArray, deck: Deck, action: Array) -> tuple[Deck, Array, Array, Array]:
        deck = deck.draw(key)
        steps = len(deck.dealt) - 1
        shown = deck.latest
        reward = _score(action, deck.card(0)) / steps
        return deck, shown, reward, deck.turn == steps

    def draw(self, deck: Deck) -> Picture:
        return _picture(deck)


@dataclass(frozen=True)
class Autoencode:
    """Watch all the cards, then recite their suits from the last to the first."""

    num_decks: int = 1
    max_steps: int | None = None
    observation_space = Tuple((Discrete(2), Discrete(SUITS)))
    action_space = Discrete(SUITS)
    feature_names = ("watching", "suit")

    def __post_init__(self) -> None:
        require_count("num_decks", self.num_decks, 1000)

    def reset(self, key: PRNGKeyArray) -> tuple[Deck, tuple]:
        deck = Deck.full(self.num_decks, SUITS).draw(key)
        return deck, (jnp.int32(1), deck.latest)

    def step(self, key: PRNGKeyArray, deck: Deck, action: Array) -> tuple[Deck, tuple, Array, Array]:
        last = len(deck.dealt) - 1
        after = deck.draw(key)
        reciting = deck.turn >= last
        reward = reciting * _score(action, deck.card(2 * last - deck.turn)) / (last + 1)
        watching = (after.turn < last).astype(jnp.int32)
        suit = jnp.where(reciting, 0, after.latest)
        return after, (watching, suit), reward, deck.turn == 2 * last

    def draw(self, deck: Deck) -> Picture:
        return _picture(deck)


@dataclass(frozen=True)
class CountRecall:
    """See a card and a query, and say how many cards so far match the query."""

    num_decks: int = 1
    deck_type: str = "colors"
    max_steps: int | None = None
    feature_names = ("card", "query")

    def __post_init__(self) -> None:
        require_count("num_decks", self.num_decks, 1000)
        if self.deck_type not in _SYMBOLS:
            raise InputError(f"deck_type is {self.deck_type!r}, but must be one of: {', '.join(_SYMBOLS)}")

    @property
    def observation_space(self) -> MultiDiscrete:
        return MultiDiscrete([_SYMBOLS[self.deck_type]] * 2)

    @property
    def action_space(self) -> Discrete:
        return Discrete(self._of_each + 1)

    @property
    def _of_each(self) -> int:
        return DECK * self.num_decks // _SYMBOLS[self.deck_type]

    def reset(self, key: PRNGKeyArray) -> tuple[tuple[Deck, Deck], Array]:
        full = Deck.full(self.num_decks, _SYMBOLS[self.deck_type])
        return self._deal(key, cards=full, queries=full)

    def step(self, key: PRNGKeyArray, decks: tuple[Deck, Deck], action: Array) -> tuple[tuple, Array, Array, Array]:
        cards, queries = decks
        steps = len(cards.dealt) - 1
        count = self._of_each - cards.left[queries.latest]
        reward = _score(action, count) / steps
        after, shown = self._deal(key, cards, queries)
        return after, shown, reward, cards.turn + 1 == steps

    def draw(self, decks: tuple[Deck, Deck]) -> Picture:
        return _picture(*decks)

    def _deal(self, key: PRNGKeyArray, cards: Deck, queries: Deck) -> tuple[tuple[Deck, Deck], Array]:
        card_key, query_key = jax.random.split(key)
        cards = cards.draw(card_key)
        queries = queries.draw(query_key)
        return (cards, queries), jnp.stack([cards.latest, queries.latest])


def _score(action: Array, answer: Array) -> Float[Array, ""]:
    return jnp.where(action == answer, 1.0, -1.0)


def _picture(*decks: Deck) -> Picture:
    """Draws the latest cards of each deck, the newest on the right."""
    canvas = Canvas(x=(-_SHOWN, 1), y=(-2.0 * len(decks) - 0.5, 0.5))
    for row, deck in enumerate(decks):
        for age in range(min(_SHOWN, int(deck.turn) + 1)):
            place = int(deck.turn) - age
            bottom = -2 * row - 1.8
            hue, height = face_of(int(deck.dealt[place]) if place < len(deck.dealt) else None)
            canvas.rectangle(-age - 0.4, -age + 0.4, bottom, bottom + height, hue)
    return canvas.picture()
