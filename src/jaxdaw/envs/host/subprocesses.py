"""Spreads copies of a Gymnasium environment over subprocesses.

Workers are fresh interpreters: forking is unsafe once JAX has threads, and `multiprocessing` would run the
user's script again. A worker ends when its connection closes, so none outlives a killed run.
"""

import contextlib
import multiprocessing
import operator
import subprocess
import sys
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
import jax
import numpy as np

from jaxdaw.core.steps import Percept, Step
from jaxdaw.envs.host.source import HostEnv
from jaxdaw.envs.host.sync import SyncVectorEnv
from jaxdaw.envs.protocol import VectorEnv
from jaxdaw.errors import EnvError

_SECONDS_TO_CLOSE = 2
_BOOTSTRAP = "import sys; sys.path[:] = sys.argv[2:]; from jaxdaw.envs.host.subprocesses import serve; serve()"


class SubprocessVectorEnv:
    """It gives the same results as `SyncVectorEnv`."""

    def __init__(self, source: HostEnv, count: int, workers: int) -> None:
        self.shares = np.array_split(np.arange(count), min(workers, count))
        self.processes: list[subprocess.Popen] = []
        self.connections: list[Connection] = []
        try:
            for _ in self.shares:
                self._start()
            self._ask([(cloudpickle.dumps(source), len(share)) for share in self.shares])
        except BaseException:
            self.close()
            raise

    def reset(self, seeds: Sequence[int]) -> Percept:
        return self._ask([("reset", [seeds[row] for row in share]) for share in self.shares])

    def move(self, actions: np.ndarray, active: np.ndarray) -> Step:
        return self._ask([("move", actions[share], active[share]) for share in self.shares])

    def step(self, actions: np.ndarray, cut: bool) -> Step:
        return self._ask([("step", actions[share], cut) for share in self.shares])

    def restart(self, reached: Percept, ended: np.ndarray, seeds: np.ndarray) -> Percept:
        rows = (jax.tree.map(operator.itemgetter(share), (reached, ended, seeds)) for share in self.shares)
        return self._ask([("restart", *own) for own in rows]) if ended.any() else reached

    def scores(self) -> np.ndarray:
        return self._ask([("scores",)] * len(self.shares))

    def close(self) -> None:
        for connection in self.connections:
            connection.close()
        for process in self.processes:
            try:
                process.wait(_SECONDS_TO_CLOSE)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()

    def _start(self) -> None:
        ours, theirs = multiprocessing.Pipe()
        self.connections.append(ours)
        with theirs:
            command = [sys.executable, "-c", _BOOTSTRAP, str(theirs.fileno()), *sys.path]
            # A session of its own keeps Ctrl-C from killing a worker before the checkpoint is written.
            self.processes.append(subprocess.Popen(command, pass_fds=[theirs.fileno()], start_new_session=True))

    def _ask(self, requests: list[tuple]) -> Any:
        for connection, request in zip(self.connections, requests, strict=True):
            with contextlib.suppress(OSError):  # A dead worker is reported when its answer is due.
                connection.send(request)
        answers = list(map(_answer, self.connections, self.processes))
        return jax.tree.map(lambda *parts: np.concatenate(parts), *answers)


def open_vector_env(source: HostEnv, count: int, workers: int) -> VectorEnv:
    if workers:
        return SubprocessVectorEnv(source, count, workers)
    return source.vectorised(count, source.spaces.info_names) if source.vectorised else SyncVectorEnv(source, count)


def _answer(connection: Connection, process: subprocess.Popen) -> Any:
    try:
        answer = connection.recv()
    except (EOFError, OSError):
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_SECONDS_TO_CLOSE)
        raise EnvError(f"its worker process died with status {process.returncode}") from None
    if isinstance(answer, EnvError):
        raise answer
    return answer


def serve() -> None:
    """A worker's whole life."""
    with Connection(int(sys.argv[1])) as connection, contextlib.suppress(EOFError, OSError):
        try:
            source, count = connection.recv()
            with contextlib.closing(SyncVectorEnv(cloudpickle.loads(source), count)) as copies:
                connection.send(None)
                while True:
                    method, *arguments = connection.recv()
                    connection.send(getattr(copies, method)(*arguments))
        except EnvError as error:
            connection.send(error)
