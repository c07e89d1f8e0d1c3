"""What the episodes of a comparison show about a limit. An episode breaks it if its excess is above zero."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxdaw.core.limits import limit_figures
from jaxdaw.core.limits.bound import ENDLESS
from jaxdaw.studies.statistics import paired_difference
from jaxdaw.studies.tables import number
from jaxdaw.studies.wording import percentage

COLUMNS = ("episodes broken", "at most (95%)", "worst excess")


class LimitRecord(NamedTuple):
    """How well a run kept a limit. Only one seed ships, so each figure is that of the seed which did worst."""

    broken_share: float
    """The share of the episodes played that broke it."""
    upper_bound: float
    """The share of all episodes that would break it is at most this, at 95% confidence."""
    worst_excess: float
    """The most by which it was broken, in its own unit."""

    @staticmethod
    def of(excess: Float[np.ndarray, "seeds episodes"]) -> "LimitRecord":
        by_seed = [limit_figures(row) for row in excess]
        return LimitRecord._make(max(figures[name] for figures in by_seed) for name in LimitRecord._fields)

    @property
    def cells(self) -> list[str]:
        """The figures as text, in the order of `COLUMNS`."""
        return [percentage(self.broken_share), percentage(self.upper_bound), self.excess_in_words]

    @property
    def excess_in_words(self) -> str:
        return "an undefined amount" if self.worst_excess >= ENDLESS / 2 else number(self.worst_excess)


def breaks_more(ours: Float[np.ndarray, "_ episodes"], theirs: Float[np.ndarray, "_ episodes"]) -> bool:
    """Says whether a run breaks a limit that another keeps, or breaks it clearly more often or by clearly more."""
    if not (ours > 0).any():
        return False
    if not (theirs > 0).any():
        return True
    often = paired_difference((ours > 0).mean(axis=0), (theirs > 0).mean(axis=0))
    far = paired_difference(ours.clip(min=0).mean(axis=0), theirs.clip(min=0).mean(axis=0))
    return any(low is not None and low > 0 for _, low, _ in (often, far))
