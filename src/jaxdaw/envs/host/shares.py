"""Steps copies of an environment that are shared out among workers, by sending each worker its part of a call."""

import functools
import itertools
import operator
import pickle
from collections.abc import Sequence
from typing import Any, Protocol

import jax
import numpy as np
from jaxtyping import Bool, Float, Shaped

from jaxdaw.core.steps import Percept, Step
from jaxdaw.errors import EnvError

Request = tuple[Any, ...]
"""The name of a `VectorEnv`'s method, and its arguments."""
Answer = list[bytes]
"""The layout of what the method returned, and each array's bytes. Pickling small arrays costs several times as much."""

_pickle_layout = functools.cache(pickle.dumps)
_unpickle_layout = functools.cache(pickle.loads)


class WorkerLost(EnvError):
    """A process or a node has gone, and its episodes with it."""


class WorkerPool(Protocol):
    """Workers that each hold some copies of an environment."""

    counts: list[int]
    """The number of copies that each worker holds."""

    def ask(self, requests: Sequence[Request]) -> list[Answer]:
        """Returns each worker's answer to its own request. The workers work at the same time."""
        ...

    def close(self) -> None: ...


class SharedVectorEnv:
    """A `VectorEnv` whose copies are in a `WorkerPool`. It gives the same results as `SyncVectorEnv`."""

    def __init__(self, pool: WorkerPool) -> None:
        self.pool = pool
        self.count = sum(pool.counts)
        bounds = itertools.accumulate(pool.counts, initial=0)
        self.shares = [slice(start, end) for start, end in itertools.pairwise(bounds)]

    def reset(self, seeds: Sequence[int]) -> Percept:
        return self._ask([("reset", seeds[share]) for share in self.shares])

    def move(self, actions: Shaped[np.ndarray, "copies *action"], active: Bool[np.ndarray, " copies"]) -> Step:
        return self._ask([("move", actions[share], active[share]) for share in self.shares])

    def step(self, actions: Shaped[np.ndarray, "copies *action"], cut: bool, out: Step | None = None) -> Step:
        # A short list pickles faster than an array.
        return self._ask([("step", actions[share].tolist(), cut) for share in self.shares])

    def restart(self, reached: Percept, ended: Bool[np.ndarray, " copies"], seeds: np.ndarray) -> Percept:
        if not ended.any():
            return reached
        requests = []
        for share in self.shares:
            reached_share = jax.tree.map(operator.itemgetter(share), reached)
            requests.append(("restart", reached_share, ended[share], seeds[share]))
        return self._ask(requests)

    def scores(self) -> Float[np.ndarray, " copies"]:
        return self._ask([("scores",) for _ in self.shares])

    def close(self) -> None:
        self.pool.close()

    def _ask(self, requests: list[Request]) -> Any:
        """Sends the requests, and joins the workers' answers into arrays with a row for each copy."""
        layouts, *pieces_by_array = zip(*self.pool.ask(requests), strict=True)
        structure, kinds = _unpickle_layout(layouts[0])
        arrays = [
            np.frombuffer(bytearray().join(pieces), dtype).reshape(self.count, *row_shape)
            for pieces, (dtype, row_shape) in zip(pieces_by_array, kinds, strict=True)
        ]
        return structure.unflatten(arrays)


def answer(copies: Any, method: str, *arguments: Any) -> Answer:
    """Carries out a request on a worker's own copies."""
    if method == "step":
        actions, cut = arguments
        result = copies.step(np.array(actions), cut)
    else:
        result = getattr(copies, method)(*arguments)
    arrays, structure = jax.tree.flatten(result)
    kinds = tuple((array.dtype, array.shape[1:]) for array in arrays)
    return [_pickle_layout((structure, kinds)), *(array.tobytes() for array in arrays)]


def divided(count: int, weights: Sequence[float]) -> list[int]:
    """Whole numbers that add up to `count`, in proportion to `weights`."""
    ends = np.floor(count * np.cumsum(weights) / np.sum(weights) + 0.5)
    return np.diff(ends, prepend=0).astype(int).tolist()
