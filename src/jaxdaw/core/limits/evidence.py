"""What a set of episodes shows about a policy's limits."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy
from jaxtyping import Array, Float

from jaxdaw.core.limits.bound import ENDLESS
from jaxdaw.core.steps import Episodes

_CONFIDENCE = 0.95
LIMIT_FIGURES = ("broken_share", "upper_bound", "worst_excess")
# With fewer episodes than this, a policy must leave room for those that it has not played.
_ENOUGH_EPISODES = 1024
_PRICE_OF_FEAR = 0.03


@jax.tree_util.register_pytree_node_class
class LimitedEpisodes(Episodes):
    """The episodes of an environment that has limits. It unpacks as `Episodes` does."""

    excess: Float[Array, "*seeds episodes limits"]

    @staticmethod
    def of(episodes: Episodes, excess: Any) -> "LimitedEpisodes":
        return LimitedEpisodes.tree_unflatten(None, (*episodes, excess))

    def tree_flatten(self) -> tuple[tuple, None]:
        return (*self, self.excess), None

    @classmethod
    def tree_unflatten(cls, _: None, leaves: Sequence[Any]) -> "LimitedEpisodes":
        episodes = cls._make(leaves[:-1])
        episodes.excess = leaves[-1]
        return episodes


def excess_of(episodes: Episodes) -> Float[np.ndarray, "*seeds episodes limits"]:
    """With no limits, it has no columns."""
    if isinstance(episodes, LimitedEpisodes):
        return np.asarray(episodes.excess, float)
    return np.zeros((*episodes.returns.shape, 0))


class Breach(NamedTuple):
    """How badly a policy keeps its limits, summed over them. The smaller tuple is the better, and all zeros is best."""

    share: float = 0.0
    """That of the episodes which break a limit."""
    excess: float = 0.0
    """The mean over all episodes."""
    feared: float = 0.0
    """The excess that further episodes may be expected to reach."""

    @property
    def observed(self) -> "Breach":
        return self._replace(feared=0.0)

    def price(self, score: float) -> float:
        """What a choice takes off a score for a feared excess.

        If that counted as a breach, a good policy would now and then lose to one that does nothing.
        """
        return _PRICE_OF_FEAR * abs(score) if self.feared else 0.0


def breach_of(excess: Float[np.ndarray, "episodes limits"]) -> Breach:
    feared = _feared_excess(excess).clip(min=0)
    return Breach(*(float(each.sum()) for each in ((excess > 0).mean(axis=0), excess.clip(min=0).mean(axis=0), feared)))


def _feared_excess(excess: Float[np.ndarray, "episodes limits"]) -> Float[np.ndarray, " limits"]:
    """Extends the upper tail as an exponential one (Weissman 1978).

    Whatever is chosen for its return ends at the very edge of a limit, and would break it on the next few episodes.
    """
    episodes = len(excess)
    worst_first = -np.sort(-excess, axis=0)
    if not 1 < episodes < _ENOUGH_EPISODES:
        return worst_first[0]
    tail = max(episodes // 8, 1)
    # An episode with no step to judge says nothing of the tail.
    scale = np.where(worst_first[tail] > -ENDLESS / 2, worst_first[:tail].mean(axis=0) - worst_first[tail], 0)
    return worst_first[0] + scale * math.log(_ENOUGH_EPISODES / episodes)


def upper_bound(broken: int, episodes: int) -> float:
    """The share of all episodes that break a limit is at most this, at 95% confidence (Clopper and Pearson 1934)."""
    if broken >= episodes:
        return 1.0
    return float(scipy.special.betaincinv(broken + 1, episodes - broken, _CONFIDENCE))


def limit_column(index: int, figure: str) -> str:
    """Limits are numbered from 1, in the order of the summary."""
    return f"limit{index + 1}_{figure}"


def limit_figures(excess: Float[np.ndarray, " episodes"]) -> dict[str, float]:
    """One limit's share of broken episodes, the upper bound of that, and the worst excess, which is 0 if it held."""
    broken = int(np.count_nonzero(excess > 0))
    return {
        "broken_share": broken / len(excess),
        "upper_bound": upper_bound(broken, len(excess)),
        "worst_excess": max(float(excess.max()), 0.0),
    }
