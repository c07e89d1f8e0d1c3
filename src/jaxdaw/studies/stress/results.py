"""Holds what a stress test found, and decides which of its suspects are more than noise."""

import dataclasses
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxdaw.settings.scenarios import Scenario
from jaxdaw.studies.decisions.limits import LimitRecord
from jaxdaw.studies.statistics import Estimate, paired_difference
from jaxdaw.studies.stress.trials import Trials

# Where a policy is nowhere behind, the chance of finding that it is comes to half of this.
_RISK = 0.005


class Place(NamedTuple):
    """A point that the search suspected, with the results of fresh episodes there."""

    scenario: str
    values: dict[str, float]
    """The value of each range."""
    episodes: int
    seed: int
    """The trained seed whose margin is the lowest."""
    margin: Estimate | None
    """That seed's return less the baseline's, with its 95% interval."""
    is_behind: bool
    """Whether the margin is below zero beyond any luck, among all the places and seeds that were tried."""
    limits: dict[str, LimitRecord]
    baseline_limits: dict[str, LimitRecord]

    @property
    def broken(self) -> list[str]:
        return [limit for limit, record in self.limits.items() if record.broken_share]

    @property
    def is_find(self) -> bool:
        return self.is_behind or bool(self.broken)


class Search(NamedTuple):
    """All that was played in one scenario."""

    ranges: list[str]
    limits: tuple[str, ...]
    scan: Trials
    """The episodes that were spread evenly. Only they speak for the ranges as a whole."""
    trials: Trials
    """Every episode, those of the scan first."""
    confirmations: list[Trials]
    """The fresh episodes at each place."""


@dataclass(frozen=True, repr=False)
class Stress:
    """The result of searching some scenarios' ranges for where a run is behind a baseline, or breaks a limit."""

    run: str
    seeds: list[int]
    against: str | None
    scenarios: dict[str, Scenario]
    searches: dict[str, Search]
    """By scenario. One with no range has none."""
    episodes: int
    """How many were played in all, by every seed of the run and of the baseline."""
    notes: list[str]

    def __repr__(self) -> str:
        return f"Stress({self.run!r}, finds={len(self.finds)}, episodes={self.episodes})"

    @property
    def places(self) -> list[Place]:
        """Every place that was played afresh: with the gravest first."""
        tests = len(self.seeds) * sum(len(search.confirmations) for search in self.searches.values())
        places = [
            self._place(scenario, trials, confidence=1 - _RISK / tests)
            for scenario, search in self.searches.items()
            for trials in search.confirmations
        ]
        return sorted(places, key=_gravity)

    @property
    def finds(self) -> list[Place]:
        """The places at which fresh episodes confirmed a failure."""
        return [place for place in self.places if place.is_find]

    def to_train_on(self) -> dict[str, dict[str, Any]]:
        """Returns the scenarios that were given and then the finds, since training on finds alone forgets the rest.

        A find in a scenario that is held out is held out too.
        """
        scenarios = dict(self.scenarios)
        for find in self.finds:
            names = (f"{find.scenario}, find {number}" for number in range(1, len(scenarios) + 2))
            name = next(name for name in names if name not in scenarios)
            source = self.scenarios[find.scenario]
            scenario = dataclasses.replace(source, options=source.at(find.values.values()))
            if scenario not in scenarios.values():
                scenarios[name] = scenario
        return {name: _without_defaults(scenario) for name, scenario in scenarios.items()}

    def _place(self, scenario: str, trials: Trials, confidence: float) -> Place:
        search = self.searches[scenario]
        place = Place(
            scenario=scenario,
            values=dict(zip(search.ranges, trials.values[0].tolist(), strict=True)),
            episodes=len(trials.values),
            seed=self.seeds[int(trials.returns.mean(axis=0).argmin())],
            margin=None,
            is_behind=False,
            limits=limit_records(search.limits, trials.excess),
            baseline_limits=limit_records(search.limits, trials.baseline_excess),
        )
        if trials.margins is None:
            return place
        margins = trials.margins[:, self.seeds.index(place.seed)]
        zeros = np.zeros_like(margins)
        _, _, high = paired_difference(margins, zeros, confidence=confidence)
        return place._replace(margin=paired_difference(margins, zeros), is_behind=high is not None and high < 0)


def _gravity(place: Place) -> tuple[bool, bool, float]:
    """Worst of all is to break a limit that the baseline keeps."""
    kept = [limit for limit, record in place.baseline_limits.items() if not record.broken_share]
    return not place.is_find, not set(place.broken) & set(kept), place.margin.value if place.margin else 0


def _without_defaults(scenario: Scenario) -> dict[str, Any]:
    defaults = Scenario({}).stored
    return {key: value for key, value in scenario.stored.items() if value != defaults[key]}


def limit_records(limits: tuple[str, ...], excess: np.ndarray | None) -> dict[str, LimitRecord]:
    """`excess` is that of some `Trials`."""
    if excess is None:
        return {}
    return {limit: LimitRecord.of(by_seed) for limit, by_seed in zip(limits, excess.T, strict=True)}
