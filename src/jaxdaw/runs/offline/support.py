"""How often a policy does what a dataset never did, which is where an estimate from that dataset is a guess."""

import numpy as np
from jaxtyping import Float, Int, Shaped

from jaxdaw.core.spaces import Choices
from jaxdaw.datasets.dataset import Dataset
from jaxdaw.networks.encoder import flat_features

# An action is supported if one like it was taken at one of the nearest observations.
_PROBES = 500
_NEIGHBOURS = 30
_LIKENESS = 0.2
# These bound the rows that are searched for neighbours.
_MOST_ROWS = 50_000
_MOST_NUMBERS = 2**24


def unsupported_share(
    dataset: Dataset, rows: Int[np.ndarray, " rows"], actions: Shaped[np.ndarray, "rows size"]
) -> float:
    """The share of `actions` that are unlike any nearby, less the same share of the dataset's own actions.

    In a wide action space, even the dataset's own have few like them.
    """
    rng = np.random.default_rng(0)
    probes = rng.permutation(len(rows))[:_PROBES]
    acted = np.flatnonzero(dataset.acted)
    pool = rng.choice(acted, min(len(acted), _MOST_ROWS, _MOST_NUMBERS // dataset.spaces.size), replace=False)
    nearby = dataset.action[_neighbours(dataset, rows[probes], pool)]
    tolerance = 0.0 if isinstance(dataset.spaces.action, Choices) else _LIKENESS
    of_policy = _share_unlike(actions[probes], nearby, tolerance)
    of_dataset = _share_unlike(dataset.action[rows[probes]], nearby, tolerance)
    return max(of_policy - of_dataset, 0.0)


def _neighbours(
    dataset: Dataset, rows: Int[np.ndarray, " rows"], pool: Int[np.ndarray, " pool"]
) -> Int[np.ndarray, "rows neighbours"]:
    """For each row, the other rows of `pool` whose standardised observations are nearest."""
    known = _features(dataset, pool)
    centre = known.mean(axis=0)
    spread = known.std(axis=0)
    spread = np.where(spread > 0, spread, 1)
    known = (known - centre) / spread
    asked = (_features(dataset, rows) - centre) / spread
    # The squared length of what is asked is the same along a row, and so is left out.
    distances = (known**2).sum(axis=1) - 2 * asked @ known.T
    distances = np.where(rows[:, None] == pool, np.inf, distances)
    count = min(_NEIGHBOURS, len(pool))
    return pool[distances.argpartition(count - 1, axis=1)[:, :count]]


def _features(dataset: Dataset, rows: Int[np.ndarray, " rows"]) -> Float[np.ndarray, "rows features"]:
    parts = zip(dataset.spaces.observation, dataset.percepts(rows).observation, strict=True)
    return np.hstack([flat_features(space, array) for space, array in parts])


def _share_unlike(
    actions: Shaped[np.ndarray, "rows size"], nearby: Shaped[np.ndarray, "rows neighbours size"], tolerance: float
) -> float:
    distances = np.sqrt(((nearby - actions[:, None]) ** 2).mean(axis=2))
    return float((distances.min(axis=1) > tolerance).mean())
