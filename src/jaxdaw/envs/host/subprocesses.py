"""Steps copies of a Gymnasium environment in worker processes on this machine.

Forking is unsafe once JAX has threads, and `multiprocessing` would run the user's script again. So one fresh
interpreter, the supervisor, imports jaxdaw and forks the workers. It reports their deaths, and ends them when its
standard input closes, so none outlives a killed run.
"""

import contextlib
import gc
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from jaxdaw.envs.host.acting import ActingWorker
from jaxdaw.envs.host.shares import Answer, Request, WorkerLost, answer, divided
from jaxdaw.envs.host.sync import AsEnvError, SyncVectorEnv
from jaxdaw.envs.host.variables import Relay, Variable, Watch, apply_changes
from jaxdaw.envs.importing import worker_path
from jaxdaw.envs.working_folder import WorkingFolder
from jaxdaw.errors import EnvError

SECONDS_TO_CLOSE = 300
"""The time that an environment's `close` gets, in which it may write its results or give back a licence."""
_SECONDS_TO_ANSWER = 2
LOAD = "load"
PLAY = "play"
"""These two requests make an `ActingWorker`, and have it play."""
_ASSIGN = "assign"
_BOOTSTRAP = "import sys; sys.path[:] = sys.argv[2:]; from jaxdaw.envs.host.subprocesses import serve; serve()"


class SharedWrite(WorkerLost):
    """A copy has changed a variable that it shares, which nothing outside its worker would see."""


class SubprocessPool:
    """A `WorkerPool` of processes on this machine, which share `count` copies.

    `source` is a pickled `HostEnv`, with the variables of `watch`, whose changes are sent on to the workers, and with
    those that a worker must not change itself. `on_write` is called if one does.
    """

    def __init__(
        self,
        source: bytes,
        count: int,
        workers: int,
        watch: Watch | Relay | None = None,
        on_write: Callable[[], None] = lambda: None,
    ) -> None:
        self.watch = watch or Watch()
        self.on_write = on_write
        self.counts = divided(count, [1] * min(workers, count))
        pipes = [multiprocessing.Pipe() for _ in self.counts]
        self.connections = [our_end for our_end, _ in pipes]
        worker_ends = [worker_end for _, worker_end in pipes]
        descriptors = [connection.fileno() for connection in worker_ends]
        self.supervisor = subprocess.Popen(
            [sys.executable, "-c", _BOOTSTRAP, ",".join(map(str, descriptors)), *worker_path()],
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
            self._send([(source, share, self.watch.everything()) for share in self.counts])
            self._answers()
            on_failure.pop_all()

    def ask(self, requests: Sequence[Request]) -> list[Answer]:
        self.tell(requests)
        return self._answers()

    def tell(self, requests: Sequence[Request]) -> None:
        """Sends each worker its request, without waiting for its answers."""
        if changes := self.watch.changes():
            self._send([(_ASSIGN, changes)] * len(requests))
            self._answers()
        self._send(requests)

    def hear(self, worker: int) -> Any:
        try:
            return _receive(self.connections[worker])
        except SharedWrite:
            self.on_write()
            raise

    def _send(self, requests: Sequence[Request]) -> None:
        for connection, request in zip(self.connections, requests, strict=True):
            with contextlib.suppress(OSError):  # A dead worker is reported when its answer is due.
                connection.send_bytes(pickle.dumps(request))

    def _answers(self) -> list[Any]:
        answers = [self.hear(worker) for worker in range(len(self.counts))]
        status = self.supervisor.poll()
        if status is not None:
            raise _worker_died(status)
        return answers

    def close(self) -> None:
        if self.connections[0].closed:
            return
        for connection in self.connections:
            connection.close()
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.supervisor.communicate(timeout=SECONDS_TO_CLOSE)
        finally:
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
    gc.freeze()  # Or each worker's collections would copy the pages that it shares with the others.
    for connection in connections:
        pid = os.fork()
        if pid == 0:
            for other in connections:
                if other is not connection:
                    other.close()
            _work(connection)
            return
        by_pid[pid] = connection
    threading.Thread(target=_end_with_the_run, args=(by_pid,), daemon=True).start()
    while by_pid:
        pid, status = os.wait()
        with by_pid.pop(pid) as connection, contextlib.suppress(OSError):
            connection.send(_worker_died(os.waitstatus_to_exitcode(status)))
    os.killpg(0, signal.SIGKILL)  # What a dead simulator had started goes too.


def _end_with_the_run(workers: Mapping[int, Connection]) -> None:
    """Waits until the run closes standard input, and then ends the workers that have not begun to close.

    The first signal interrupts a step, so that the worker closes. The second kills one that is stuck in native code.
    """
    os.read(0, 1)
    for number in (signal.SIGTERM, signal.SIGUSR1):
        time.sleep(_SECONDS_TO_ANSWER)
        for pid in list(workers):
            with contextlib.suppress(OSError):
                os.kill(pid, number)
    time.sleep(SECONDS_TO_CLOSE)
    os.killpg(0, signal.SIGKILL)


def _work(connection: Connection) -> None:
    """Runs a worker, which makes its copies and then answers requests until its pipe closes."""
    np.random.seed()  # Or simulators that draw from the global stream would all draw the same.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with connection, contextlib.suppress(EOFError, OSError, KeyboardInterrupt):
        try:
            pickled, count, values = connection.recv()
            with AsEnvError(), WorkingFolder():
                source, variables, guarded = pickle.loads(pickled)
                apply_changes(variables, values)
            copies = SyncVectorEnv(source, count)
            try:
                _answer_requests(connection, copies, variables, guarded)
            finally:
                for number in (signal.SIGTERM, signal.SIGUSR1):
                    signal.signal(number, lambda *_: None)
                copies.close()
        except EnvError as error:
            connection.send(error)


def _answer_requests(
    connection: Connection, copies: SyncVectorEnv, variables: list[Variable], guarded: list[Variable]
) -> None:
    watch = Watch(guarded)
    acting: Any = None
    connection.send(None)
    while True:
        method, *arguments = connection.recv()
        if method == _ASSIGN:
            apply_changes(variables, *arguments)
            watch = Watch(guarded)
            connection.send(None)
            continue
        if method == LOAD:
            acting = ActingWorker(copies, *arguments)
            connection.send(None)
            continue
        answered = acting.play(connection.send, *arguments) if method == PLAY else answer(copies, method, *arguments)
        if written := watch.changes():
            name = guarded[written[0].place].name
            raise SharedWrite(f"it changed `{name}`, which it shares, so it now stays in the run's own process")
        connection.send_bytes(pickle.dumps(answered))
