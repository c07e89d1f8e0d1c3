"""Runs a sweep's jobs in processes on this machine. Each is a fresh interpreter, since JAX cannot be forked."""

import contextlib
import multiprocessing
import os
import subprocess
import sys
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from pathlib import Path

from jaxdaw.envs.host.subprocesses import SECONDS_TO_CLOSE
from jaxdaw.studies.sweeps.jobs import Ended, Event, Job

_BOOTSTRAP = "import sys; sys.path[:] = sys.argv[2:]; from jaxdaw.studies.sweeps.work import serve; serve()"
SECONDS_TO_END = 10 + SECONDS_TO_CLOSE
"""The time in which a worker writes a checkpoint, and then closes its environments."""


@dataclass(eq=False)
class _Worker:
    process: subprocess.Popen
    connection: Connection
    job: Job | None = None


class Workers:
    """A `Runner` with up to `count` worker processes, which it starts as they are needed."""

    def __init__(self, count: int, cpus: int, *, home: Path | None = None, share_gpu: bool = False) -> None:
        """Each worker uses `cpus` threads, and starts in the folder `home`, where it looks for a user's modules."""
        self.count = count
        self.home = home
        self.workers: list[_Worker] = []
        self.environment = os.environ | {"PJRT_NPROC": str(cpus)}
        if count > 1 or share_gpu:
            self.environment.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

    def has_room(self) -> bool:
        busy = [worker for worker in self.workers if worker.job is not None]
        return len(busy) < self.count

    def start(self, job: Job) -> None:
        idle = [worker for worker in self.workers if worker.job is None]
        worker = idle[0] if idle else self._spawn()
        worker.job = job
        with contextlib.suppress(OSError):  # If the worker is dead, `poll` will find that out.
            worker.connection.send(job._replace(at_once=min(self.count, len(job.configs))))

    def poll(self, seconds: float) -> list[Event]:
        ready = wait([worker.connection for worker in self.workers], seconds)
        events = []
        for worker in list(self.workers):
            has_crashed = worker.process.poll() not in (None, 0)
            if worker.connection in ready or has_crashed:
                events += self._receive(worker)
        return events

    def close(self) -> None:
        """Ends the workers. Runs in progress get time to write a checkpoint, and to close their environments."""
        for worker in self.workers:
            # A run that ends just then swallows the signal, and its worker must not wait for another job.
            with contextlib.suppress(OSError):
                worker.connection.send(None)
            worker.process.terminate()
        while self.workers:
            self._end(self.workers[0])

    def _receive(self, worker: _Worker) -> list[Event]:
        """Returns the events that a worker has sent. If it has died, it is removed, and its job is reported lost."""
        events = []
        try:
            while worker.connection.poll():
                event = worker.connection.recv()
                events.append(event)
                if isinstance(event, Ended):
                    worker.job = None
            is_alive = worker.process.poll() is None
        except (EOFError, OSError):
            is_alive = False
        if not is_alive:
            self._end(worker)
            if worker.job is not None:
                problem = f"Its process died with status {worker.process.returncode}."
                events.append(Ended(worker.job.name, errors={0: problem}, lost=True))
        return events

    def _spawn(self) -> _Worker:
        ours, theirs = multiprocessing.Pipe()
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-c", _BOOTSTRAP, str(theirs.fileno()), *sys.path],
                stdin=subprocess.PIPE,
                stdout=2,  # Standard output is for results.
                pass_fds=[theirs.fileno()],
                cwd=self.home,
                env=self.environment,
                start_new_session=True,  # Ctrl-C goes to the driver alone.
            )
        worker = _Worker(process, ours)
        self.workers.append(worker)
        return worker

    def _end(self, worker: _Worker) -> None:
        self.workers.remove(worker)
        with worker.process, worker.connection:
            try:
                worker.process.wait(SECONDS_TO_END)
            except subprocess.TimeoutExpired:
                worker.process.kill()
