"""Ranks trees on the starts that all of them have played, and stops playing those that are out of the running."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

_LEAST_EPISODES, _STANDARD_ERRORS = 6, 2.5


class Race(NamedTuple):
    """Each array has an entry for each place on the track."""

    group: Int[np.ndarray, " trees"]
    """The island, or the champion that a tree is a rounding of. An empty place has -1."""
    heat: Int[np.ndarray, " trees"]
    """How many cuts each has survived."""
    score: Float[np.ndarray, " trees"]
    """Its mean return when it last raced."""

    def of(self, groups: list[int]) -> "Race":
        group = np.pad(np.array(groups, np.int32), (0, len(self.group) - len(groups)), constant_values=-1)
        return Race(group, np.minimum(group, 0), np.zeros_like(self.score))

    @property
    def racing(self) -> Bool[np.ndarray, " trees"]:
        return (self.heat == self.heat.max()) & (self.group >= 0)

    def scored(self, results: Float[np.ndarray, "trees played"]) -> "Race":
        if not results.size:
            return self
        return self._replace(score=np.where(self.racing, results.mean(axis=1), self.score).astype(np.float32))

    def ranking(self, group: int | None = None) -> list[int]:
        """Best first. A tie goes to the earlier place, which holds the tree that has proved itself for longer."""
        order = np.lexsort((-self.score, -self.heat)).tolist()
        return [place for place in order if self.group[place] >= 0 and group in (None, self.group[place])]

    def halved(self) -> "Race":
        """The better half of each group goes on."""
        heat = self.heat.copy()
        for group in range(self.group.max() + 1):
            heat[self.ranking(group)[: (np.sum(self.racing & (self.group == group)) + 1) // 2]] += 1
        return self._replace(heat=heat)

    def thinned(self, results: Float[np.ndarray, "trees played"], *, by_group: bool) -> "Race":
        """Without the trees that are clearly behind the leader, or their own group's leader."""
        if results.shape[1] < _LEAST_EPISODES:
            return self
        leaders = {group: self.ranking(group if by_group else None)[0] for group in set(self.group.tolist()) - {-1}}
        gaps = results[[leaders.get(group, 0) for group in self.group.tolist()]] - results
        behind = gaps.mean(axis=1) > _STANDARD_ERRORS * gaps.std(axis=1, ddof=1) / np.sqrt(results.shape[1])
        return self._replace(heat=self.heat + (self.racing & ~behind))
