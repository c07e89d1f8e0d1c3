"""Decides what a difference shows: better, worse, level, or nothing yet. Then it says how much more would tell."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxdaw.studies.statistics import LEAST_SEEDS, Estimate, performance_profile

Outcome = Literal["better", "worse", "same", "level", "unclear", "breaks_limit", "higher"]
"""The last two stand for `better` in a policy that may not be called so: for its return, and for a user's quantity."""

LEAST_FOR_LEVEL = 30
_MARGIN_OF_MEAN = 0.01
_MARGIN_OF_DEVIATION = 0.2
# A 95% interval shows a difference of this many standard errors four times in five.
_STANDARD_ERRORS = 2.8


class Judgement(NamedTuple):
    outcome: Outcome
    needed: int | None = None
    """The episodes or seeds that would probably settle an outcome that is `unclear`, if any number would."""


def judge_episodes(
    difference: Estimate, ours: Float[np.ndarray, " episodes"], theirs: Float[np.ndarray, " episodes"]
) -> Judgement:
    """Judges the estimated `difference` between two policies' scores on the same episodes."""
    value, low, high = difference
    margin = _level_margin(ours, theirs)
    if low is not None and high is not None:
        if low > 0:
            return Judgement("better")
        if high < 0:
            return Judgement("worse")
        if len(ours) >= LEAST_FOR_LEVEL and max(-low, high) <= margin:
            return Judgement("level")
    # More episodes settle it once the interval leaves out zero, or fits within the margin.
    room = max(abs(value), margin - abs(value))
    if room <= 1e-9 * np.abs(ours - theirs).max():
        return Judgement("unclear")
    needed = (_STANDARD_ERRORS * float(np.std(ours - theirs)) / room) ** 2
    return Judgement("unclear", _rounded_up(max(needed, 2 * len(ours), LEAST_FOR_LEVEL)))


def judge_seeds(chance: Estimate, seeds: int) -> Judgement:
    """Judges the `chance` that a seed beats a rival's, where the smaller of the two has that many `seeds`."""
    value, low, high = chance
    if low is not None and low > 0.5:
        return Judgement("better")
    if high is not None and high < 0.5:
        return Judgement("worse")
    if math.isclose(value, 0.5):
        return Judgement("unclear")
    # Noether's (1987) sample size for the Mann-Whitney test.
    needed = _STANDARD_ERRORS**2 / (6 * (value - 0.5) ** 2)
    return Judgement("unclear", _rounded_up(max(needed, 2 * seeds, LEAST_SEEDS)))


def side_of(scores: Sequence[float], low: float, high: float) -> int:
    """Returns 1 if most seeds are shown to score above `high`, -1 if below `low`, and otherwise 0."""
    (above,) = performance_profile(scores, [high])
    (below,) = performance_profile(-np.array(scores), [-low])
    for side, share in ((1, above), (-1, below)):
        if share.low is not None and share.low > 0.5:
            return side
    return 0


def in_words(judgement: Judgement, unit: str) -> str:
    """Writes a judgement for a table. `unit` is what more is needed of."""
    if judgement.outcome == "breaks_limit":
        return "higher, but breaks a limit"
    if judgement.outcome != "unclear":
        return judgement.outcome
    if judgement.needed is None:
        return "cannot tell"
    return f"cannot tell: try {judgement.needed:,} {unit}"


def describe_unseen(episodes: int) -> str:
    """Says how rare an event may have been missed. One that is more common shows 19 times in 20."""
    chance = 1 - 0.05 ** (1 / episodes)
    if chance > 0.5:
        return "So few episodes may miss even a common event."
    return f"An event that is rarer than one episode in {math.floor(1 / chance):,} may not have been played."


def _level_margin(ours: Float[np.ndarray, " episodes"], theirs: Float[np.ndarray, " episodes"]) -> float:
    """Returns the largest difference that counts as close.

    A fixed cost inflates a mean, and luck or one disaster a deviation, so the least of all four bounds holds.
    """
    means = np.abs([ours.mean(), theirs.mean()])
    deviations = np.array([ours.std(), theirs.std()])
    return float(min(_MARGIN_OF_MEAN * means.min(), _MARGIN_OF_DEVIATION * deviations.min()))


def _rounded_up(count: float) -> int:
    """Keeps two digits."""
    unit = 10 ** max(math.floor(math.log10(count)) - 1, 0)
    return math.ceil(count / unit) * unit
