"""Steps copies of a Gymnasium environment in worker processes on this machine.

Forking is unsafe once JAX has threads, and `multiprocessing` would run the user's script again. So one fresh
interpreter, the supervisor, imports jaxdaw and forks the workers. It reports their deaths, and ends them when its
standard input closes, so none outlives a killed run.
"""

import contextlib
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from jaxdaw.envs.host.shares import Answer, Request, WorkerLost, answer, divided
from jaxdaw.envs.host.sync import AsEnvError, SyncVectorEnv
from jaxdaw.errors import EnvError

_SECONDS_TO_CLOSE = 2
_BOOTSTRAP = "import sys; sys.path[:] = sys.argv[2:]; from jaxdaw.envs.host.subprocesses import serve; serve()"


class SubprocessPool:
    """A `WorkerPool` of processes on this machine, which share `count` copies. `source` is a pickled `HostEnv`."""

    def __init__(self, source: bytes, count: int, workers: int) -> None:
        self.counts = divided(count, [1] * min(workers, count))
        pipes = [multiprocessing.Pipe() for _ in self.counts]
        self.connections = [our_end for our_end, _ in pipes]
        worker_ends = [worker_end for _, worker_end in pipes]
        descriptors = [connection.fileno() for connection in worker_ends]
        self.supervisor = subprocess.Popen(
            [sys.executable, "-c", _BOOTSTRAP, ",".join(map(str, descriptors)), *sys.path],
            stdin=subprocess.PIPE,
            pass_fds=descriptors,
            # An environment that uses JAX would otherwise take most of a GPU in each worker.
            env=os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"},
            # A session of its own keeps Ctrl-C from killing a worker before the checkpoint is written.
            start_new_session=True,
        )
        for connection in worker_ends:
            connection.close()
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self.close)
            self.ask([(source, share) for share in self.counts])
            on_failure.pop_all()

    def ask(self, requests: Sequence[Request]) -> list[Answer]:
        for connection, request in zip(self.connections, requests, strict=True):
            with contextlib.suppress(OSError):  # A dead worker is reported when its answer is due.
                connection.send_bytes(pickle.dumps(request))
        answers = [_receive(connection) for connection in self.connections]
        status = self.supervisor.poll()
        if status is not None:
            raise _worker_died(status)
        return answers

    def close(self) -> None:
        if self.connections[0].closed:
            return
        for connection in self.connections:
            connection.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.supervisor.communicate(timeout=_SECONDS_TO_CLOSE)
        with contextlib.suppress(OSError):
            os.killpg(self.supervisor.pid, signal.SIGKILL)
        self.supervisor.wait()


def _receive(connection: Connection) -> Any:
    try:
        message = connection.recv()
    except (EOFError, OSError, pickle.UnpicklingError):
        raise WorkerLost("its worker process died") from None
    if isinstance(message, EnvError):
        raise message
    return message


def _worker_died(status: int) -> WorkerLost:
    return WorkerLost(f"its worker process died with status {status}")


def serve() -> None:
    """Runs the supervisor, which forks a worker for each pipe that its command line lists, and waits for them."""
    connections = [Connection(int(descriptor)) for descriptor in sys.argv[1].split(",")]
    by_pid = {}
    for connection in connections:
        pid = os.fork()
        if pid == 0:
            for other in connections:
                if other is not connection:
                    other.close()
            _work(connection)
            return
        by_pid[pid] = connection
    threading.Thread(target=_end_with_the_run, daemon=True).start()
    while by_pid:
        pid, status = os.wait()
        with by_pid.pop(pid) as connection, contextlib.suppress(OSError):
            connection.send(_worker_died(os.waitstatus_to_exitcode(status)))
    os.killpg(0, signal.SIGKILL)  # What a dead simulator had started goes too.


def _end_with_the_run() -> None:
    """Waits until the run closes standard input, and kills whatever has not ended shortly after."""
    os.read(0, 1)
    time.sleep(_SECONDS_TO_CLOSE)
    os.killpg(0, signal.SIGKILL)


def _work(connection: Connection) -> None:
    """Runs a worker, which makes its copies and then answers requests until its pipe closes."""
    np.random.seed()  # Or simulators that draw from the global stream would all draw the same.
    with connection, contextlib.suppress(EOFError, OSError):
        try:
            pickled, count = connection.recv()
            with AsEnvError():
                source = pickle.loads(pickled)
            with contextlib.closing(SyncVectorEnv(source, count)) as copies:
                connection.send(None)
                while True:
                    request = connection.recv()
                    connection.send_bytes(pickle.dumps(answer(copies, *request)))
        except EnvError as error:
            connection.send(error)
