"""Chooses among trees whose scores are known. Of those that do about equally well, it prefers the simplest."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxdaw.agents.tree_search.grammar import share_of
from jaxdaw.agents.tree_search.race import LEAST_EPISODES, Race, is_clear
from jaxdaw.networks.trees.plain import Leaf, Node, size_of, walk

# A lead is slight if it is at most this share of what the best candidate gains over the worst.
_SLIGHT_SHARE = 0.002


class Scored(NamedTuple):
    tree: Node
    score: float
    """A mean return or, for trees that have not been compared, any number that puts them in order."""
    returns: Float[np.ndarray, " played"] | None = None
    """The return on each start, if the candidates have played the same ones."""


def best_of_each_size(candidates: Sequence[Scored], sizes: Sequence[int], tolerance: float) -> list[Node]:
    """Gives, for each limit on nodes, the smallest tree that is about as good as any within that limit.

    Where no candidate is small enough, the most visited leaf of the smallest one stands in.
    """
    ordered = sorted(candidates, key=lambda each: (size_of(each.tree), -each.score))
    leaf = max((node for node in walk(ordered[0].tree) if isinstance(node, Leaf)), key=share_of)
    slight = _SLIGHT_SHARE * float(np.ptp([each.score for each in candidates]))
    chosen: list[Node] = []
    for size in sizes:
        within = [each for each in ordered if size_of(each.tree) <= size]
        if within:
            best = max(within, key=lambda each: each.score)
            least = _least_acceptable(best.score, tolerance)
            chosen.append(next(each.tree for each in within if each.score >= least or _ties(each, best, slight)))
        else:
            chosen.append(Leaf(leaf.values, leaf.slopes, share=1))
    return chosen


def roundest_of_each_group(race: Race, tolerance: float, *, has_scores: bool) -> list[int]:
    """Gives, for each elite, its roundest version that does about as well as the most exact one still racing.

    A group's candidates go from the roundest to the most exact.
    """
    chosen = []
    for group in race.groups:
        versions = np.flatnonzero((race.group == group) & race.racing).tolist()
        most_exact = versions[-1]
        if has_scores:
            least = _least_acceptable(race.score[most_exact], tolerance)
            chosen.append(next(version for version in versions if race.score[version] >= least))
        else:
            chosen.append(most_exact)
    return chosen


def _ties(candidate: Scored, best: Scored, slight: float) -> bool:
    """Whether the best tree's lead is both slight and within luck. Neither depends on the unit or origin of rewards."""
    if candidate.returns is None or best.returns is None or len(best.returns) < LEAST_EPISODES:
        return False
    gaps = best.returns - candidate.returns
    return bool(gaps.mean() <= slight and not is_clear(gaps[None])[0])


def _least_acceptable(score: float, tolerance: float) -> float:
    return score - tolerance * abs(score)
