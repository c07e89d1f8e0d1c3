"""Holds what several runs did on the same episodes, and estimates the differences between them."""

import dataclasses
import functools
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxdaw.core.spaces import Spaces
from jaxdaw.errors import unknown
from jaxdaw.networks.trees.plain import Forest
from jaxdaw.runs.evaluation.recording import Trajectory
from jaxdaw.runs.evaluation.results import EpisodesWithInfo
from jaxdaw.runs.verdicts.verdict import Verdict
from jaxdaw.studies.decisions.limits import LimitRecord, breaks_more
from jaxdaw.studies.outcomes import Judgement, Outcome, judge_episodes
from jaxdaw.studies.statistics import Estimate, paired_difference, worst_tenth

RETURN = "return"
WORST_TENTH = "worst_tenth"
INFO = "info."
LIMIT = "limit."
HANDED_OVER = "handed_over"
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
    held_out: list[str] = field(default_factory=list)
    """The scenarios that were held out of training."""
    unplayed: list[str] = field(default_factory=list)
    """Sentences on what these episodes leave out."""
    reservations: dict[str, list[str]] = field(default_factory=dict)
    """By run, sentences on why these episodes are too little to ship it on, whatever they show."""
    doubts: dict[str, list[str]] = field(default_factory=dict)
    """By run, sentences on why these episodes cannot be trusted at all. Such a run is neither better nor worse."""
    verdicts: dict[str, list[Verdict]] = field(default_factory=dict)
    """In a learned simulator, what the plant's log says of each seed of each run."""

    def __repr__(self) -> str:
        return f"Comparison({self.runs}, scenarios={list(self.scenarios)}, episodes={self.episodes})"

    @property
    def runs(self) -> list[str]:
        return list(self.seeds)

    @property
    def against(self) -> str:
        return self.runs[0]

    @property
    def limits(self) -> list[str]:
        """Those of the runs, of the environment in any scenario, and any that were added."""
        by_scenario = [by_run[self.against].limit_texts for by_run in self.results.values()]
        return list(dict.fromkeys(text for texts in by_scenario for text in texts))

    def limit(self, run: str, limit: str, scenario: str | None = None) -> LimitRecord | None:
        """Says how well a run kept a limit. The result is `None` in a scenario whose environment does not have it."""
        _require_known("limit", limit, self.limits)
        excess = self._played(run, scenario).excess_by_limit.get(limit)
        return None if excess is None else LimitRecord.of(excess)

    def where_broken(self, run: str, limit: str) -> list[str]:
        """Returns the scenarios in which any episode of a run broke a limit."""
        records = {scenario: self.limit(run, limit, scenario) for scenario in self.scenarios}
        return [scenario for scenario, record in records.items() if record and record.broken_share]

    def breaches(self, run: str, against: str | None = None) -> list[tuple[str, str]]:
        """Returns each limit and scenario in which `run` breaks one that `against` keeps, or clearly breaks it more."""
        return self._breaches[run, against or self.against]

    def handed_over(self, run: str, scenario: str | None = None) -> tuple[float, float] | None:
        """Returns the shares of steps and of episodes in which a run's fallback acted, if it has one."""
        played = self._played(run, scenario)
        if played.handed_over is None:
            return None
        return float(played.handed_over.sum() / played.lengths.sum()), float(np.mean(played.handed_over > 0))

    def of_seed(self, run: str, seed: int) -> "Comparison":
        """Returns the comparison of just one of a run's seeds with `against`.

        If that is another policy of the same run, it is cut to the same seed.
        """
        row = self.seeds[run].index(seed)
        is_same_run = run.split(":")[0] == self.against.split(":")[0] and self.seeds[run] == self.seeds[self.against]
        results = {}
        for scenario, by_run in self.results.items():
            theirs = by_run[self.against].of_row(row) if is_same_run else by_run[self.against]
            results[scenario] = {self.against: theirs, run: by_run[run].of_row(row)}
        seeds = {self.against: [seed] if is_same_run else self.seeds[self.against], run: [seed]}
        return dataclasses.replace(self, seeds=seeds, results=results)

    def score(self, run: str, scenario: str | None = None, measure: str = RETURN) -> Estimate | None:
        """Estimates a run's mean over episodes, by default in the first scenario.

        The result is `None` if no episode had that measure.
        """
        values = self._by_episode(run, scenario, measure)
        return _estimate(values, np.zeros_like(values), measure)

    def difference(
        self,
        run: str,
        scenario: str | None = None,
        measure: str = RETURN,
        *,
        against: str | None = None,
        confidence: float = 0.95,
    ) -> Estimate | None:
        """Estimates the mean of `run` less `against`, episode by episode."""
        ours = self._by_episode(run, scenario, measure)
        theirs = self._by_episode(against or self.against, scenario, measure)
        return _estimate(ours, theirs, measure, confidence)

    def outcome(
        self, run: str, scenario: str | None = None, measure: str = RETURN, *, against: str | None = None
    ) -> Outcome:
        """Says how `run` compares with `against`.

        `better` means higher, by an interval that leaves out zero, and `level` that the whole interval is close to
        zero. `same` means equal in every episode, and `unclear` that these episodes cannot tell. A run that has
        `breaches` in any scenario is never `better`, but `breaks_limit`, or in a quantity of the user's `higher`.
        """
        return self.judgement(run, scenario, measure, against=against).outcome

    def judgement(
        self, run: str, scenario: str | None = None, measure: str = RETURN, *, against: str | None = None
    ) -> Judgement:
        """Returns the `outcome`, and if that is `unclear`, the episodes that are `needed` to tell."""
        against = against or self.against
        ours = self._by_episode(run, scenario, measure)
        theirs = self._by_episode(against, scenario, measure)
        judgement = _judge(ours, theirs, measure)
        is_doubted = self.doubts.get(run) or self.doubts.get(against)
        is_quantity = measure.startswith(INFO)
        if is_doubted and not is_quantity:
            return Judgement("unclear")
        if judgement.outcome == "better" and (is_doubted or self.breaches(run, against) or self.breaches(run)):
            return Judgement("higher" if is_quantity else "breaks_limit")
        return judgement

    def shares(self, run: str, scenario: str | None = None) -> tuple[float, float]:
        """Returns the shares of the episodes in which the return of `run` is above that of `against`, and below it."""
        ours = self._by_episode(run, scenario, RETURN)
        theirs = self._by_episode(self.against, scenario, RETURN)
        differ = ~are_equal(ours, theirs)
        ahead = differ & (ours > theirs)
        behind = differ & (ours < theirs)
        return float(ahead.mean()), float(behind.mean())

    def rows(self) -> list[dict[str, Any]]:
        """Returns a table with a row for each measure, scenario and run, and then for each limit and fallback."""
        cells = [(run, scenario) for scenario in self.scenarios for run in self.runs]
        rows = [self._row(run, scenario, measure) for measure in self.measures for run, scenario in cells]
        for limit in self.limits:
            for run, scenario in cells:
                if record := self.limit(run, limit, scenario):
                    outcome = {"outcome": "broken" if record.broken_share else "kept"}
                    rows.append(self._blank_row(run, scenario, LIMIT + limit) | record._asdict() | outcome)
        for run, scenario in cells:
            if shares := self.handed_over(run, scenario):
                figures = dict(zip(("share_of_steps", "share_of_episodes"), shares, strict=True))
                rows.append(self._blank_row(run, scenario, HANDED_OVER) | figures)
        return rows

    @functools.cached_property
    def _breaches(self) -> dict[tuple[str, str], list[tuple[str, str]]]:
        breaches = {(run, other): [] for run in self.runs for other in self.runs}
        for scenario, by_run in self.results.items():
            for (run, other), found in breaches.items():
                for limit, excess in by_run[run].excess_by_limit.items():
                    if run != other and breaks_more(excess, by_run[other].excess_by_limit[limit]):
                        found.append((limit, scenario))
        return breaches

    def _blank_row(self, run: str, scenario: str, measure: str) -> dict[str, Any]:
        row: dict[str, Any] = {"scenario": scenario, "run": run, "measure": measure}
        row |= dict.fromkeys(_FIGURE_COLUMNS)
        if self.diverged:
            row["diverged_seeds"] = self.diverged.get(run)
        if self.held_out:
            row["held_out"] = scenario in self.held_out
        if self.limits:
            row |= dict.fromkeys(LimitRecord._fields)
        return row

    def _row(self, run: str, scenario: str, measure: str) -> dict[str, Any]:
        row = self._blank_row(run, scenario, measure)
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

    def _played(self, run: str, scenario: str | None) -> EpisodesWithInfo:
        if scenario is None:
            scenario = next(iter(self.scenarios))
        _require_known("run", run, self.seeds)
        _require_known("scenario", scenario, self.scenarios)
        return self.results[scenario][run]

    def _by_episode(self, run: str, scenario: str | None, measure: str) -> Float[np.ndarray, " episodes"]:
        played = self._played(run, scenario)
        _require_known("measure", measure, self.measures)
        if measure.startswith(INFO):
            return played.info[measure.removeprefix(INFO)].mean(axis=0)
        returns = np.asarray(played.returns, float)
        if measure == WORST_TENTH:
            return worst_tenth(returns).mean(axis=0)
        return returns.mean(axis=0)


def _require_known(kind: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        raise unknown(kind, name, known)


def _judge(ours: Float[np.ndarray, " episodes"], theirs: Float[np.ndarray, " episodes"], measure: str) -> Judgement:
    if are_equal(ours, theirs).all():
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


def _estimate(
    ours: Float[np.ndarray, " episodes"], theirs: Float[np.ndarray, " episodes"], measure: str, confidence: float = 0.95
) -> Estimate | None:
    # A quantity that some episodes lack is compared on the rest. One that is ever infinite has no mean.
    known = ~(np.isnan(ours) | np.isnan(theirs))
    if not known.any() or np.isinf([ours, theirs]).any():
        return None
    estimate = paired_difference(ours[known], theirs[known], confidence=confidence)
    if measure == WORST_TENTH and len(ours) < LEAST_FOR_A_TENTH:
        return Estimate(estimate.value, None, None)
    return estimate


def are_equal(
    ours: Float[np.ndarray, "*seeds episodes"], theirs: Float[np.ndarray, "*#seeds episodes"]
) -> Bool[np.ndarray, "*seeds episodes"]:
    # Two policies that act alike may still differ in float32's last digit.
    return np.isclose(ours, theirs, rtol=3e-7, atol=0)
