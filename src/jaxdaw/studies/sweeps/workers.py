"""Runs a sweep's jobs in processes on this machine. Each is a fresh interpreter, since JAX cannot be forked."""

import contextlib
import multiprocessing
import os
import subprocess
import sys
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from pathlib import Path

from jaxdaw.studies.sweeps.jobs import Ended, Event, Job

_BOOTSTRAP = "import sys; sys.path[:] = sys.argv[2:]; from jaxdaw.studies.sweeps.work import serve; serve()"
_SECONDS_TO_SAVE = 10


@dataclass(eq=False)
class _Worker:
    process: subprocess.Popen
    connection: Connection
    job: Job | None = None


class Workers:
    def __init__(self, count: int, cpus: int, home: Path | None = None, *, share_gpu: bool = False) -> None:
        """Each uses `cpus` threads, and starts in the folder `home`, where it looks for a user's modules."""
        self.count, self.home, self.workers = count, home, []
        self.environment = os.environ | {"PJRT_NPROC": str(cpus)}
        if count > 1 or share_gpu:
            self.environment.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

    def has_room(self) -> bool:
        return sum(worker.job is not None for worker in self.workers) < self.count

    def start(self, job: Job) -> None:
        worker = next((worker for worker in self.workers if worker.job is None), None) or self._spawn()
        worker.job = job
        with contextlib.suppress(OSError):  # `poll` finds that it is dead.
            worker.connection.send(job._replace(at_once=min(self.count, len(job.configs))))

    def poll(self, seconds: float) -> list[Event]:
        events, ready = [], wait([worker.connection for worker in self.workers], seconds)
        for worker in [worker for worker in self.workers if worker.connection in ready or worker.process.poll()]:
            try:
                while worker.connection.poll():
                    events.append(worker.connection.recv())
                    if isinstance(events[-1], Ended):
                        worker.job = None
                if worker.process.poll() is not None:
                    raise EOFError
            except (EOFError, OSError):
                self._end(worker)
                if worker.job:
                    problem = f"Its process died with status {worker.process.returncode}."
                    events.append(Ended(worker.job.name, {0: problem}, lost=True))
        return events

    def close(self) -> None:
        """Runs in progress get a moment to write a checkpoint."""
        for worker in self.workers:
            worker.process.terminate()
        while self.workers:
            self._end(self.workers[0])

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
        self.workers.append(_Worker(process, ours))
        return self.workers[-1]

    def _end(self, worker: _Worker) -> None:
        self.workers.remove(worker)
        with worker.process, worker.connection:
            try:
                worker.process.wait(_SECONDS_TO_SAVE)
            except subprocess.TimeoutExpired:
                worker.process.kill()
