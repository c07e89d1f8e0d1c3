"""The rules that every search over a few numbers follows, be they a law's or those of a user's rule."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxdaw.core.cma import CMA

FINAL_EPISODES = 60
"""So many episodes meet a failure of one in twenty, with a chance of 95%."""
SLACKS = (0.3, 0.1, 0.03, 0.01, 0.003, 0.001, 0.0001)
"""How far rounding may move a number, in the units of its search."""
ROUNDING_SHARE = 0.3
"""The share of the tolerance that rounding may use."""
# A descent that gains less than this share of its return between two comparisons is stuck.
_LEAST_GAIN = 0.002


class Restart(NamedTuple):
    from_best: bool
    """Otherwise it starts from a random place."""
    step_factor: float
    """It multiplies the first step size."""


_RESTARTS = (Restart(True, 2), Restart(False, 1), Restart(True, 0.4), Restart(False, 5), Restart(True, 10))


def restart_after(restarts: int) -> Restart:
    return _RESTARTS[restarts % len(_RESTARTS)]


def next_comparison(cma: CMA) -> int:
    """The count of generations at which a descent is next compared with its earlier self and with the best."""
    return int(cma.generations) + 15 + int(cma.free.sum()) // 2


def is_stuck(score: float, earlier_score: float) -> bool:
    return score - earlier_score <= _LEAST_GAIN * abs(score)


def simplest_that_holds(
    scores: Float[np.ndarray, " candidates"], sizes: Sequence[object], tolerance: float, floor: float = -np.inf
) -> int:
    """Of the candidates that are within `tolerance` of the best and reach `floor`, gives the one of least size."""
    least = max(scores.max() - tolerance * abs(scores.max()), min(floor, scores.max()))
    return min(np.flatnonzero(scores >= least).tolist(), key=lambda index: (sizes[index], -scores[index]))


def digits_in(numbers: np.ndarray) -> int:
    """Counts the significant digits that it takes to write them all in float32."""
    written = [np.format_float_scientific(np.float32(abs(number))) for number in np.ravel(numbers) if number]
    return sum(len(text.partition("e")[0]) - 1 for text in written)
