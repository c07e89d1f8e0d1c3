"""Runs a sweep's jobs on an existing Ray cluster."""

import contextlib
import time
import warnings
from dataclasses import dataclass
from importlib import metadata
from typing import Any

from jaxdaw.core.cluster import joined
from jaxdaw.envs.host.modules import Files, pack_module
from jaxdaw.errors import RunError, RunWarning
from jaxdaw.studies.sweeps.jobs import Ended, Event, Job
from jaxdaw.studies.sweeps.node_actor import NodeActor
from jaxdaw.studies.sweeps.shipping import pack_run, unpack
from jaxdaw.studies.sweeps.workers import SECONDS_TO_END

_MOST_FAILED_STARTS = 5
_ACTOR_POLL_SECONDS = 1.0
_SECONDS_TO_SEND = 5


@dataclass(eq=False)
class _Slot:
    """A `NodeActor`, and what it is doing."""

    actor: Any
    pending: Any
    """The future of the actor's latest call, or `None` if the actor is ready for a job."""
    job: Job | None = None

    @property
    def is_ready(self) -> bool:
        return self.pending is None

    @property
    def is_starting(self) -> bool:
        return self.job is None and not self.is_ready


class Cluster:
    """A `Runner` with an actor for each running job, which has `cpus` and `gpus` to itself."""

    def __init__(self, address: str, cpus: int, gpus: float) -> None:
        self.connection = contextlib.ExitStack()
        self.ray = self.connection.enter_context(joined(address))
        self.cpus = cpus
        self.gpus = gpus
        self.actor_class = self.ray.remote(num_cpus=cpus, num_gpus=gpus)(NodeActor)
        self.slots: list[_Slot] = []
        self.failed_starts = 0
        self.modules_by_env: dict[str, Files] = {}
        nodes = [node["Resources"] for node in self.ray.nodes() if node["Alive"]]
        if not any(node.get("CPU", 0) >= cpus and node.get("GPU", 0) >= gpus for node in nodes):
            message = f"No node has {cpus} CPUs and {gpus:g} GPUs for a point. The sweep waits for one to join."
            warnings.warn(message, RunWarning, stacklevel=2)

    def has_room(self) -> bool:
        # One actor at a time waits for resources, so the sweep grows to whatever the cluster has free.
        if all(slot.job is not None for slot in self.slots):
            actor = self.actor_class.remote(self.cpus, self.gpus)
            self.slots.append(_Slot(actor, pending=actor.version.remote()))
        return any(slot.is_ready for slot in self.slots)

    def start(self, job: Job) -> None:
        slot = next(slot for slot in self.slots if slot.is_ready)
        modules = self._modules_for(job)
        run_files = {} if job.folder is None else pack_run(job.folder, checkpoints=2)
        slot.pending = slot.actor.start.remote(job, modules, run_files)
        slot.job = job

    def poll(self, seconds: float) -> list[Event]:
        busy = {slot.pending: slot for slot in self.slots if not slot.is_ready}
        if not busy:
            time.sleep(seconds)
            return []
        # The first call waits for any one answer, and the second collects all that there are by then.
        self.ray.wait(list(busy), timeout=seconds)
        answered, _ = self.ray.wait(list(busy), num_returns=len(busy), timeout=0)
        return [event for future in answered for event in self._receive(busy[future])]

    def close(self) -> None:
        with contextlib.suppress(Exception):
            self._fetch_running_jobs()
        with contextlib.suppress(Exception):
            for slot in self.slots:
                self.ray.kill(slot.actor)
        self.connection.close()

    def _modules_for(self, job: Job) -> Files:
        """Returns the user's modules that define the job's environments."""
        modules = {}
        for env in {config["env"] for config in job.configs if config["env"]}:
            if env not in self.modules_by_env:
                self.modules_by_env[env] = pack_module(env)
            modules |= self.modules_by_env[env]
        return modules

    def _fetch_running_jobs(self) -> None:
        """Closes the actors, and stores what their runs had reached."""
        jobs = {slot.actor.close.remote(): slot.job for slot in self.slots if not slot.is_starting}
        answered, _ = self.ray.wait(list(jobs), num_returns=len(jobs), timeout=SECONDS_TO_END + _SECONDS_TO_SEND)
        for future in answered:
            job = jobs[future]
            if job is not None and job.folder is not None:
                unpack(self.ray.get(future), job.folder)

    def _receive(self, slot: _Slot) -> list[Event]:
        """Handles the answer to an actor's latest call, and polls the actor again if its job goes on."""
        try:
            answer = self.ray.get(slot.pending)
        except self.ray.exceptions.RayError as error:
            return self._drop(slot, error)
        if slot.job is None:
            self.failed_starts = 0
            _require_same_version(answer)
            slot.pending = None
            return []

        # `NodeActor.start` answers with `None`.
        events, files = ([], {}) if answer is None else answer
        if files and slot.job.folder is not None:
            unpack(files, slot.job.folder)
        if any(isinstance(event, Ended) for event in events):
            slot.job = None
            slot.pending = None
        else:
            slot.pending = slot.actor.poll.remote(_ACTOR_POLL_SECONDS)
        return events

    def _drop(self, slot: _Slot, error: Exception) -> list[Event]:
        """Gives up on an actor whose call failed, and reports its job as lost."""
        self.slots.remove(slot)
        self.ray.kill(slot.actor)
        if slot.job is None:
            self.failed_starts += 1
            if self.failed_starts >= _MOST_FAILED_STARTS:
                raise RunError(f"The nodes cannot start jaxdaw. Is it installed on each? Ray says: {error}") from None
            return []
        cause = getattr(error, "cause", None)
        problem = f"Its node failed: {cause!r}." if cause else "Its node was lost."
        return [Ended(slot.job.name, errors={0: problem}, lost=True)]


def _require_same_version(node_version: str) -> None:
    own_version = metadata.version("jaxdaw")
    if node_version != own_version:
        raise RunError(f"A node has jaxdaw {node_version}, but this machine has {own_version}. Make them equal.")
