"""The small tree that schedules a law's gains. Each branch has a test, and may lie inside another branch."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

ROOT = -1
"""The parent of a branch that lies inside no other."""


class Branches(NamedTuple):
    """A branch comes after its parent, and one that is unused is all zeros. A batch has a further first axis."""

    tests: Any
    """For each branch, a sign for the feature that it tests, and zero for the others."""
    limits: Any
    """A test passes if the signed feature is below its limit."""
    inside: Any
    """For each branch, a 1 for every branch that it lies inside."""

    @staticmethod
    def blank(branches: int, features: int) -> "Branches":
        return Branches(np.zeros((branches, features)), np.zeros(branches), np.zeros((branches, branches)))

    @property
    def used(self) -> Bool[np.ndarray, " branches"]:
        return np.any(self.tests, axis=1)

    @property
    def size(self) -> int:
        return int(self.used.sum())

    @property
    def is_full(self) -> bool:
        return bool(self.used.all())

    def hold(self, x: Float[Any, "batch features"]) -> Bool[Any, "batch branches"]:
        """A branch holds where its own test passes, and so do those of the branches around it."""
        passes = (self.tests * x[:, None]).sum(axis=2) < self.limits
        failures_around = (self.inside * ~passes[:, None]).sum(axis=2)
        return passes & (failures_around == 0)

    def children(self, parent: int) -> list[int]:
        used = np.flatnonzero(self.used).tolist()
        return [branch for branch in used if max(np.flatnonzero(self.inside[branch]), default=ROOT) == parent]

    def with_branch(self, test: Float[np.ndarray, " features"], limit: float, parent: int = ROOT) -> "Branches":
        """Takes the first unused place, so the used ones must come first."""
        tests, limits, inside = (np.array(array, float) for array in self)
        branch = self.size
        tests[branch] = test
        limits[branch] = limit
        if parent != ROOT:
            inside[branch] = inside[parent]
            inside[branch, parent] = 1
        return Branches(tests, limits, inside)

    def keeping(self, wanted: Bool[np.ndarray, " branches"]) -> "Branches":
        """Clears all but the `wanted` branches and those that they lie inside."""
        kept = self.used & (wanted | np.any(self.inside[wanted], axis=0))
        return Branches(self.tests * kept[:, None], self.limits * kept, self.inside * kept[:, None])


def limits_between(values: Float[np.ndarray, " rows"], shares: Float[np.ndarray, " shares"]) -> list[float]:
    """For each share, a limit that so many values lie below. It is midway between two, and so clear of any ties."""
    distinct = np.unique(values)
    if len(distinct) < 2:
        return []
    above = np.searchsorted(distinct, np.quantile(values, shares), side="right")
    above = np.unique(np.minimum(above, len(distinct) - 1))
    return ((distinct[above - 1] + distinct[above]) / 2).tolist()
