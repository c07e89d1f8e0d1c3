"""What a user gets back from playing a run's seeds on the same episodes."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType

import numpy as np
from jaxtyping import Float, Int

from jaxdaw.core.limits import LimitedEpisodes, excess_of, limit_figures
from jaxdaw.core.steps import Episodes


class EpisodesWithInfo(LimitedEpisodes):
    """`Episodes` with a row for each seed, and with whatever else was measured. It unpacks as `Episodes` does."""

    info: Mapping[str, Float[np.ndarray, "seeds episodes"]] = MappingProxyType({})
    """The figure of each quantity that was asked for."""
    limit_texts: Sequence[str] = ()
    """The limits, in the order of the last axis of `excess`."""
    handed_over: Int[np.ndarray, "seeds episodes"] | None = None
    """The steps at which the fallback acted, if the run has one."""

    @staticmethod
    def named(episodes: Episodes, limits: Sequence[str]) -> "EpisodesWithInfo":
        results = EpisodesWithInfo(*episodes)
        results.excess = excess_of(episodes)  # pyright: ignore[reportAttributeAccessIssue]
        results.limit_texts = limits
        return results

    @property
    def excess_by_limit(self) -> dict[str, Float[np.ndarray, "seeds episodes"]]:
        """By how much each limit was broken. Below zero, it is minus the room that was left."""
        return {limit: excess_of(self)[..., place] for place, limit in enumerate(self.limit_texts)}

    @property
    def limits(self) -> dict[str, dict[str, list[float]]]:
        """Each limit's `broken_share`, `upper_bound` and `worst_excess` by seed, as a run's summary has them."""
        limits = {}
        for limit, excess in self.excess_by_limit.items():
            by_seed = [limit_figures(row) for row in excess]
            limits[limit] = {name: [figures[name] for figures in by_seed] for name in by_seed[0]}
        return limits

    def of_row(self, row: int) -> "EpisodesWithInfo":
        """The results of one seed, still as rows."""
        own = LimitedEpisodes.of(Episodes._make(array[[row]] for array in self), self.excess[[row], ...])
        results = EpisodesWithInfo.named(own, self.limit_texts)
        results.info = {name: values[[row]] for name, values in self.info.items()}
        results.handed_over = None if self.handed_over is None else self.handed_over[[row]]
        return results
