"""Plays episodes a step at a time, with any player in any environment."""

import collections
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np
from jaxtyping import Bool, Float, Shaped

from jaxdaw.core.outputs import Picture
from jaxdaw.core.steps import Percept, Step
from jaxdaw.policies.player import Player, runs_on_host
from jaxdaw.runs.evaluation.totals import still_running
from jaxdaw.settings.episodes import LONGEST_EPISODE


class Batch(NamedTuple):
    """Episodes that are played side by side."""

    first_episode: int
    rows: slice
    """The copies that play them. Arrays have a row for every copy, and the other rows mean nothing."""
    start: Percept
    counts: bool = True
    """If not, it is played only to move the environment on."""

    @property
    def width(self) -> int:
        return len(self.start.first)


class Move(NamedTuple):
    actions: Shaped[np.ndarray, "copies *shape"]
    """In the environment's own form."""
    step: Step
    scores: Float[np.ndarray, " copies"]
    """The rewards as evaluation counts them: from beneath any wrapper that scales them."""


class Tick(NamedTuple):
    before: Percept
    running: Bool[np.ndarray, " copies"]
    """The copies that took this step."""
    move: Move


class Copies(Protocol):
    """Copies of an environment, which play one set of episodes."""

    env: Any
    score_dtype: Any

    def batches(self, *, one_at_a_time: bool) -> Iterator[Batch]:
        """Starts each batch as it is asked for, so play it before asking for the next."""
        ...

    def advance(
        self, player: Player, memory: Any, percept: Percept, running: Bool[np.ndarray, " copies"]
    ) -> tuple[Any, Move]:
        """Asks the player, and steps the running copies. Returns its next memory too."""
        ...

    def draw(self) -> Picture | None:
        """The first copy as it stands, if the environment can draw."""
        ...


def batches_for(player: Player, copies: Copies) -> Iterator[Batch]:
    """The batches that count. The player itself plays the others, since it may leave a state behind for the next."""
    for batch in copies.batches(one_at_a_time=runs_on_host(player)):
        if batch.counts:
            yield batch
        else:
            collections.deque(play_stepwise(player, copies, batch, LONGEST_EPISODE), maxlen=0)


def play_stepwise(player: Player, copies: Copies, batch: Batch, max_steps: int) -> Iterator[Tick]:
    """Each tick of a batch, until all its episodes have ended or made `max_steps`."""
    running: Any = np.zeros(batch.width, bool)
    running[batch.rows] = True
    percept = batch.start
    memory = player.blank_memory(1 if runs_on_host(player) else batch.width)
    for _ in range(max_steps):
        memory, move = copies.advance(player, memory, percept, running)
        yield Tick(percept, running, move)
        running = still_running(running, move.step)
        if not running.any():
            return
        percept = move.step.reached
