"""Statistics over seeds and tasks, after Agarwal et al. (2021), and over paired episodes.

Scores are one task's seeds, a matrix of seeds by tasks, or a mapping from each task to its seeds. Scores of different
tasks must already be on one scale. Intervals resample the seeds within each task, and are the same on every call.
"""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy
from jaxtyping import Float, Shaped

from jaxdaw.core.intervals import interval_of_mean
from jaxdaw.errors import InputError

Scores = Mapping[Any, Sequence[float]] | Sequence[float] | Sequence[Sequence[float]] | np.ndarray

LEAST_SEEDS = 5
LEAST_SEEDS_A_TASK = 3
LEAST_EPISODES = 5
RESAMPLES = 4000


class Estimate(NamedTuple):
    """A value with its interval. The ends of the interval are `None` when there are too few seeds to give one."""

    value: float
    low: float | None
    high: float | None


def interquartile_mean(scores: Scores, *, confidence: float = 0.95) -> Estimate:
    """Estimates the mean without the lowest and the highest quarter, rounded down to whole scores.

    Every task counts equally.
    """
    tasks = list(_by_task(scores).values())
    sizes = [len(seeds) for seeds in tasks]
    weights = np.repeat(np.mean(sizes) / np.array(sizes), sizes)
    value = float(_weighted_interquartile_mean(np.concatenate(tasks), weights))
    if not _has_enough_seeds(sizes, confidence):
        return Estimate(value, None, None)

    rng = np.random.default_rng(0)
    resamples = []
    for seeds in tasks:
        drawn = rng.integers(len(seeds), size=(RESAMPLES, len(seeds)))
        resamples.append(np.sort(seeds)[drawn])
    resampled = _weighted_interquartile_mean(np.concatenate(resamples, axis=1), weights)
    low, high = np.quantile(resampled, _quantile_levels(sizes, confidence)).tolist()
    return Estimate(value, low, high)


def paired_difference(scores: Any, baseline: Any, *, confidence: float = 0.95) -> Estimate:
    """Estimates the mean of `scores - baseline`, which are lists by episode of results on the same episodes.

    The interval is Student's, with a correction for the skew of rare large losses or gains.
    """
    ours = _one_task(scores)
    theirs = _one_task(baseline)
    if len(ours) != len(theirs):
        raise InputError(f"Paired scores need one each an episode, but there are {len(ours)} and {len(theirs)}.")
    _check_confidence(confidence)
    differences = ours - theirs
    mean = float(differences.mean())
    if len(differences) < LEAST_EPISODES:
        return Estimate(mean, None, None)
    return Estimate(mean, *interval_of_mean(differences, confidence))


def student_half_width(deviation: float, count: int, confidence: float = 0.95) -> float:
    """Returns half the width of Student's interval for a mean, given the plain standard deviation of the values."""
    if count < LEAST_EPISODES:
        return math.inf
    return float(scipy.special.stdtrit(count - 1, (1 + confidence) / 2)) * deviation / math.sqrt(count - 1)


def worst_tenth(returns: Float[np.ndarray, "seeds episodes"]) -> Float[np.ndarray, "seeds episodes"]:
    """Returns each episode's term in the mean of the lowest tenth, which is the CVaR (Rockafellar and Uryasev 2000).

    The terms' mean is that figure, and their spread is its uncertainty, so they can be paired as returns are.
    """
    count = returns.shape[1]
    tail_size = math.ceil(count / 10)
    value_at_risk = np.sort(returns, axis=1)[:, [min(tail_size, count - 1)]]
    shortfall = np.maximum(value_at_risk - returns, 0)
    return value_at_risk - shortfall * count / tail_size


def middle_mean(scores: Sequence[float] | np.ndarray) -> float:
    """Returns the interquartile mean of one task's scores, with no interval."""
    return float(_middle_half(np.sort(scores)).mean())


def probability_of_improvement(scores: Scores, baseline: Scores, *, confidence: float = 0.95) -> Estimate:
    """Estimates the chance that a seed of `scores` beats a seed of `baseline`, on a task picked at random.

    A tie counts half.
    """
    ours = _by_task(scores)
    theirs = _by_task(baseline)
    if ours.keys() != theirs.keys():
        raise InputError("Both sets of scores must cover the same tasks.")
    rng = np.random.default_rng(0)
    chances = []
    resampled = []
    for task in ours:
        wins = (np.sign(ours[task][:, None] - theirs[task]) + 1) / 2
        our_weights = _bootstrap_weights(rng, len(ours[task]))
        their_weights = _bootstrap_weights(rng, len(theirs[task]))
        chances.append(wins.mean())
        resampled.append(((our_weights @ wins) * their_weights).sum(axis=1))
    sizes = [min(len(ours[task]), len(theirs[task])) for task in ours]
    return _proportion(float(np.mean(chances)), np.mean(resampled, axis=0), sizes, confidence)


def performance_profile(scores: Scores, thresholds: Sequence[float], *, confidence: float = 0.95) -> list[Estimate]:
    """Estimates, for each threshold, the share of seeds that score above it. Every task counts equally."""
    tasks = list(_by_task(scores).values())
    rng = np.random.default_rng(0)
    shares_by_task = []
    resampled_by_task = []
    for seeds in tasks:
        above = seeds[:, None] > np.asarray(thresholds, float)
        shares_by_task.append(above.mean(axis=0))
        resampled_by_task.append(_bootstrap_weights(rng, len(seeds)) @ above)
    shares = np.mean(shares_by_task, axis=0).tolist()
    resampled = np.mean(resampled_by_task, axis=0)
    sizes = [len(seeds) for seeds in tasks]
    return [_proportion(share, resampled[:, index], sizes, confidence) for index, share in enumerate(shares)]


def curve_band(scores: Float[np.ndarray, "points seeds"], confidence: float = 0.95) -> Float[np.ndarray, "3 points"]:
    """Returns the `interquartile_mean` at each point of one task's curve, as rows of values, lows and highs.

    NaN marks a missing score, or a missing result.
    """
    ordered = np.sort(scores, axis=1)
    counts = np.isfinite(scores).sum(axis=1)
    band = np.full((3, len(scores)), np.nan)
    for count in set(counts.tolist()) - {0}:
        points = counts == count
        known = ordered[points, :count]
        band[0, points] = _middle_half(known).mean(axis=1)
        if _has_enough_seeds([count], confidence):
            resampled = known @ _rank_weights(count)
            band[1:, points] = np.quantile(resampled, _quantile_levels([count], confidence), axis=1)
    return band


def _weighted_interquartile_mean(
    scores: Float[np.ndarray, "*resamples count"], weights: Float[np.ndarray, " count"]
) -> Any:
    """Averages the middle half of the scores by weight, along the last axis. The weights sum to their count."""
    count = len(weights)
    quarter = count // 4
    order = np.argsort(scores, axis=-1)
    cumulative = np.clip(weights[order].cumsum(axis=-1), quarter, count - quarter)
    kept = np.diff(cumulative, prepend=quarter)
    return (kept * np.take_along_axis(scores, order, axis=-1)).sum(axis=-1) / kept.sum(axis=-1)


def _bootstrap_weights(rng: np.random.Generator, count: int) -> Float[np.ndarray, "resamples count"]:
    """Draws resamples of `count` seeds, each as the share of it that every seed makes up."""
    return rng.multinomial(count, np.full(count, 1 / count), RESAMPLES) / count


def _check_confidence(confidence: float) -> None:
    if not 0 < confidence < 1:
        raise InputError(f"confidence is {confidence}, but must lie between 0 and 1.")


def _has_enough_seeds(sizes: Sequence[int], confidence: float) -> bool:
    _check_confidence(confidence)
    # No resample leaves the range of n scores, and they all fall on one side of the middle once in 2^(n-1).
    chance_of_one_side = 0.5 ** (sum(sizes) - 1)
    can_reach_confidence = chance_of_one_side < 1.3 * (1 - confidence)
    return can_reach_confidence and min(sizes) >= LEAST_SEEDS_A_TASK and sum(sizes) >= LEAST_SEEDS


def _proportion(
    value: float, resampled: Float[np.ndarray, " resamples"], sizes: Sequence[int], confidence: float
) -> Estimate:
    """Gives a proportion its interval."""
    if not _has_enough_seeds(sizes, confidence):
        return Estimate(value, None, None)
    low, high = np.quantile(resampled, _quantile_levels(sizes, confidence)).tolist()
    # Seeds that all agree resample to themselves. So no interval claims more than that many wins in a row would.
    bound = ((1 - confidence) / 2) ** (1 / sum(sizes))
    return Estimate(value, min(low, bound), max(high, 1 - bound))


@functools.cache
def _rank_weights(count: int) -> Float[np.ndarray, "ranks resamples"]:
    """Returns the weights that turn sorted scores into each resample's interquartile mean, at any point of a curve."""
    drawn = np.random.default_rng(0).integers(count, size=(RESAMPLES, count))
    ranks = _middle_half(np.sort(drawn))
    return np.stack([np.bincount(row, minlength=count) for row in ranks], axis=1) / ranks.shape[1]


def _quantile_levels(sizes: Sequence[int], confidence: float) -> list[float]:
    """Returns the quantiles of the resamples that bound an interval.

    Plain percentiles are too narrow with few seeds, so these are widened as Student's t is (Hesterberg 2015).
    """
    degrees_of_freedom = sum(sizes) - len(sizes)
    critical_value = scipy.special.stdtrit(degrees_of_freedom, (1 - confidence) / 2)
    tail = float(scipy.special.ndtr(critical_value * math.sqrt(sum(sizes) / degrees_of_freedom)))
    return [tail, 1 - tail]


def _middle_half(ordered: Shaped[np.ndarray, "*rows count"]) -> Shaped[np.ndarray, "*rows kept"]:
    count = ordered.shape[-1]
    quarter = count // 4
    return ordered[..., quarter : count - quarter]


def _one_task(scores: Any) -> Float[np.ndarray, " count"]:
    (checked,) = _by_task({"task": scores}).values()
    return checked


def _by_task(scores: Any) -> dict[Any, np.ndarray]:
    """Checks scores in any of their forms, and returns each task's as a vector."""
    try:
        if not isinstance(scores, Mapping):
            columns = np.atleast_2d(np.asarray(scores, float).T)
            scores = dict(enumerate(columns))
        tasks = {task: np.asarray(seeds, float) for task, seeds in scores.items()}
    except (TypeError, ValueError):
        tasks = {}
    if not tasks or any(seeds.ndim != 1 or seeds.size == 0 for seeds in tasks.values()):
        raise InputError("Scores must be a list by seed, a matrix of seeds by tasks, or a mapping from tasks to lists.")
    if not all(np.isfinite(seeds).all() for seeds in tasks.values()):
        raise InputError("A score is missing or not finite. Decide what a failed seed counts for, and pass that.")
    return tasks
