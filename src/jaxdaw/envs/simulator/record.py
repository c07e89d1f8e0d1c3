"""What a simulator knows of a plant: its signals, and their logged rows."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxdaw.core.spaces import Choices, Space

HOUR = "hour"
# Every fifth block has the same use, so that each use has its share of each season.
_BLOCKS = 20
_CYCLE = 5
_CHOOSING = 2
_HELD_OUT = 4
_LONG_GAP_STEPS = 16
_RECOVERY_STEPS = 16


@dataclass(frozen=True)
class Signals:
    """The names of a plant's columns, and what is wanted of it."""

    states: tuple[str, ...]
    actions: tuple[str, ...]
    outcomes: tuple[str, ...]
    disturbances: tuple[str, ...]
    action_space: Space
    action_names: tuple[str, ...]
    reward: str
    limits: tuple[str, ...]
    step_seconds: float
    set_points: tuple[tuple[str, str], ...] = ()
    """Each state that the reward holds near something, with that disturbance's name or that number."""

    @property
    def feature_names(self) -> tuple[str, ...]:
        return (*self.states, *self.disturbances, HOUR)

    def written(self, action: int, value: float) -> str:
        """A value of the action in that place: the nearest choice as the log has it, or else four digits."""
        space = self.action_space
        if not isinstance(space, Choices):
            return f"{float(f'{value:.4g}'):g}"
        place = int(np.abs(np.subtract(space.values[action], value)).argmin())
        if self.action_names == self.actions:
            return f"{space.values[action][place]:g}"
        return self.action_names[sum(space.sizes[:action]) + place]


def changed(columns: Float[np.ndarray, "rows columns"]) -> Bool[np.ndarray, " rows"]:
    """Whether each row differs from the one before."""
    return (columns != np.roll(columns, 1, axis=0)).any(axis=1)


def held_out_rows(rows: int) -> Bool[np.ndarray, " rows"]:
    return _blocks(rows, _BLOCKS) % _CYCLE == _HELD_OUT


def _blocks(rows: int, count: int) -> Int[np.ndarray, " rows"]:
    return np.arange(rows) * count // rows


class Record(NamedTuple):
    """A row for each step, in the log's own units. An action of words holds the place of its word."""

    states: Float[np.ndarray, "rows states"]
    actions: Float[np.ndarray, "rows actions"]
    outcomes: Float[np.ndarray, "rows outcomes"]
    disturbances: Float[np.ndarray, "rows disturbances"]
    hour: Float[np.ndarray, " rows"]
    time: Float[np.ndarray, " rows"]
    """Seconds since 1970, in UTC."""
    known: Bool[np.ndarray, " rows"]
    """Whether the states and outcomes were all measured. Otherwise one repeats its last good value."""
    manual: Bool[np.ndarray, " rows"]
    first: Bool[np.ndarray, " rows"]
    """Whether an unbroken stretch starts here."""

    @property
    def rows(self) -> int:
        return len(self.first)

    @property
    def held_out(self) -> Bool[np.ndarray, " rows"]:
        """The rows that are kept for judging. Neither a simulator nor its training episodes read them."""
        return held_out_rows(self.rows)

    @property
    def choosing(self) -> Bool[np.ndarray, " rows"]:
        """The rows by whose error the lags and the size are chosen."""
        return self.blocks(_BLOCKS) % _CYCLE == _CHOOSING

    def blocks(self, count: int) -> Int[np.ndarray, " rows"]:
        """Numbers each row by its place among so many equal spans."""
        return _blocks(self.rows, count)

    def columns(self, signals: Signals) -> dict[str, Float[np.ndarray, " rows"]]:
        names = (*signals.states, *signals.actions, *signals.outcomes, *signals.disturbances, HOUR)
        table = np.column_stack([self.states, self.actions, self.outcomes, self.disturbances, self.hour])
        return dict(zip(names, table.T, strict=True))

    def part(self, kept: Bool[np.ndarray, " rows"]) -> "Record":
        follows_cut = ~np.roll(kept, 1)
        whole = self._replace(first=self.first | follows_cut)
        return Record(*(column[kept] for column in whole))

    @property
    def targets(self) -> Float[np.ndarray, "rows targets"]:
        """What each row led to: the next row's states, and its own outcomes."""
        return np.concatenate([np.roll(self.states, -1, axis=0), self.outcomes], axis=1)

    @property
    def has_targets(self) -> Bool[np.ndarray, " rows"]:
        return self.known & np.roll(self.known & ~self.first, -1)

    @property
    def age(self) -> Int[np.ndarray, " rows"]:
        """How many rows of its stretch come before each row."""
        places = np.arange(self.rows)
        return places - np.maximum.accumulate(np.where(self.first, places, 0))

    @property
    def upset(self) -> Bool[np.ndarray, " rows"]:
        """Whether an operator has the action, or the rule is still undoing that."""
        return np.convolve(self.manual, np.ones(_RECOVERY_STEPS + 1))[: self.rows] > 0

    def follows_long_gap(self, step_seconds: float) -> Bool[np.ndarray, " rows"]:
        return np.diff(self.time, prepend=-np.inf) > _LONG_GAP_STEPS * step_seconds

    def longest_run(self, step_seconds: float) -> int:
        """The most rows between two long gaps."""
        return int(np.bincount(self.follows_long_gap(step_seconds).cumsum()).max())

    def starts(self, lags: int, steps: int) -> Int[np.ndarray, " starts"]:
        """The measured rows whose stretch has `lags` rows before them, and `steps` after."""
        age_at_end = np.pad(self.age, (0, steps))[steps:]
        return np.flatnonzero(self.known & (age_at_end >= lags + steps))
