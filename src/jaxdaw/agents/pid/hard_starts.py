"""Each generation replays, for each limit, the start on which the last leader came nearest to breaking it.

A start stays until a harder one turns up, so it soon is the hardest of hundreds. Without it, a kind of start that is
too rare for a generation's few would be lost from sight, and the law would drift into breaking the limit there.
"""

import numpy as np
from jaxtyping import Float, UInt32

Seeds = UInt32[np.ndarray, " starts"]
Excess = Float[np.ndarray, "candidates played limits"]


def hardest(seeds: Seeds, excess: Float[np.ndarray, "played limits"]) -> UInt32[np.ndarray, " limits"]:
    return np.asarray(seeds)[excess.argmax(axis=0)]


def replaying(seeds: Seeds, hard: UInt32[np.ndarray, " limits"]) -> Seeds:
    """Every other one of the first starts is a hard one."""
    return np.insert(seeds, np.arange(1, len(hard) + 1), hard)[: len(seeds)]


def keeping(seeds: Seeds, hard: UInt32[np.ndarray, " limits"]) -> Seeds:
    """A race that chooses needs fresh starts, so the hard ones wait at its end, where it does not get to."""
    return np.append(seeds[: len(seeds) - len(hard)], hard)


def counted_if_broken(excess: Excess) -> Excess:
    """A hard start says nothing of the upper tail. Unless it breaks a limit, it counts as the easiest fresh one."""
    _, played, limits = excess.shape
    is_hard = np.isin(np.arange(played), np.arange(1, 2 * limits, 2))
    if not is_hard.any():
        return excess
    easiest = excess[:, ~is_hard].min(axis=1, keepdims=True)
    return np.where(is_hard[:, None] & (excess <= 0), easiest, excess)
