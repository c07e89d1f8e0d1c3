"""Searches the unit cube for the places where a noisy fault is greatest.

A scan covers the cube evenly, since a failure need have no slope that leads to it. A climb then draws points near the
worst so far, as the cross-entropy method does. A race plays the suspects again, since the worst of many episodes is
mostly bad luck. What wins the race has proved nothing yet: that is left to episodes that took no part in choosing it.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Float, Int

Points = Float[np.ndarray, "points ranges"]
Faults = Float[np.ndarray, "points seeds kinds"]
"""How badly each seed of a policy did in each way, with the gravest way first. Above zero is a failure."""
Play = Callable[[Points], Faults]
"""Plays one fresh episode at each point."""

LEAST_EPISODES = 50
_MOST_PLACES = 3
# So many points, even if drawn at random, meet a region of 1% nine times in ten.
_LEAST_SCAN = 230
_LEAST_CONFIRMATION = 20
# Each kind of failure gets a place if it can have this many episodes, and further places need more.
_LEAST_FOR_A_KIND = 10
_LEAST_FOR_A_PLACE = 30
_ROUNDS = 4
_ELITES = 6
_FIRST_STEP = 0.2
_STEP_DECAY = 0.7
_NEIGHBOURS = 16
_HEATS = 4
_LEAST_SUSPECTS = 4
# Two places count as one unless they differ by this share of some range.
_SUSPECTS_APART = 0.15
_PLACES_APART = 0.35


class Budget(NamedTuple):
    """The episodes of each phase."""

    scan: int
    climb: int
    race: int
    confirmation: int

    @staticmethod
    def of(episodes: int) -> "Budget":
        scan = max(episodes // 2, min(_LEAST_SCAN, episodes - _LEAST_CONFIRMATION))
        confirmation = max((episodes - scan) // 3, _LEAST_CONFIRMATION)
        rest = episodes - scan - confirmation
        suspects = rest // (3 * _HEATS)
        race = 2 * suspects * _HEATS if suspects >= _LEAST_SUSPECTS else 0
        climb = (rest - race) // _ROUNDS * _ROUNDS
        return Budget(scan, climb, race, episodes - scan - climb - race)


def worst_places(play: Play, ranges: int, budget: Budget, rng: np.random.Generator) -> Float[np.ndarray, "_ ranges"]:
    """Returns the places to confirm, the most suspect first. It leaves the confirmation unspent."""
    points = scipy.stats.qmc.Halton(ranges, seed=rng).random(budget.scan)
    faults = play(points)
    for number in range(_ROUNDS if budget.climb else 0):
        step = _FIRST_STEP * _STEP_DECAY**number
        children = _children(points, faults, budget.climb // _ROUNDS, step, rng)
        points = np.concatenate([points, children])
        faults = np.concatenate([faults, play(children)])

    if budget.race:
        half = budget.race // 2
        points = _suspects(points, faults)
        points = points[_apart(points, _SUSPECTS_APART, most=half // _HEATS)]
        faults = _mean_faults(play, points, half)
        finalists = _leaders(points, faults, most=max(len(points) // 4, faults.shape[-1], 2), distance=0)
        points = points[finalists]
        # The final has about four times the episodes for each.
        faults = (faults[finalists] + 4 * _mean_faults(play, points, half)) / 5

    failing_kinds = int(np.count_nonzero(faults.max(axis=(0, 1)) > 0))
    one_for_each = min(failing_kinds, budget.confirmation // _LEAST_FOR_A_KIND)
    most = max(min(budget.confirmation // _LEAST_FOR_A_PLACE, _MOST_PLACES), one_for_each, 1)
    return points[_leaders(points, faults, most=most, distance=_PLACES_APART)]


def _mean_faults(play: Play, points: Points, episodes: int) -> Faults:
    heats = episodes // len(points)
    faults = play(points.repeat(heats, axis=0))
    return faults.reshape(len(points), heats, *faults.shape[1:]).mean(axis=1)


def _leaders(points: Points, faults: Faults, *, most: int, distance: float) -> list[int]:
    """The worst points that fail and are apart. With no failure in sight, the closest is still worth knowing."""
    worst = faults.max(axis=1)
    order = _in_turn(_worst_first(worst))
    failing = order[(worst[order] > 0).any(axis=1)]
    candidates = failing if failing.size else order[:1]
    return candidates[_apart(points[candidates], distance, most=most)].tolist()


def _children(
    points: Points, faults: Faults, count: int, step: float, rng: np.random.Generator
) -> Float[np.ndarray, "children ranges"]:
    """Each elite has children of its own, so that two failures far apart are both followed."""
    elites = _worst_first(faults.max(axis=1))[:_ELITES].ravel()
    parents = points[np.resize(elites, count)]
    return np.clip(rng.normal(parents, step), 0, 1)


def _suspects(points: Points, faults: Faults) -> Float[np.ndarray, "suspects ranges"]:
    """A narrow failure shows in single episodes, a wide and faint one among neighbours, and a trend at a corner."""
    worst = faults.max(axis=1)
    _, neighbours = scipy.spatial.KDTree(points).query(points, _NEIGHBOURS)
    smoothed = faults[neighbours].mean(axis=1).max(axis=1)
    ranked = points[_in_turn(_worst_first(np.hstack([worst, smoothed])))]
    # Ranks, since one disaster would otherwise decide a trend.
    ranks = scipy.stats.rankdata(_failing_first(worst), axis=0)
    slopes, *_ = np.linalg.lstsq(points - points.mean(axis=0), ranks)
    corners = (slopes.T > 0).astype(float)
    kinds = worst.shape[1]
    return np.concatenate([corners[:1], ranked[:kinds], corners[1:], ranked[kinds:]])


def _failing_first(values: Float[np.ndarray, "points columns"]) -> Float[np.ndarray, "points columns"]:
    """Moves the columns that show a failure to the front."""
    return values[:, np.argsort(values.max(axis=0) <= 0, kind="stable")]


def _worst_first(values: Float[np.ndarray, "points columns"]) -> Int[np.ndarray, "points columns"]:
    """A ranking of the points by each column."""
    return np.argsort(-_failing_first(values), axis=0, kind="stable")


def _in_turn(rankings: Int[np.ndarray, "points columns"]) -> Int[np.ndarray, " points"]:
    """Merges rankings: the first of each, then the second of each, and so on."""
    return np.array(list(dict.fromkeys(rankings.ravel().tolist())))


def _apart(points: Points, distance: float, *, most: int) -> list[int]:
    """The first points that are not near an earlier one."""
    chosen: list[int] = []
    for index, point in enumerate(points):
        if len(chosen) < most and all(np.abs(point - points[other]).max() > distance for other in chosen):
            chosen.append(index)
    return chosen
