"""Plays a run and its baseline at chosen points of a scenario's ranges, on the same fresh episodes."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxdaw.errors import EnvError
from jaxdaw.runs.evaluation.recording import Request, results_of
from jaxdaw.runs.evaluation.results import EpisodesWithInfo
from jaxdaw.runs.evaluation.starts import at_points
from jaxdaw.settings.scenarios import Between
from jaxdaw.studies.decisions.candidates import Candidate, naming
from jaxdaw.studies.decisions.playing import OpenScenario
from jaxdaw.studies.decisions.results import are_equal
from jaxdaw.studies.stress.search import Faults, Points

Values = Float[np.ndarray, "points ranges"]
"""In the options' own units, where `Points` are shares of their ranges."""

# Values are played as they will be written: to so many digits of their range's width.
_DIGITS = 4
# The room that is left under a limit guides the search, but in a mean it must not make up for a breach.
_WEIGHT_OF_ROOM = 1e-9
# Where the baseline breaks a limit too, perhaps no policy can keep it.
_WEIGHT_IF_SHARED = 1e-3


class Trials(NamedTuple):
    """An episode at each of some points. With no baseline, its fields are `None`."""

    values: Values
    returns: Float[np.ndarray, "points seeds"]
    excess: Float[np.ndarray, "points seeds limits"]
    margins: Float[np.ndarray, "points seeds"] | None = None
    """Each return less the baseline's."""
    baseline_excess: Float[np.ndarray, "points baseline_seeds limits"] | None = None

    @property
    def faults(self) -> Faults:
        """Limits come first, since a breach is a fact and one low margin may be luck."""
        breaches = np.where(self.excess > 0, self.excess, _WEIGHT_OF_ROOM * self.excess)
        if self.margins is None or self.baseline_excess is None:
            return breaches
        is_shared = (self.baseline_excess > 0).any(axis=1, keepdims=True) & (self.excess > 0)
        breaches = np.where(is_shared, _WEIGHT_IF_SHARED * breaches, breaches)
        return np.concatenate([breaches, -self.margins[..., None]], axis=-1)


class Tester:
    """Plays points of the unit cube in one scenario, and keeps the `Trials` of every call in `played`."""

    def __init__(
        self,
        scenario: OpenScenario,
        run: Candidate,
        baseline: Candidate | None,
        request: Request,
        rng: np.random.Generator,
    ) -> None:
        self.scenario = scenario
        self.run = run
        self.baseline = baseline
        self.request = request
        self.rng = rng
        self.ranges = scenario.scenario.ranges
        self.limits = scenario.env.spaces.limits
        self.played: list[Trials] = []

    def __call__(self, points: Points) -> Faults:
        return self.play(points).faults

    def play(self, points: Points) -> Trials:
        columns = [_rounded(each, shares) for each, shares in zip(self.ranges.values(), points.T, strict=True)]
        values = np.column_stack(columns)
        seed = int(self.rng.integers(2**31))
        ours = self._episodes(self.run, values, seed)
        returns = np.asarray(ours.returns, float)
        trials = Trials(values, returns.T, self._excess(ours))
        if self.baseline is not None:
            theirs = self._episodes(self.baseline, values, seed)
            reference = np.asarray(theirs.returns, float)
            # Two policies of one run are paired seed by seed.
            if self.baseline.run.path.resolve() != self.run.run.path.resolve():
                reference = reference.mean(axis=0, keepdims=True)
            margins = np.where(are_equal(returns, reference), 0.0, returns - reference)
            trials = trials._replace(margins=margins.T, baseline_excess=self._excess(theirs))
        self.played.append(trials)
        return trials

    def _excess(self, episodes: EpisodesWithInfo) -> Float[np.ndarray, "points seeds limits"]:
        by_limit = np.array([episodes.excess_by_limit[limit] for limit in self.limits])
        return by_limit.reshape(len(self.limits), *episodes.returns.shape).T

    def _episodes(self, candidate: Candidate, values: Values, seed: int) -> EpisodesWithInfo:
        try:
            return self._score(candidate, values, seed)
        except EnvError:
            self._blame_point(candidate, values, seed)
            raise

    def _score(self, candidate: Candidate, values: Values, seed: int) -> EpisodesWithInfo:
        env = self.scenario.envs[candidate.name]
        request = dataclasses.replace(self.request, episodes=len(values), seed=seed)
        with naming(f"{candidate.name} in the scenario {self.scenario.title!r}"):
            return results_of(at_points(env, values, seed), candidate.players_in(env, request), request)

    def _blame_point(self, candidate: Candidate, values: Values, seed: int) -> None:
        """An environment that blows up somewhere is worth knowing of, but only with the place."""
        for point in values:
            try:
                self._score(candidate, point[None], seed)
            except EnvError as error:
                place = describe_place(dict(zip(self.ranges, point.tolist(), strict=True)))
                raise EnvError(f"{error} That was with {candidate.name}, at {place}.") from error


def describe_place(values: dict[str, float]) -> str:
    return ", ".join(f"{name}={value:.10g}" for name, value in values.items())


def joined(parts: Sequence[Trials]) -> Trials:
    return Trials._make(None if fields[0] is None else np.concatenate(fields) for fields in zip(*parts, strict=True))


def _rounded(between: Between, shares: Float[np.ndarray, " points"]) -> Float[np.ndarray, " points"]:
    decimals = _DIGITS - math.ceil(math.log10(between.high - between.low))
    return between.value_at(shares).round(decimals).clip(between.low, between.high)
