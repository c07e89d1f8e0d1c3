"""A race ranks candidates on the starts that all of them have played, and drops those that fall behind."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

# A candidate is dropped only after this many episodes, and when it is this many standard errors behind.
LEAST_EPISODES = 6
_STANDARD_ERRORS = 2.5
_EMPTY = -1


class Race(NamedTuple):
    """Each array has a slot for each tree that the rollouts can hold. A candidate is known by its slot's index."""

    group: Int[np.ndarray, " trees"]
    """The candidate's island, or the elite that it is a rounding of. An empty slot has -1."""
    cuts_survived: Int[np.ndarray, " trees"]
    """An empty slot has -1."""
    score: Float[np.ndarray, " trees"]
    """The candidate's mean return when it last raced."""

    @staticmethod
    def empty(slots: int) -> "Race":
        group = np.full(slots, _EMPTY, np.int32)
        return Race(group, cuts_survived=group.copy(), score=np.zeros(slots, np.float32))

    def restarted(self, groups: Sequence[int]) -> "Race":
        """Starts a race of the same size, whose first slots hold candidates of these groups."""
        group = np.full(len(self.group), _EMPTY, np.int32)
        group[: len(groups)] = groups
        return Race(group, cuts_survived=np.minimum(group, 0), score=np.zeros_like(self.score))

    @property
    def cuts(self) -> int:
        """How many cuts have been made."""
        return int(self.cuts_survived.max())

    @property
    def racing(self) -> Bool[np.ndarray, " trees"]:
        """Which slots hold a candidate that has survived every cut."""
        return (self.cuts_survived == self.cuts) & (self.group != _EMPTY)

    @property
    def groups(self) -> list[int]:
        return sorted(set(self.group.tolist()) - {_EMPTY})

    def scored(self, results: Float[np.ndarray, "trees played"]) -> "Race":
        if not results.size:
            return self
        return self._replace(score=np.where(self.racing, results.mean(axis=1), self.score).astype(np.float32))

    def ranking(self, group: int | None = None) -> list[int]:
        """Lists all candidates, or one group's, from best to worst.

        A tie goes to the earlier slot, which holds the tree that has proved itself for longer.
        """
        order = np.lexsort((-self.score, -self.cuts_survived))
        wanted = self.group != _EMPTY if group is None else self.group == group
        return order[wanted[order]].tolist()

    def halved(self) -> "Race":
        """Makes a cut that the better half of each group survives."""
        cuts_survived = self.cuts_survived.copy()
        for group in self.groups:
            racing = np.sum(self.racing & (self.group == group))
            cuts_survived[self.ranking(group)[: (racing + 1) // 2]] += 1
        return self._replace(cuts_survived=cuts_survived)

    def thinned(self, results: Float[np.ndarray, "trees played"], *, by_group: bool) -> "Race":
        """Makes a cut that drops the candidates that are clearly behind the leader, or their own group's leader."""
        if results.shape[1] < LEAST_EPISODES:
            return self
        leaders = {group: self.ranking(group if by_group else None)[0] for group in self.groups}
        gaps = results[[leaders.get(group, 0) for group in self.group.tolist()]] - results
        survives = self.racing & ~is_clear(gaps)
        return self._replace(cuts_survived=self.cuts_survived + survives)


def is_clear(gaps: Float[np.ndarray, "pairs played"]) -> Bool[np.ndarray, " pairs"]:
    """Tells in which rows one tree's leads over another, start by start, are more than luck."""
    return gaps.mean(axis=1) > _STANDARD_ERRORS * gaps.std(axis=1, ddof=1) / np.sqrt(gaps.shape[1])
