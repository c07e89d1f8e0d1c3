"""What a search ranks its candidates by: the mean return, or the worst scenario's margin over a baseline."""

from collections.abc import Callable
from typing import Protocol

import numpy as np
from jaxtyping import ArrayLike, Float, UInt32

from jaxdaw.envs.draws import Draws

Seeds = UInt32[np.ndarray, " starts"]

# A baseline may be a rule in Python, and far slower than the candidates. So the starts come from a pool of this many
# blocks, and the baseline plays each block once, when it is first needed.
_BLOCKS = 32
# The mean margin counts a little, or a scenario with a lead to spare would drift down until noise hid a loss in it.
_MEAN_SHARE = 0.05


class Fitness(Protocol):
    def starts(self, seed: int, rng: np.random.Generator, count: int) -> Seeds:
        """The seeds of a race's episodes. `seed` is the search's own."""
        ...

    def of(
        self, returns: Float[np.ndarray, "candidates played"], seed: int, starts: ArrayLike
    ) -> Float[np.ndarray, "candidates played"]:
        """A value for each episode, such that a candidate's fitness is the mean of its row."""
        ...


class MeanReturn:
    def starts(self, seed: int, rng: np.random.Generator, count: int) -> Seeds:
        return rng.integers(2**32, size=count, dtype=np.uint32)

    def of(
        self, returns: Float[np.ndarray, "candidates played"], seed: int, starts: ArrayLike
    ) -> Float[np.ndarray, "candidates played"]:
        return returns


class WorstMargin:
    """The starts take the scenarios in turn, and each return is set against the baseline's on the same start."""

    def __init__(self, draws: Draws, baseline: Callable[[Seeds], Float[np.ndarray, " starts"]]) -> None:
        self.draws = draws
        self.baseline = baseline
        self._pools: dict[int, UInt32[np.ndarray, "blocks rounds scenarios"]] = {}

    def starts(self, seed: int, rng: np.random.Generator, count: int) -> Seeds:
        blocks = rng.permutation(self._pool(seed))
        return rng.permuted(rng.permuted(blocks, axis=1), axis=2).ravel()[:count]

    def of(
        self, returns: Float[np.ndarray, "candidates played"], seed: int, starts: ArrayLike
    ) -> Float[np.ndarray, "candidates played"]:
        """Each row is shifted so that its mean is its worst margin, plus one level for all.

        That level makes the leader's fitness its return in its worst scenario, since tolerances are shares of a return.
        """
        starts = np.asarray(starts)[: returns.shape[1]]
        is_whole = np.isfinite(returns).all(axis=1)
        baseline = self._baseline_on(seed, starts)
        if baseline is None or not is_whole.any():
            return returns
        margins = returns - baseline
        scenarios = self.draws.scenario_of(starts)
        members = np.unique(scenarios) == scenarios[:, None]
        averaging = members / members.sum(axis=0)
        by_scenario = margins[is_whole] @ averaging
        worst = (1 - _MEAN_SHARE) * by_scenario.min(axis=1) + _MEAN_SHARE * by_scenario.mean(axis=1)
        level = (baseline @ averaging)[by_scenario[worst.argmax()].argmin()]
        margins[is_whole] += (worst - margins[is_whole].mean(axis=1))[:, None]
        return margins + level

    def _pool(self, seed: int) -> UInt32[np.ndarray, "blocks rounds scenarios"]:
        if seed not in self._pools:
            rounds = self.draws.block_rounds
            self._pools[seed] = np.array([self.draws.in_turn([seed, block], rounds) for block in range(_BLOCKS)])
        return self._pools[seed]

    def _baseline_on(self, seed: int, starts: Seeds) -> Float[np.ndarray, " starts"] | None:
        """`None` if there are no starts, or in a search's first race, whose starts are not from the pool."""
        blocks = self._pool(seed).reshape(_BLOCKS, -1)
        known = {}
        for block in blocks[np.isin(blocks, starts).any(axis=1)]:
            known |= dict(zip(block.tolist(), self.baseline(block), strict=True))
        if not known or set(starts.tolist()) - known.keys():
            return None
        return np.array([known[start] for start in starts.tolist()])
