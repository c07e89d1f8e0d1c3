"""Puts limits before return in a race, while a candidate's score stays the mean of its row."""

import numpy as np
from jaxtyping import Bool, Float

from jaxdaw.core.limits import Breach, breach_of


def breach_ranks(excess: Float[np.ndarray, "candidates played limits"]) -> list[int]:
    """0 for a candidate that keeps the limits, and then 1, 2 and so on from the smallest breach."""
    breaches = [breach_of(episodes) for episodes in excess]
    ranks = {breach: rank for rank, breach in enumerate(sorted({Breach(), *breaches}))}
    return [ranks[breach] for breach in breaches]


def limits_first(
    returns: Float[np.ndarray, "candidates played"],
    excess: Float[np.ndarray, "candidates episodes limits"] | None,
    racing: Bool[np.ndarray, " candidates"],
) -> Float[np.ndarray, "candidates played"]:
    """Lowers each racer that breaks a limit below all that do better by the limits, whatever their returns.

    The same amount comes off every start, and it is larger than any score, so neither luck nor a tolerance spans it.
    A candidate that keeps the limits keeps its returns, so a tolerance is still a share of those.
    """
    if excess is None or not excess[racing].size:
        return returns
    ranks = np.zeros(len(returns))
    ranks[racing] = breach_ranks(np.asarray(excess[racing], float))
    step = 4 * np.abs(returns[racing]).max() or 1.0
    return returns - step * ranks[:, None]
