"""The Ray actor that does a sweep's jobs on one node of a cluster."""

import os
import shutil
import tempfile
from importlib import metadata
from pathlib import Path

from jaxdaw.envs.host.modules import Files
from jaxdaw.runs.storage.folder import newest_first
from jaxdaw.runs.storage.names import CHECKPOINTS
from jaxdaw.studies.sweeps.jobs import Ended, Event, Job
from jaxdaw.studies.sweeps.shipping import pack_run, unpack
from jaxdaw.studies.sweeps.workers import Workers


class NodeActor:
    """Keeps one local worker and a scratch copy of its run, and sends each new checkpoint to the driver."""

    def __init__(self, cpus: int, gpus: float) -> None:
        self.scratch = tempfile.TemporaryDirectory(prefix="jaxdaw-")
        self.modules = Path(self.scratch.name, "modules")
        self.modules.mkdir()
        self.run = Path(self.scratch.name, "runs", "none")
        self.sent_checkpoint: Path | None = None
        if not gpus:
            # Ray leaves every GPU in view of an actor that asks for none, and JAX would take them all.
            os.environ["JAX_PLATFORMS"] = "cpu"
        self.workers = Workers(1, cpus, home=self.modules, share_gpu=0 < gpus < 1)

    def version(self) -> str:
        return metadata.version("jaxdaw")

    def start(self, job: Job, modules: Files, run_files: Files) -> None:
        """Starts a job, with the user's modules that it needs and whatever its run has stored so far."""
        shutil.rmtree(self.run, ignore_errors=True)
        self.run = self.run.with_name(job.name)
        unpack(modules, self.modules)
        unpack(run_files, self.run)
        self.sent_checkpoint = self._newest_checkpoint()
        if job.folder is not None:
            job = job._replace(folder=self.run)
        self.workers.start(job)

    def poll(self, seconds: float) -> tuple[list[Event], Files]:
        """Returns the worker's events, with the run's files if it has ended or has a new checkpoint."""
        events = self.workers.poll(seconds)
        if any(isinstance(event, Ended) for event in events):
            return events, pack_run(self.run, checkpoints=2)
        newest = self._newest_checkpoint()
        if newest == self.sent_checkpoint:
            return events, {}
        try:
            files = pack_run(self.run, checkpoints=1)
        except FileNotFoundError:
            # Training may delete a checkpoint while it is read. The next one will do.
            return events, {}
        self.sent_checkpoint = newest
        return events, files

    def close(self) -> Files:
        """Ends the worker, and returns the run's files as it left them."""
        with self.scratch:
            self.workers.close()
            return pack_run(self.run, checkpoints=1)

    def _newest_checkpoint(self) -> Path | None:
        checkpoints = newest_first(self.run / CHECKPOINTS)
        return checkpoints[0] if checkpoints else None
