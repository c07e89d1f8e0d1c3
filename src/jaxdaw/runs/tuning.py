"""Searches the keyword arguments of a user's rule by its return, and stores the tuned rule as a baseline."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxdaw.agents.common import choosing
from jaxdaw.agents.tree_search.limits_first import limits_first
from jaxdaw.agents.tree_search.race import Race
from jaxdaw.agents.tree_search.rounding import roundest_within
from jaxdaw.core.cma import CMA
from jaxdaw.core.limits import excess_of
from jaxdaw.core.steps import Episodes
from jaxdaw.envs.registry import Env
from jaxdaw.errors import InputError
from jaxdaw.policies.outside import OutsidePlayer, open_outside, rule_named, source_name
from jaxdaw.runs.baselines import Keywords, stored_rule
from jaxdaw.runs.evaluation.recording import Request, record
from jaxdaw.runs.limits import warn_if_broken
from jaxdaw.runs.stored import Run
from jaxdaw.settings.config import Config
from jaxdaw.settings.fields import convert
from jaxdaw.settings.pid import PID
from jaxdaw.settings.ranges import Range, ranges_of

_GENERATIONS = 40
_POPULATION = 12
_HEATS = 2
_HEAT_EPISODES = 2
_COMPARING_EPISODES = 10
_STEP_SIZE = 0.2
# The units of a slack, as a share of a range.
_SLACK_SHARE = 0.25


def tune(
    source: str | Callable[..., Any],
    /,
    env: Any = None,
    *,
    ranges: Mapping[str, Sequence[float]] | None = None,
    generations: int = _GENERATIONS,
    out: str | os.PathLike | None = None,
    **options: Any,
) -> Run:
    """Searches the keyword arguments of `module:rule` or a callable, and stores the tuned rule as a baseline.

    `ranges` gives the lowest and the highest value of each argument to tune. Without it, each float is searched from a
    tenth of its default to ten times it. The other options are those of `baseline`, and `seed` also seeds the search.
    The numbers found are the run's `config.agent.keywords`.
    """
    generations = convert(int, generations, "generations")
    if generations < 1:
        raise InputError(f"generations is {generations}, but must be at least 1.")
    checked = ranges_of(rule_named(source), source_name(source), ranges or {})

    def search(opened: Env, config: Config) -> Keywords:
        return _Tuning(source, checked, opened, config).best(generations)

    run = stored_rule(source, env, search, out=out, **options)
    warn_if_broken(run.summary)
    return run


class _Tuning:
    """A point has a coordinate for each range, from 0 to 1. Beyond those it is mirrored back."""

    def __init__(self, source: Any, ranges: Mapping[str, Range], env: Env, config: Config) -> None:
        self.source = source
        self.ranges = ranges
        self.env = env
        self.episode_steps = config.eval_episode_steps
        self.rng = np.random.default_rng(config.seed)

    def best(self, generations: int) -> Keywords:
        point = self._explored(generations)
        roundings = [self._keywords(point, slack) for slack in choosing.SLACKS]
        tolerance = choosing.ROUNDING_SHARE * PID().tolerance
        scores = self._scores(roundings, _COMPARING_EPISODES)
        finalists = [roundings[choosing.simplest_that_holds(scores, list(map(_digits, roundings)), tolerance)]]
        finalists.append(roundings[-2])
        defaults = {name: each.default for name, each in self.ranges.items() if each.default is not None}
        has_defaults = len(defaults) == len(self.ranges)
        if has_defaults:
            finalists.append(defaults)
        scores = self._scores(finalists, choosing.FINAL_EPISODES)
        floor = scores[-1] if has_defaults else -np.inf
        return finalists[choosing.simplest_that_holds(scores, list(map(_digits, finalists)), tolerance, floor)]

    def _explored(self, generations: int) -> Float[np.ndarray, " ranges"]:
        best = np.array([0.5 if each.default is None else each.share_of(each.default) for each in self.ranges.values()])
        cma = CMA.start(best, _STEP_SIZE)
        restarts = 0
        while generations:
            earlier = cma.mean
            count = min(choosing.next_comparison(cma) - int(cma.generations), generations)
            generations -= count
            for _ in range(count):
                points = cma.drawn(_POPULATION, self.rng)
                cma = cma.updated(points[self._ranking(points)])
            rivals = [self._keywords(point) for point in (cma.mean, best, earlier)]
            score, best_score, earlier_score = self._scores(rivals, _COMPARING_EPISODES)
            if score >= best_score:
                best = cma.mean
            if choosing.is_stuck(score, earlier_score):
                restart = choosing.restart_after(restarts)
                restarts += 1
                start = best if restart.from_best else self.rng.random(len(best))
                cma = CMA.start(start, min(restart.step_factor * _STEP_SIZE, 0.5))
        return best

    def _ranking(self, points: Float[np.ndarray, "population ranges"]) -> list[int]:
        """After each heat, the better half plays on."""
        race = Race.empty(len(points)).restarted([0] * len(points))
        means = np.zeros((len(points), _HEATS))
        excess = np.zeros((len(points), 0, len(self.env.spaces.limits)))
        for heat in range(_HEATS):
            racing = [self._keywords(point) for point in points[race.racing]]
            excess = np.pad(excess, ((0, 0), (0, _HEAT_EPISODES), (0, 0)))
            means[race.racing, heat], excess[race.racing, -_HEAT_EPISODES:] = self._played(racing, _HEAT_EPISODES)
            race = race.scored(limits_first(means[:, : heat + 1], excess, race.racing, breeds=True)).halved()
        return race.ranking()

    def _keywords(self, point: Float[np.ndarray, " ranges"], slack: float = 0) -> Keywords:
        keywords = {}
        for (name, each), share in zip(self.ranges.items(), (1 - np.abs(point % 2 - 1)).tolist(), strict=True):
            value = each.value_at(share)
            distance = abs(each.value_at(share + slack * _SLACK_SHARE) - value)
            keywords[name] = each.allowed(roundest_within(value, distance))
        return keywords

    def _scores(self, candidates: Sequence[Keywords], episodes: int) -> Float[np.ndarray, " candidates"]:
        """Their mean returns on the same new episodes, with limits first."""
        means, excess = self._played(candidates, episodes)
        return limits_first(means[:, None], excess, np.ones(len(means), bool), breeds=False)[:, 0]

    def _played(
        self, candidates: Sequence[Keywords], episodes: int
    ) -> tuple[Float[np.ndarray, " candidates"], Float[np.ndarray, "candidates episodes limits"]]:
        """The mean return of each, and the excess of its episodes. Equal candidates play once."""
        request = Request(episodes, self.episode_steps, seed=int(self.rng.integers(2**32)), one_copy=True)
        distinct = {tuple(keywords.values()): keywords for keywords in candidates}
        by_values = {values: self._episodes(keywords, request) for values, keywords in distinct.items()}
        played = [by_values[tuple(keywords.values())] for keywords in candidates]
        return np.array([np.mean(each.returns) for each in played], float), np.array(list(map(excess_of, played)))

    def _episodes(self, keywords: Keywords, request: Request) -> Episodes:
        try:
            player = OutsidePlayer(open_outside(self.source, self.env.spaces, keywords=keywords))
            return record(self.env, player, request).episodes
        except InputError as error:
            numbers = ", ".join(f"{name}={value:g}" for name, value in keywords.items())
            raise InputError(f"{error} It had {numbers}.") from error.__cause__


def _digits(keywords: Keywords) -> int:
    return choosing.digits_in(np.array(list(keywords.values())))
