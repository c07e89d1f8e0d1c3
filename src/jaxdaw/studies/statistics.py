"""Statistics over seeds and tasks, after Agarwal et al. (2021), and over paired episodes.

Scores are one task's seeds, a matrix of seeds by tasks, or a mapping from each task to its seeds. Scores of different
tasks must already be on one scale. Intervals resample the seeds within each task, and are the same on every call.
"""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import special

from jaxdaw.errors import InputError

Scores = Mapping[Any, Sequence[float]] | Sequence[float] | Sequence[Sequence[float]] | np.ndarray

LEAST_SEEDS, LEAST_SEEDS_A_TASK = 5, 3
LEAST_EPISODES = 5
RESAMPLES = 4000


class Estimate(NamedTuple):
    """The ends of the interval are `None` when there are too few seeds to give one."""

    value: float
    low: float | None
    high: float | None


def interquartile_mean(scores: Scores, *, confidence: float = 0.95) -> Estimate:
    """The mean without the lowest and the highest quarter, rounded down to whole scores. Tasks count equally."""
    strata, rng = list(_tasks(scores).values()), np.random.default_rng(0)
    sizes = list(map(len, strata))
    weights, count = np.repeat(np.mean(sizes) / np.array(sizes), sizes), sum(sizes)

    def statistic(pooled: np.ndarray) -> np.ndarray:
        order = np.argsort(pooled, axis=-1)
        kept = np.diff(np.clip(weights[order].cumsum(axis=-1), count // 4, count - count // 4), prepend=count // 4)
        return (kept * np.take_along_axis(pooled, order, axis=-1)).sum(axis=-1) / kept.sum(axis=-1)

    value = float(statistic(np.concatenate(strata)))
    if not _has_enough(sizes, confidence):
        return Estimate(value, None, None)
    drawn = [np.sort(seeds)[rng.integers(len(seeds), size=(RESAMPLES, len(seeds)))] for seeds in strata]
    return Estimate(value, *np.quantile(statistic(np.concatenate(drawn, axis=1)), _levels(sizes, confidence)).tolist())


def paired_difference(scores: Any, baseline: Any, *, confidence: float = 0.95) -> Estimate:
    """The mean of `scores - baseline`, which are lists by episode of results on the same episodes.

    The interval is Student's. Rare large losses make that too short on their side, so that end moves out by
    Johnson's (1978) correction for skew.
    """
    first, second = (_tasks({0: each})[0] for each in (scores, baseline))
    if len(first) != len(second):
        raise InputError(f"Paired scores need one each an episode, but there are {len(first)} and {len(second)}.")
    if not 0 < confidence < 1:
        raise InputError(f"confidence is {confidence}, but must lie between 0 and 1.")
    differences, count = first - second, len(first)
    value, spread = float(differences.mean()), float(differences.std())
    if count < LEAST_EPISODES:
        return Estimate(value, None, None)
    skew = float((((differences - value) / spread) ** 3).mean()) if spread else 0.0
    reach, error = float(special.stdtrit(count - 1, (1 + confidence) / 2)), spread / math.sqrt(count - 1)
    shift = skew * (2 * reach**2 + 1) / (6 * math.sqrt(count))
    return Estimate(value, value - (reach - min(shift, 0)) * error, value + (reach + max(shift, 0)) * error)


def worst_tenth(returns: Float[np.ndarray, "seeds episodes"]) -> Float[np.ndarray, "seeds episodes"]:
    """Each episode's part in the mean of the lowest tenth (Rockafellar and Uryasev 2000).

    Their mean is that figure, and their spread is its uncertainty, so they can be paired as returns are.
    """
    count = returns.shape[1]
    lowest = math.ceil(count / 10)
    edge = np.sort(returns, axis=1)[:, [min(lowest, count - 1)]]
    return edge - np.maximum(edge - returns, 0) * count / lowest


def middle_mean(scores: Sequence[float] | np.ndarray) -> float:
    return float(_middle(np.sort(scores)).mean())


def probability_of_improvement(scores: Scores, baseline: Scores, *, confidence: float = 0.95) -> Estimate:
    """The chance that a seed of `scores` beats a seed of `baseline` on a task picked at random. A tie counts half."""
    ours, theirs = _tasks(scores), _tasks(baseline)
    if ours.keys() != theirs.keys():
        raise InputError("Both sets of scores must cover the same tasks.")
    rng, chances, resampled = np.random.default_rng(0), [], []
    for task, own in ours.items():
        wins = (np.sign(own[:, None] - theirs[task]) + 1) / 2
        rows, columns = (rng.multinomial(n, np.full(n, 1 / n), RESAMPLES) / n for n in wins.shape)
        chances.append(wins.mean())
        resampled.append(((rows @ wins) * columns).sum(axis=1))
    value, sizes = float(np.mean(chances)), [min(len(ours[task]), len(theirs[task])) for task in ours]
    return _share(value, np.mean(resampled, axis=0), sizes, confidence)


def performance_profile(scores: Scores, thresholds: Sequence[float], *, confidence: float = 0.95) -> list[Estimate]:
    """For each threshold, the share of seeds that score above it. Every task counts equally."""
    strata = list(_tasks(scores).values())
    rng, sizes = np.random.default_rng(0), list(map(len, strata))
    above = [seeds[:, None] > np.asarray(thresholds, float) for seeds in strata]
    values = np.mean([each.mean(axis=0) for each in above], axis=0).tolist()
    weights = [rng.multinomial(n, np.full(n, 1 / n), RESAMPLES) / n for n in sizes]
    resampled = np.mean([rows @ each for rows, each in zip(weights, above, strict=True)], axis=0)
    return [_share(value, column, sizes, confidence) for value, column in zip(values, resampled.T, strict=True)]


def curve_band(scores: Float[np.ndarray, "points seeds"], confidence: float = 0.95) -> Float[np.ndarray, "3 points"]:
    """`interquartile_mean` at each point of one task's curve. NaN marks a missing score, or a missing result."""
    ordered, counts = np.sort(scores, axis=1), np.isfinite(scores).sum(axis=1)
    band = np.full((3, len(scores)), np.nan)
    for count in set(counts.tolist()) - {0}:
        rows = ordered[counts == count, :count]
        band[0, counts == count] = _middle(rows).mean(axis=1)
        if _has_enough([count], confidence):
            band[1:, counts == count] = np.quantile(rows @ _rank_weights(count), _levels([count], confidence), axis=1)
    return band


def _has_enough(sizes: Sequence[int], confidence: float) -> bool:
    """No resample leaves the range of n scores, and they all fall on one side of the middle once in 2^(n-1)."""
    if not 0 < confidence < 1:
        raise InputError(f"confidence is {confidence}, but must lie between 0 and 1.")
    in_reach = 0.5 ** (sum(sizes) - 1) < 1.3 * (1 - confidence)
    return in_reach and min(sizes) >= LEAST_SEEDS_A_TASK and sum(sizes) >= LEAST_SEEDS


def _share(value: float, resampled: np.ndarray, sizes: Sequence[int], confidence: float) -> Estimate:
    """Seeds that all agree resample to themselves. So no interval claims more than that many wins in a row would."""
    if not _has_enough(sizes, confidence):
        return Estimate(value, None, None)
    low, high = np.quantile(resampled, _levels(sizes, confidence)).tolist()
    sure = ((1 - confidence) / 2) ** (1 / sum(sizes))
    return Estimate(value, min(low, sure), max(high, 1 - sure))


@functools.cache
def _rank_weights(count: int) -> Float[np.ndarray, "ranks resamples"]:
    """A resample's interquartile mean is a weighted sum of the sorted scores, and the weights serve every point."""
    ranks = _middle(np.sort(np.random.default_rng(0).integers(count, size=(RESAMPLES, count))))
    return np.stack([np.bincount(row, minlength=count) for row in ranks], axis=1) / ranks.shape[1]


def _levels(sizes: Sequence[int], confidence: float) -> list[float]:
    """Plain percentiles are too narrow with few seeds. These widen them as Student's t does (Hesterberg 2015)."""
    freedom = sum(sizes) - len(sizes)
    tail = float(special.ndtr(special.stdtrit(freedom, (1 - confidence) / 2) * math.sqrt(sum(sizes) / freedom)))
    return [tail, 1 - tail]


def _middle(ordered: np.ndarray) -> np.ndarray:
    count = ordered.shape[-1]
    return ordered[..., count // 4 : count - count // 4]


def _tasks(scores: Any) -> dict[Any, np.ndarray]:
    try:
        if not isinstance(scores, Mapping):
            scores = dict(enumerate(np.atleast_2d(np.asarray(scores, float).T)))
        tasks = {task: np.asarray(seeds, float) for task, seeds in scores.items()}
    except (TypeError, ValueError):
        tasks = {}
    if not tasks or any(seeds.ndim != 1 or not seeds.size for seeds in tasks.values()):
        raise InputError("Scores must be a list by seed, a matrix of seeds by tasks, or a mapping from tasks to lists.")
    if not all(np.isfinite(seeds).all() for seeds in tasks.values()):
        raise InputError("A score is missing or not finite. Decide what a failed seed counts for, and pass that.")
    return tasks
