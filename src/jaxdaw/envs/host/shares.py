"""Copies of an environment that are stepped elsewhere, in shares, and the requests that reach them."""

import functools
import operator
import pickle
from collections.abc import Sequence
from typing import Any, Protocol

import jax
import numpy as np

from jaxdaw.core.steps import Percept, Step
from jaxdaw.errors import EnvError

Request = tuple[Any, ...]
"""The name of a `VectorEnv`'s method, and its arguments."""
Answer = list[bytes]
"""The layout of what it returned, and each array's bytes. Pickling small arrays costs several times as much."""


class WorkerLost(EnvError):
    """A process or a node has gone, and its episodes with it."""


class Crew(Protocol):
    """Workers that each hold some copies."""

    counts: list[int]

    def ask(self, requests: Sequence[Request]) -> list[Answer]:
        """Each worker's answer to its own request. They work at the same time."""
        ...

    def close(self) -> None: ...


class SharedVectorEnv:
    """It gives the same results as `SyncVectorEnv`."""

    def __init__(self, crew: Crew) -> None:
        ends = np.cumsum(crew.counts).tolist()
        self.crew, self.shares = crew, list(map(slice, [0, *ends], ends))

    def reset(self, seeds: Sequence[int]) -> Percept:
        return self._ask([("reset", seeds[share]) for share in self.shares])

    def move(self, actions: np.ndarray, active: np.ndarray) -> Step:
        return self._ask([("move", actions[share], active[share]) for share in self.shares])

    def step(self, actions: np.ndarray, cut: bool) -> Step:
        return self._ask([("step", actions[share].tolist(), cut) for share in self.shares])

    def restart(self, reached: Percept, ended: np.ndarray, seeds: np.ndarray) -> Percept:
        rows = (jax.tree.map(operator.itemgetter(share), (reached, ended, seeds)) for share in self.shares)
        return self._ask([("restart", *own) for own in rows]) if ended.any() else reached

    def scores(self) -> np.ndarray:
        return self._ask([("scores",)] * len(self.shares))

    def close(self) -> None:
        self.crew.close()

    def _ask(self, requests: list[Request]) -> Any:
        layouts, *columns = zip(*self.crew.ask(requests), strict=True)
        (structure, kinds), rows = _layout_from(layouts[0]), self.shares[-1].stop
        arrays = zip(map(bytearray().join, columns), kinds, strict=True)
        return structure.unflatten([np.frombuffer(raw, dtype).reshape(rows, *shape) for raw, (dtype, shape) in arrays])


def answer(copies: Any, method: str, *arguments: Any) -> Answer:
    if method == "step":
        arguments = np.array(arguments[0]), arguments[1]
    arrays, structure = jax.tree.flatten(getattr(copies, method)(*arguments))
    return [_layout((structure, tuple((x.dtype, x.shape[1:]) for x in arrays))), *(x.tobytes() for x in arrays)]


_layout, _layout_from = functools.cache(pickle.dumps), functools.cache(pickle.loads)


def divided(count: int, weights: Sequence[float]) -> list[int]:
    """Whole numbers that add up to `count`, in proportion to `weights`."""
    ends = np.floor(count * np.cumsum(weights) / np.sum(weights) + 0.5)
    return np.diff(ends, prepend=0).astype(int).tolist()
