"""Holds what several runs did on the same episodes, and estimates the differences between them."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxdaw.core.spaces import Spaces
from jaxdaw.errors import unknown
from jaxdaw.networks.trees.plain import Forest
from jaxdaw.runs.evaluation.recording import EpisodesWithInfo, Trajectory
from jaxdaw.studies.outcomes import Judgement, Outcome, judge_episodes
from jaxdaw.studies.statistics import Estimate, paired_difference, worst_tenth

RETURN = "return"
WORST_TENTH = "worst_tenth"
INFO = "info."
# With fewer episodes, a tenth of them is so few that its interval covers the truth too rarely.
LEAST_FOR_A_TENTH = 100
_FIGURE_COLUMNS = (
    "mean",
    "low",
    "high",
    "against",
    "difference",
    "difference_low",
    "difference_high",
    "share_ahead",
    "share_behind",
    "outcome",
    "episodes_needed",
)


class Example(NamedTuple):
    """One episode of a scenario, as each run's first seed played it."""

    episode: int
    spaces: Spaces
    features: list[str]
    keys: tuple[str, ...]
    trajectories: dict[str, Trajectory]


@dataclass(frozen=True, repr=False)
class Comparison:
    """The results of several runs on the same episodes of each scenario.

    A run's score on an episode is the mean over its seeds. Intervals are for the luck of the episodes.
    A measure is `return`, `worst_tenth`, or `info.` and a name from `env_info`.
    """

    env: str
    episodes: int
    scenarios: dict[str, dict[str, Any]]
    """All the options of the environment that each scenario was played with, but for secrets."""
    seeds: dict[str, list[int]]
    """Each run's seeds. The run that the others are compared against comes first."""
    results: dict[str, dict[str, EpisodesWithInfo]]
    """The episodes played, by scenario and run."""
    measures: list[str]
    examples: dict[str, Example]
    trees: dict[str, Forest]
    notes: list[str]
    """What a reader should know before trusting the numbers."""
    diverged: dict[str, list[int]] = field(default_factory=dict)
    """The seeds that diverged and play their last good policy, of each run that has any."""

    def __repr__(self) -> str:
        return f"Comparison({self.runs}, scenarios={list(self.scenarios)}, episodes={self.episodes})"

    @property
    def runs(self) -> list[str]:
        return list(self.seeds)

    @property
    def against(self) -> str:
        return self.runs[0]

    def score(self, run: str, scenario: str | None = None, measure: str = RETURN) -> Estimate | None:
        """Estimates a run's mean over episodes, by default in the first scenario.

        The result is `None` if no episode had that measure.
        """
        values = self._by_episode(run, scenario, measure)
        return _estimate(values, np.zeros_like(values), measure)

    def difference(
        self, run: str, scenario: str | None = None, measure: str = RETURN, *, against: str | None = None
    ) -> Estimate | None:
        """Estimates the mean of `run` less `against`, episode by episode."""
        ours = self._by_episode(run, scenario, measure)
        theirs = self._by_episode(against or self.against, scenario, measure)
        return _estimate(ours, theirs, measure)

    def outcome(
        self, run: str, scenario: str | None = None, measure: str = RETURN, *, against: str | None = None
    ) -> Outcome:
        """Says how `run` compares with `against`.

        `better` means higher, by an interval that leaves out zero, and `level` that the whole interval is close to
        zero. `same` means equal in every episode, and `unclear` that these episodes cannot tell.
        """
        return self.judgement(run, scenario, measure, against=against).outcome

    def judgement(
        self, run: str, scenario: str | None = None, measure: str = RETURN, *, against: str | None = None
    ) -> Judgement:
        """Returns the `outcome`, and if that is `unclear`, the episodes that are `needed` to tell."""
        ours = self._by_episode(run, scenario, measure)
        theirs = self._by_episode(against or self.against, scenario, measure)
        if _equal(ours, theirs).all():
            return Judgement("same")
        difference = _estimate(ours, theirs, measure)
        if difference is None:
            return Judgement("unclear")
        known = ~np.isnan(ours - theirs)
        outcome, needed = judge_episodes(difference, ours[known], theirs[known])
        if needed is None:
            return Judgement(outcome)
        least = LEAST_FOR_A_TENTH if measure == WORST_TENTH else 0
        # Only some episodes may have the quantity.
        return Judgement(outcome, max(needed * len(known) // int(known.sum()), least))

    def shares(self, run: str, scenario: str | None = None) -> tuple[float, float]:
        """Returns the shares of the episodes in which the return of `run` is above that of `against`, and below it."""
        ours = self._by_episode(run, scenario, RETURN)
        theirs = self._by_episode(self.against, scenario, RETURN)
        differ = ~_equal(ours, theirs)
        ahead = differ & (ours > theirs)
        behind = differ & (ours < theirs)
        return float(ahead.mean()), float(behind.mean())

    def rows(self) -> list[dict[str, Any]]:
        """Returns a table with a row for each measure, scenario and run."""
        return [
            self._row(run, scenario, measure)
            for measure in self.measures
            for scenario in self.scenarios
            for run in self.runs
        ]

    def _row(self, run: str, scenario: str, measure: str) -> dict[str, Any]:
        row: dict[str, Any] = {"scenario": scenario, "run": run, "measure": measure}
        row |= dict.fromkeys(_FIGURE_COLUMNS)
        if self.diverged:
            row["diverged_seeds"] = self.diverged.get(run)
        if score := self.score(run, scenario, measure):
            row["mean"], row["low"], row["high"] = score
        if run == self.against:
            return row
        row["against"] = self.against
        if difference := self.difference(run, scenario, measure):
            row["difference"], row["difference_low"], row["difference_high"] = difference
        row["outcome"], row["episodes_needed"] = self.judgement(run, scenario, measure)
        if measure == RETURN:
            row["share_ahead"], row["share_behind"] = self.shares(run, scenario)
        return row

    def _by_episode(self, run: str, scenario: str | None, measure: str) -> Float[np.ndarray, " episodes"]:
        if scenario is None:
            scenario = next(iter(self.scenarios))
        _require_known("run", run, self.seeds)
        _require_known("scenario", scenario, self.scenarios)
        _require_known("measure", measure, self.measures)
        played = self.results[scenario][run]
        if measure.startswith(INFO):
            return played.info[measure.removeprefix(INFO)].mean(axis=0)
        returns = np.asarray(played.returns, float)
        if measure == WORST_TENTH:
            return worst_tenth(returns).mean(axis=0)
        return returns.mean(axis=0)


def _require_known(kind: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        raise unknown(kind, name, known)


def _estimate(
    ours: Float[np.ndarray, " episodes"], theirs: Float[np.ndarray, " episodes"], measure: str
) -> Estimate | None:
    # A quantity that some episodes lack is compared on the rest. One that is ever infinite has no mean.
    known = ~(np.isnan(ours) | np.isnan(theirs))
    if not known.any() or np.isinf([ours, theirs]).any():
        return None
    estimate = paired_difference(ours[known], theirs[known])
    if measure == WORST_TENTH and len(ours) < LEAST_FOR_A_TENTH:
        return Estimate(estimate.value, None, None)
    return estimate


def _equal(
    ours: Float[np.ndarray, " episodes"], theirs: Float[np.ndarray, " episodes"]
) -> Bool[np.ndarray, " episodes"]:
    # Two policies that act alike may still differ in float32's last digit.
    return np.isclose(ours, theirs, rtol=3e-7, atol=0)
