"""Puts limits before return in a race, while a candidate's score stays the mean of its row."""

import numpy as np
from jaxtyping import Bool, Float

from jaxdaw.core.limits import Breach, breach_of


def limits_first(
    returns: Float[np.ndarray, "candidates played"],
    excess: Float[np.ndarray, "candidates episodes limits"] | None,
    racing: Bool[np.ndarray, " candidates"],
    *,
    breeds: bool,
    mendable_share: float = 0.0,
) -> Float[np.ndarray, "candidates played"]:
    """Lowers each racer that breaks a limit below all that do better by the limits, whatever their returns.

    The same amount comes off every start, and it is larger than any score, so neither luck nor a tolerance spans it.
    A candidate that keeps the limits keeps its returns, so a tolerance is still a share of those.

    A race that `breeds` has few starts, and counts a feared excess as a breach. In one that chooses, it has a price.
    So has a breach in at most `mendable_share` of the episodes, for a choice that more breeding will follow.
    """
    if excess is None or not excess[racing].size:
        return returns
    breaches = [breach_of(episodes) for episodes in np.asarray(excess[racing], float)]
    penalties = np.zeros(len(returns))
    if not breeds:
        penalties[racing] = [breach.price(row.mean()) for breach, row in zip(breaches, returns[racing], strict=True)]
        breaches = [breach.observed if breach.share > mendable_share else Breach() for breach in breaches]
    ranks = {breach: rank for rank, breach in enumerate(sorted({Breach(), *breaches}))}
    penalties[racing] += (4 * np.abs(returns[racing]).max() or 1.0) * np.array([ranks[breach] for breach in breaches])
    return returns - penalties[:, None]
