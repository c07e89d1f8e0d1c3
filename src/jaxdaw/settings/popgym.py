"""POPGym's tasks: the options of the built-in ones, and how long each one's episodes can be."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

LEVELS = ("Easy", "Medium", "Hard")


class PopgymTask(NamedTuple):
    """A built-in task of POPGym, at all its levels."""

    location: str
    summary: str
    options: Mapping[str, tuple]
    """Each option's values at the three levels."""
    longest: Callable[[Mapping[str, Any]], int]
    """Gives the steps of the longest episode, from the options."""

    def options_at(self, level: str) -> dict[str, Any]:
        return {name: values[LEVELS.index(level)] for name, values in self.options.items()}


def _cards(options: Mapping[str, Any]) -> int:
    """The steps of an episode that deals every card."""
    return 52 * options["num_decks"] - 1


def _cartpole(summary: str, **options: tuple) -> PopgymTask:
    options = {"max_episode_length": (200, 400, 600)} | options
    return PopgymTask("cartpoles:HiddenCartPole", summary, options, lambda given: given["max_episode_length"])


TASKS = {
    "RepeatPrevious": PopgymTask(
        "cards:RepeatPrevious", "Name an earlier card.", {"num_decks": (1, 2, 3), "k": (4, 32, 64)}, _cards
    ),
    "RepeatFirst": PopgymTask("cards:RepeatFirst", "Name the first card.", {"num_decks": (1, 8, 16)}, _cards),
    "CountRecall": PopgymTask(
        "cards:CountRecall",
        "Count the cards of a kind.",
        {"num_decks": (1, 2, 4), "deck_type": ("colors", "suits", "ranks")},
        _cards,
    ),
    "Autoencode": PopgymTask(
        "cards:Autoencode", "Recite the cards backwards.", {"num_decks": (1, 2, 3)}, lambda given: 2 * _cards(given) + 1
    ),
    "PositionOnlyCartPole": _cartpole("CartPole without velocities."),
    "NoisyPositionOnlyCartPole": _cartpole(
        "CartPole with only noisy positions.", max_episode_length=(200,) * 3, noise_sigma=(0.1, 0.2, 0.3)
    ),
    "VelocityOnlyCartPole": _cartpole("CartPole without positions.", shows=("velocity",) * 3),
    "MineSweeper": PopgymTask(
        "guessing:MineSweeper",
        "Clear an unseen board.",
        {"difficulty": ("easy", "medium", "hard")},
        lambda given: {"easy": 14, "medium": 30, "hard": 54}[given["difficulty"]],
    ),
    "MultiarmedBandit": PopgymTask(
        "guessing:MultiarmedBandit",
        "Find the best arm.",
        {"num_bandits": (10, 20, 30), "episode_length": (200, 400, 600)},
        lambda given: given["episode_length"],
    ),
    "Concentration": PopgymTask(
        "boards:Concentration",
        "Find the pairs of cards.",
        {"num_decks": (1, 2, 1), "deck_type": ("colors", "colors", "ranks")},
        lambda given: 104 * given["num_decks"],
    ),
    "Battleship": PopgymTask(
        "boards:Battleship", "Sink unseen ships.", {"board_size": (8, 10, 12)}, lambda given: given["board_size"] ** 2
    ),
}

# The longest episodes, at each level, of the tasks that Memoroids' files play in the POPGym package. Only the package
# has the last three, and only it lets the first two be cut short.
OTHER_LONGEST = {
    "Battleship": (64, 100, 144),
    "Concentration": (104, 208, 104),
    "HigherLower": (51, 103, 155),
    "PositionOnlyPendulum": (200, 150, 100),
    "NoisyPositionOnlyPendulum": (200, 200, 200),
}
