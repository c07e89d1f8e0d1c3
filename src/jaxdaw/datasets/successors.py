"""Says what follows the last row of a cut episode, which a table does not show. The row's reward counts either way.

If other rows look like it, they show what follows, and its own observation is the guess that disturbs them least. If
it alone has its observation, as under a clock, that guess would pay its reward for ever, so the next episode follows.
"""

import dataclasses

import numpy as np
from jaxtyping import Bool, Float

from jaxdaw.datasets.dataset import Dataset

Flags = Bool[np.ndarray, " rows"]

_MOST_ROWS = 5000
# A clock may be spread over features, such as a sine and a cosine, or a day, an hour and a minute.
_CLOCK_FEATURES = 3


def with_last_steps(dataset: Dataset) -> Dataset:
    """Lets each cut episode lead on to the next one's start, if the observation shows that it is ending."""
    cuts = dataset.last & ~dataset.terminated
    if not cuts.any() or not _shows_the_end(dataset, cuts):
        return dataset
    note = "Few rows look like the last ones of cut episodes, so those are taken to lead to the next episode's start."
    return dataclasses.replace(dataset, restarts=True, notes=(*dataset.notes, note))


def _shows_the_end(dataset: Dataset, cuts: Flags) -> bool:
    """Whether most rows that look like a typical one of the `cuts` are cuts themselves."""
    if cuts.all():
        return True
    at_cuts = _sample_features(dataset, cuts)
    elsewhere = _sample_features(dataset, ~cuts)
    low, high = np.quantile(at_cuts, [0.25, 0.75], axis=0, method="nearest")
    typical_at_cuts = (at_cuts >= low) & (at_cuts <= high)
    typical_elsewhere = (elsewhere >= low) & (elsewhere <= high)
    telling = typical_elsewhere.mean(axis=0).argsort(kind="stable")[:_CLOCK_FEATURES]
    typical_cuts = cuts.sum() * typical_at_cuts[:, telling].all(axis=1).mean()
    typical_others = (~cuts).sum() * typical_elsewhere[:, telling].all(axis=1).mean()
    return bool(typical_cuts >= typical_others)


def _sample_features(dataset: Dataset, rows: Flags) -> Float[np.ndarray, "sample features"]:
    places = np.flatnonzero(rows)
    sample = np.random.default_rng(0).choice(places, min(len(places), _MOST_ROWS), replace=False)
    return np.hstack([array[sample].reshape(len(sample), -1) for array in dataset.observation], dtype=np.float32)
