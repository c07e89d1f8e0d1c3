"""The run's side of workers that act for themselves: it reads each tick's steps from what they have sent."""

import operator
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from jaxdaw.core.packing import HostPacker
from jaxdaw.core.steps import Percept, Step
from jaxdaw.envs.host.acting import ActingLoop, Piece
from jaxdaw.envs.host.shares import Answer, Request, SharedVectorEnv, answer
from jaxdaw.envs.host.subprocesses import LOAD, PLAY, SubprocessPool
from jaxdaw.envs.protocol import VectorEnv
from jaxdaw.errors import RunError


class PoolWithOwnShare:
    """A `WorkerPool` in which this process takes the first share."""

    def __init__(self, own: VectorEnv, own_count: int, workers: SubprocessPool) -> None:
        self.own = own
        self.workers = workers
        self.counts = [own_count, *workers.counts]

    def ask(self, requests: Sequence[Request]) -> list[Answer]:
        return [answer(self.own, *requests[0]), *self.workers.ask(requests[1:])]

    def close(self) -> None:
        self.own.close()
        self.workers.close()


def has_local_workers(copies: Any) -> bool:
    return isinstance(copies, SharedVectorEnv) and isinstance(copies.pool, SubprocessPool | PoolWithOwnShare)


class StreamedCopies:
    """Copies whose workers run ahead. After each `start`, `step` must be called for as many ticks as that was given."""

    def __init__(self, copies: SharedVectorEnv, loop: ActingLoop, packer: HostPacker) -> None:
        """`copies` must have local workers. Each step is written to `packer`."""
        pool: Any = copies.pool
        self.copies = copies
        self.packer = packer
        self.workers: SubprocessPool = pool
        self.shares = copies.shares
        self.own: VectorEnv | None = None
        if isinstance(pool, PoolWithOwnShare):
            self.own = pool.own
            self.workers = pool.workers
            self.own_rows, *self.shares = copies.shares
            self.own_step = jax.tree.map(operator.itemgetter(self.own_rows), packer.items)
        self.workers.ask([(LOAD, loop, share) for share in self.shares])

    def reset(self, seeds: Sequence[int]) -> Percept:
        return self.copies.reset(seeds)

    def start(self, program: Any, states: Any, orders: np.ndarray, ticks: int) -> None:
        """Sets the workers going, as `ActingWorker.play` says."""
        self.workers.tell([(PLAY, program, states, orders, ticks)] * len(self.shares))
        self.streams = [self._stream(worker) for worker in range(len(self.shares))]

    def step(self, actions: np.ndarray, cut: bool, out: Step | None = None) -> Step:
        if self.own is not None:
            self.own.step(actions[self.own_rows], cut, out=self.own_step)
        self.actions = actions
        for stream in self.streams:
            next(stream)
        return self.packer.items

    def close(self) -> None:
        self.copies.close()

    def _stream(self, worker: int) -> Iterator[None]:
        """Writes one more of a worker's steps at each turn."""
        rows = self.shares[worker]
        target = self.packer.packed[0][rows]
        while True:
            piece: Piece = self.workers.hear(worker)
            *earlier, last = np.frombuffer(piece.words, np.int32).reshape(-1, *target.shape)
            for words in earlier:
                target[...] = words
                yield
            if piece.last_actions != self.actions[rows].tobytes():
                raise RunError(
                    "A worker chose other actions than the run did, so the agent's `acts_per_copy` is untrue. "
                    "Remove that, or pass --env-workers 0."
                )
            target[...] = last
            yield
