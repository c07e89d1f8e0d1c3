"""What a policy must keep to in every episode: the arithmetic, how policies rank under it, and its multiplier."""

from jaxdaw.core.limits.bound import Limits, Tally, told
from jaxdaw.core.limits.evidence import Breach, LimitedEpisodes, breach_of, excess_of, limit_figures, upper_bound

__all__ = [
    "Breach",
    "LimitedEpisodes",
    "Limits",
    "Tally",
    "breach_of",
    "excess_of",
    "limit_figures",
    "told",
    "upper_bound",
]
