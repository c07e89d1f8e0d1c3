"""What several runs did on the same episodes, and the differences between them."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxdaw.core.spaces import Spaces
from jaxdaw.errors import unknown
from jaxdaw.networks.trees.plain import Forest
from jaxdaw.runs.evaluation.recording import EpisodesWithInfo, Track
from jaxdaw.studies.statistics import Estimate, paired_difference, worst_tenth

RETURN, WORST_TENTH, INFO = "return", "worst_tenth", "info."
# With fewer, a tenth is so few episodes that its interval covers the truth too rarely.
LEAST_FOR_A_TENTH = 100

Outcome = Literal["better", "worse", "same", "unclear"]


class Example(NamedTuple):
    """One episode of a scenario, as each run's first seed played it."""

    episode: int
    spaces: Spaces
    features: list[str]
    keys: tuple[str, ...]
    tracks: dict[str, Track]


@dataclass(frozen=True, repr=False)
class Comparison:
    """A run's score on an episode is the mean over its seeds. Intervals are for the luck of the episodes.

    A measure is `return`, `worst_tenth`, or `info.` and a name from `env_info`.
    """

    env: str
    episodes: int
    scenarios: dict[str, dict[str, Any]]
    """All the options that each was played with."""
    seeds: dict[str, list[int]]
    """By run, with the one that the others are set against first."""
    results: dict[str, dict[str, EpisodesWithInfo]]
    """By scenario and run."""
    measures: list[str]
    examples: dict[str, Example]
    trees: dict[str, Forest]
    notes: list[str]
    """What a reader should know before trusting the numbers."""

    def __repr__(self) -> str:
        return f"Comparison({self.runs}, scenarios={list(self.scenarios)}, episodes={self.episodes})"

    @property
    def runs(self) -> list[str]:
        return list(self.seeds)

    @property
    def against(self) -> str:
        return self.runs[0]

    def score(self, run: str, scenario: str | None = None, measure: str = RETURN) -> Estimate | None:
        """The mean over episodes, by default of the first scenario. `None` if no episode had that measure."""
        return _estimate(values := self._by_episode(run, scenario, measure), np.zeros_like(values), measure)

    def difference(
        self, run: str, scenario: str | None = None, measure: str = RETURN, *, against: str | None = None
    ) -> Estimate | None:
        """The mean of `run` less `against`, episode by episode."""
        ours, theirs = (self._by_episode(name, scenario, measure) for name in (run, against or self.against))
        return _estimate(ours, theirs, measure)

    def outcome(
        self, run: str, scenario: str | None = None, measure: str = RETURN, *, against: str | None = None
    ) -> Outcome:
        """`better` means higher, by an interval that leaves out zero."""
        ours, theirs = (self._by_episode(name, scenario, measure) for name in (run, against or self.against))
        if _equal(ours, theirs).all():
            return "same"
        _, low, high = _estimate(ours, theirs, measure) or (None, None, None)
        return "unclear" if low is None or high is None or low <= 0 <= high else "better" if low > 0 else "worse"

    def shares(self, run: str, scenario: str | None = None) -> tuple[float, float]:
        """The shares of the episodes in which its return is above that of `against`, and below it."""
        ours, theirs = (self._by_episode(name, scenario, RETURN) for name in (run, self.against))
        differ = ~_equal(ours, theirs)
        return float((differ & (ours > theirs)).mean()), float((differ & (ours < theirs)).mean())

    def rows(self) -> list[dict[str, Any]]:
        """A row for each scenario, run and measure."""

        def row(scenario: str, run: str, measure: str) -> dict[str, Any]:
            other, blank = run != self.against, (None, None, None)
            difference = self.difference(run, scenario, measure) if other else None
            shares = self.shares(run, scenario) if other and measure == RETURN else (None, None)
            return {
                "scenario": scenario,
                "run": run,
                "measure": measure,
                **dict(zip(("mean", "low", "high"), self.score(run, scenario, measure) or blank, strict=True)),
                "against": self.against if other else None,
                **dict(zip(("difference", "difference_low", "difference_high"), difference or blank, strict=True)),
                **dict(zip(("share_ahead", "share_behind"), shares, strict=True)),
            }

        return [row(scenario, run, each) for each in self.measures for scenario in self.scenarios for run in self.runs]

    def _by_episode(self, run: str, scenario: str | None, measure: str) -> Float[np.ndarray, " episodes"]:
        scenario = next(iter(self.scenarios)) if scenario is None else scenario
        asked = ("run", run, self.seeds), ("scenario", scenario, self.scenarios), ("measure", measure, self.measures)
        for kind, name, known in asked:
            if name not in known:
                raise unknown(kind, name, known)
        played = self.results[scenario][run]
        returns = np.asarray(played.returns, float)
        if measure.startswith(INFO):
            return played.info[measure.removeprefix(INFO)].mean(axis=0)
        return (worst_tenth(returns) if measure == WORST_TENTH else returns).mean(axis=0)


def _estimate(ours: np.ndarray, theirs: np.ndarray, measure: str) -> Estimate | None:
    # A quantity that some episodes lack is compared on the rest. One that is ever infinite has no mean.
    known = ~(np.isnan(ours) | np.isnan(theirs))
    if not known.any() or np.isinf([ours, theirs]).any():
        return None
    estimate = paired_difference(ours[known], theirs[known])
    return (
        Estimate(estimate.value, None, None) if measure == WORST_TENTH and len(ours) < LEAST_FOR_A_TENTH else estimate
    )


def _equal(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Two policies that act alike may still differ in float32's last digit."""
    return np.isclose(ours, theirs, rtol=3e-7, atol=0)
