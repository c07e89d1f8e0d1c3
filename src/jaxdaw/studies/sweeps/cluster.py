"""Runs a sweep's jobs on an existing Ray cluster. Each actor keeps a local worker, and sends its checkpoints home."""

import contextlib
import os
import shutil
import tempfile
import time
import warnings
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

from jaxdaw.core.cluster import joined
from jaxdaw.envs.host.modules import Files, pack_module
from jaxdaw.errors import RunError, RunWarning
from jaxdaw.runs.storage.folder import newest_first
from jaxdaw.runs.storage.names import CHECKPOINTS
from jaxdaw.studies.sweeps.jobs import Ended, Event, Job
from jaxdaw.studies.sweeps.shipping import pack_run, unpack
from jaxdaw.studies.sweeps.workers import Workers

_MOST_FALSE_STARTS = 5


class _Outpost:
    """The actor."""

    def __init__(self, cpus: int, gpus: float) -> None:
        self.scratch = tempfile.TemporaryDirectory(prefix="jaxdaw-")
        self.modules, self.run = Path(self.scratch.name, "modules"), Path(self.scratch.name, "runs", "none")
        self.modules.mkdir()
        if not gpus:
            # Ray leaves every GPU in view of an actor that asks for none, and JAX would take them all.
            os.environ["JAX_PLATFORMS"] = "cpu"
        self.workers, self.sent = Workers(1, cpus, self.modules, share_gpu=0 < gpus < 1), []

    def version(self) -> str:
        return metadata.version("jaxdaw")

    def start(self, job: Job, modules: Files, files: Files) -> None:
        shutil.rmtree(self.run, ignore_errors=True)
        self.run = self.run.with_name(job.name)
        unpack(modules, self.modules)
        unpack(files, self.run)
        self.sent = newest_first(self.run / CHECKPOINTS)[:1]
        self.workers.start(job._replace(folder=job.folder and self.run))

    def poll(self, seconds: float) -> tuple[list[Event], Files]:
        events, newest = self.workers.poll(seconds), newest_first(self.run / CHECKPOINTS)[:1]
        if any(isinstance(event, Ended) for event in events):
            return events, pack_run(self.run, 2)
        # Training may delete a checkpoint while it is read. The next one will do.
        with contextlib.suppress(FileNotFoundError):
            if newest != self.sent:
                files, self.sent = pack_run(self.run, 1), newest
                return events, files
        return events, {}

    def close(self) -> Files:
        with self.scratch:
            self.workers.close()
            return pack_run(self.run, 1)


@dataclass(eq=False)
class _Slot:
    actor: Any
    waiting_for: Any
    """The answer to its latest call. Without one, the actor is ready for a job."""
    job: Job | None = None


class Cluster:
    def __init__(self, address: str, cpus: int, gpus: float) -> None:
        self.connection = contextlib.ExitStack()
        self.ray = self.connection.enter_context(joined(address))
        self.slots, self.size, self.false_starts = [], (cpus, gpus), 0
        self.outpost = self.ray.remote(num_cpus=cpus, num_gpus=gpus)(_Outpost)
        self.modules: dict[str, Files] = {}
        sizes = [node["Resources"] for node in self.ray.nodes() if node["Alive"]]
        if not any(size.get("CPU", 0) >= cpus and size.get("GPU", 0) >= gpus for size in sizes):
            message = f"No node has {cpus} CPUs and {gpus:g} GPUs for a point. The sweep waits for one to join."
            warnings.warn(message, RunWarning, stacklevel=2)

    def has_room(self) -> bool:
        """One actor at a time waits for resources, so the sweep grows to whatever the cluster has free."""
        if all(slot.job for slot in self.slots):
            actor = self.outpost.remote(*self.size)
            self.slots.append(_Slot(actor, actor.version.remote()))
        return any(slot.waiting_for is None for slot in self.slots)

    def start(self, job: Job) -> None:
        slot, modules = next(slot for slot in self.slots if slot.waiting_for is None), {}
        for env in {config["env"] or "" for config in job.configs}:
            if env not in self.modules:
                self.modules[env] = pack_module(env)
            modules |= self.modules[env]
        files = pack_run(job.folder, 2) if job.folder else {}
        slot.job, slot.waiting_for = job, slot.actor.start.remote(job, modules, files)

    def poll(self, seconds: float) -> list[Event]:
        busy = {slot.waiting_for: slot for slot in self.slots if slot.waiting_for is not None}
        if not busy:
            time.sleep(seconds)
            return []
        self.ray.wait(list(busy), timeout=seconds)
        ready, _ = self.ray.wait(list(busy), num_returns=len(busy), timeout=0)
        return [event for answer in ready for event in self._hear(busy[answer])]

    def close(self) -> None:
        with contextlib.suppress(Exception):
            closing = {slot.actor.close.remote(): slot.job for slot in self.slots if slot.job or not slot.waiting_for}
            for answer in self.ray.wait(list(closing), num_returns=len(closing), timeout=15)[0]:
                if (job := closing[answer]) and job.folder:
                    unpack(self.ray.get(answer), job.folder)
        with contextlib.suppress(Exception):
            for slot in self.slots:
                self.ray.kill(slot.actor)
        self.connection.close()

    def _hear(self, slot: _Slot) -> list[Event]:
        job = slot.job
        try:
            answer = self.ray.get(slot.waiting_for)
        except self.ray.exceptions.RayError as error:
            self.slots.remove(slot)
            self.ray.kill(slot.actor)
            self.false_starts += job is None
            if self.false_starts >= _MOST_FALSE_STARTS:
                raise RunError(f"The nodes cannot start jaxdaw. Is it installed on each? Ray says: {error}") from None
            cause = getattr(error, "cause", None)
            problem = f"Its node failed: {cause!r}." if cause else "Its node was lost."
            return [Ended(job.name, {0: problem}, lost=True)] if job else []
        if job is None:
            self.false_starts = 0
            if answer != (ours := metadata.version("jaxdaw")):
                raise RunError(f"A node has jaxdaw {answer}, but this machine has {ours}. Make them equal.")
        events, files = answer if job and answer else ([], {})
        if job and job.folder and files:
            unpack(files, job.folder)
        if any(isinstance(event, Ended) for event in events):
            slot.job = None
        slot.waiting_for = slot.actor.poll.remote(1.0) if slot.job else None
        return events
