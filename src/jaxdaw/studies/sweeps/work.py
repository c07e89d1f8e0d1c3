"""A worker's life: it does one job after another in one process, so that they share compiled programs."""

import contextlib
import os
import sys
import threading
import warnings
from collections.abc import Callable
from multiprocessing.connection import Connection

import jax

from jaxdaw.errors import InputError, RunError, RunWarning
from jaxdaw.runs.execution.devices import check_fits
from jaxdaw.runs.execution.plan import Plan, make_plan, reusing_envs
from jaxdaw.runs.inert import inert_in
from jaxdaw.runs.logs.trackers.tracking import require_trackers
from jaxdaw.runs.loop import Progress
from jaxdaw.runs.storage.compilation_cache import repairing_cache
from jaxdaw.runs.storage.names import CONFIG
from jaxdaw.runs.training import resume, train
from jaxdaw.settings.sources import config_from_dict
from jaxdaw.studies.sweeps.jobs import Advanced, Ended, Event, Job

# Compiled programs are dropped after this many different ones, so that memory stays flat.
_MOST_PROGRAMS = 16


def serve() -> None:
    threading.Thread(target=_end_with_driver, daemon=True).start()
    programs = set()
    with (
        Connection(int(sys.argv[1])) as driver,
        reusing_envs(),
        repairing_cache(),
        contextlib.suppress(EOFError, OSError, KeyboardInterrupt),
    ):
        while True:
            job, errors, inert = driver.recv(), {}, {}
            for index, values in enumerate(job.configs):
                try:
                    plan = make_plan(config_from_dict(values), {})
                    if len(programs := programs | {jax.tree.structure(plan.program)}) > _MOST_PROGRAMS:
                        programs.clear()
                        jax.clear_caches()
                    _do(job, plan, driver.send)
                    if job.folder is None:
                        inert[index] = inert_in(plan, {})
                except (Exception, SystemExit) as error:
                    errors[index] = str(error) if isinstance(error, InputError | RunError) else repr(error)
            driver.send(Ended(job.name, errors, inert=inert))


def _do(job: Job, plan: Plan, send: Callable[[Event], None]) -> None:
    if job.folder is None:
        require_trackers(plan.config)
        return check_fits(plan, job.at_once)

    def advance(progress: Progress) -> bool:
        tick = progress.steps // plan.config.agent.envs
        send(Advanced(job.name, tick / plan.ticks))
        return tick >= job.until * plan.ticks and plan.evaluates_at(tick)

    def show(message: object, *_: object, **__: object) -> None:
        with contextlib.suppress(OSError):  # The terminal may have closed.
            print(f"warning: {job.name}: {message}", file=sys.stderr)

    with warnings.catch_warnings(action="always", category=RunWarning):
        warnings.showwarning = show
        with repairing_cache():
            if (job.folder / CONFIG).exists():
                resume(job.folder, callback=advance)
            else:
                train(plan.config, out=job.folder, callback=advance)
    return None


def _end_with_driver() -> None:
    """Standard input closes when the driver dies, however it dies. Checkpoints are safe at any moment."""
    os.read(0, 1)
    os._exit(1)
