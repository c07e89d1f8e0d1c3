"""Decides about the rows of a table that do not show where they led: those before a gap, and a cut episode's last.

Leaving such rows out biases nothing while other rows stand for them, and giving them a successor would. So they get
one only if they hold something that the others lack.
"""

import dataclasses

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxdaw.core.spaces import Choices
from jaxdaw.datasets.dataset import Dataset

Flags = Bool[np.ndarray, " rows"]

# Two sets of rows differ if a mean does by this many standard errors, and by this many standard deviations.
_STANDARD_ERRORS = 4
_STANDARD_DEVIATIONS = 0.5
_LEAST_ROWS = 10
_MOST_ROWS = 5000
_RARE_SHARE = 0.1


def with_longer_steps(dataset: Dataset, *, counts_steps: bool) -> Dataset:
    """Takes the gaps for longer steps, unless they fall at random and are rare or in a column that `counts_steps`."""
    gaps = ~dataset.whole & ~dataset.last
    if not gaps.any():
        return dataset
    others = dataset.whole & ~dataset.last
    are_common = gaps.sum() > _RARE_SHARE * (gaps | others).sum() and not counts_steps
    if not are_common and not _has_outlier(dataset.reward[gaps], dataset.reward[dataset.whole]):
        samples = [_contents(dataset, _sample(rows)) for rows in (gaps, others)]
        if not _differ(*samples):
            message = f"{gaps.sum():,} rows of {dataset.name} lack the step after them. Rows like them stand for them."
            return dataclasses.replace(dataset, warnings=(*dataset.warnings, message))
    note = "Steps differ in length. Each row is one step, and is discounted once."
    return dataclasses.replace(dataset, whole=dataset.whole | gaps, notes=(*dataset.notes, note))


def with_last_steps(dataset: Dataset) -> Dataset:
    """Lets each cut episode lead on to the next one's start, if its last row is unlike the others."""
    cuts = dataset.last & ~dataset.whole
    if not cuts.any() or _are_ordinary(dataset, cuts):
        return dataset
    note = "The last steps of cut episodes are unlike the others, so each is taken to lead to the next episode's start."
    return dataclasses.replace(dataset, whole=dataset.whole | cuts, notes=(*dataset.notes, note))


def _are_ordinary(dataset: Dataset, cuts: Flags) -> bool:
    if not dataset.whole.any() or _has_outlier(dataset.reward[cuts], dataset.reward[~cuts]):
        return False
    rows = _sample(cuts)
    # Rewards may drift through an episode, so the fair comparison is with the step before.
    before = rows[~dataset.first[rows]] - 1
    others = before if len(before) >= _LEAST_ROWS else _sample(dataset.whole)
    centre = np.median(dataset.reward[others])
    rewards = [dataset.reward[each] - centre for each in (rows, others)]
    if _differ(*(np.column_stack([each, abs(each)]) for each in rewards)):
        return False
    return len(rows) < _LEAST_ROWS or not _shows_the_end(dataset, rows, cuts.sum())


def _shows_the_end(dataset: Dataset, rows: Int[np.ndarray, " sample"], cuts: int) -> bool:
    """Whether a feature, such as the hour, has values at these last rows that hardly any other row reaches."""
    others = _sample(dataset.whole)
    usual = np.median(_features(dataset, rows), axis=0)
    features = _features(dataset, others)
    share_beyond = np.minimum((features >= usual).mean(axis=0), (features <= usual).mean(axis=0))
    return bool(share_beyond.min() * dataset.whole.sum() < _RARE_SHARE * cuts)


def _has_outlier(rewards: Float[np.ndarray, " some"], others: Float[np.ndarray, " others"]) -> bool:
    """Whether a reward lies further outside the range of the others than that range is wide."""
    if not len(others):
        return True
    low = float(others.min())
    high = float(others.max())
    return float(rewards.min()) < 2 * low - high or float(rewards.max()) > 2 * high - low


def _sample(rows: Flags) -> Int[np.ndarray, " sample"]:
    places = np.flatnonzero(rows)
    return np.random.default_rng(0).choice(places, min(len(places), _MOST_ROWS), replace=False)


def _features(dataset: Dataset, rows: Int[np.ndarray, " sample"]) -> Float[np.ndarray, "sample features"]:
    return np.hstack([array[rows].reshape(len(rows), -1) for array in dataset.observation], dtype=float)


def _contents(dataset: Dataset, rows: Int[np.ndarray, " sample"]) -> Float[np.ndarray, "sample _"]:
    space = dataset.spaces.action
    action = space.one_hot(dataset.action[rows]) if isinstance(space, Choices) else dataset.action[rows]
    return np.column_stack([_features(dataset, rows), action, dataset.reward[rows]])


def _differ(some: Float[np.ndarray, "some columns"], others: Float[np.ndarray, "others columns"]) -> bool:
    if min(len(some), len(others)) < _LEAST_ROWS:
        return False
    distance = np.abs(some.mean(axis=0, dtype=float) - others.mean(axis=0, dtype=float))
    error = np.sqrt(some.var(axis=0) / len(some) + others.var(axis=0) / len(others))
    least = np.maximum(_STANDARD_ERRORS * error, _STANDARD_DEVIATIONS * others.std(axis=0))
    is_rounding = np.isclose(some.mean(axis=0, dtype=float), others.mean(axis=0, dtype=float), rtol=1e-9, atol=0)
    return bool(((distance > least) & ~is_rounding).any())
