"""Lets long episodes end, without spending hours on those that never will."""

import logging
import warnings
from collections.abc import Callable
from typing import Protocol, TypeVar

import numpy as np

from jaxdaw.core.steps import Episodes
from jaxdaw.errors import RunWarning
from jaxdaw.settings.episodes import ENDLESS_EPISODE, LONGEST_EPISODE

_log = logging.getLogger("jaxdaw")


class Played(Protocol):
    @property
    def episodes(self) -> Episodes: ...

    @property
    def cut(self) -> int:
        """How many episodes were still going at the limit."""
        ...


P = TypeVar("P", bound=Played)


class EpisodeLimit:
    """The step at which evaluations cut episodes off. It is `max_steps`, unless that is `LONGEST_EPISODE`.

    Then episodes are first played up to `ENDLESS_EPISODE`. If some are still going, a single one shows whether they
    end, and only then are all played whole. What that showed is remembered for later evaluations.
    """

    def __init__(self, env_name: str, max_steps: int) -> None:
        self.env_name = env_name
        self.is_default = max_steps == LONGEST_EPISODE
        self.steps = ENDLESS_EPISODE if self.is_default else max_steps
        self._is_endless = False
        self._has_told = False

    def play(self, play: Callable[[int, int], P], episodes: int) -> P:
        """`play` takes the number of episodes and the step at which to cut them, and starts them afresh."""
        played = play(episodes, self.steps)
        if played.cut and self.is_default and not self._is_endless and self.steps < LONGEST_EPISODE:
            played = self._whole(play, episodes, played)
        if played.cut and not self._has_told:
            self._has_told = True
            tell_of_cut(self.env_name, self.steps, is_default=self.is_default)
        return played

    def _whole(self, play: Callable[[int, int], P], episodes: int, short: P) -> P:
        short_steps = self.steps
        whole = self._longest(play, 1)
        if episodes > 1 and not whole.cut:
            whole = self._longest(play, episodes)
        if not whole.cut:
            return whole
        self._is_endless = True
        return short if self.steps == short_steps else play(episodes, self.steps)

    def _longest(self, play: Callable[[int, int], P], episodes: int) -> P:
        """Plays up to `LONGEST_EPISODE`, and from then on leaves room for the episodes that ended."""
        played = play(episodes, LONGEST_EPISODE)
        lengths = np.sort(played.episodes.lengths)
        longest_ended = int(lengths[: episodes - played.cut].max(initial=0))
        if longest_ended > self.steps:
            self.steps = min(2 * longest_ended, LONGEST_EPISODE)
        return played


def tell_of_cut(env_name: str, steps: int, *, is_default: bool) -> None:
    flags = "--eval-episode-steps (to eval and baseline, --episode-steps)"
    if is_default:
        message = (
            f"An episode of {env_name} had not ended after {LONGEST_EPISODE:,} steps, so episodes are cut off "
            f"and scored at {steps:,}. Give the environment a time limit, or choose the length with {flags}."
        )
    else:
        message = f"Episodes of {env_name} are cut off and scored at {steps:,} steps. See {flags}."
    # A shorter limit was asked for, but one this long may be a stored run's default.
    if steps < ENDLESS_EPISODE:
        _log.info(message)
    else:
        warnings.warn(message, RunWarning, stacklevel=2)
