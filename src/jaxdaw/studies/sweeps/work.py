"""The main loop of a worker, which does one job after another in one process so that they share compiled programs."""

import contextlib
import os
import sys
import threading
import warnings
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path

import jax

from jaxdaw.errors import InputError, RunError, RunWarning
from jaxdaw.runs.execution.devices import check_fits, planning_on
from jaxdaw.runs.execution.plan import Plan, make_plan
from jaxdaw.runs.inert import inert_in
from jaxdaw.runs.logs.trackers.tracking import require_trackers
from jaxdaw.runs.progress import Progress
from jaxdaw.runs.storage.names import CONFIG
from jaxdaw.runs.task import reusing_envs
from jaxdaw.runs.training import resume, train
from jaxdaw.settings.redaction import redacted_message
from jaxdaw.settings.sources import config_from_dict
from jaxdaw.studies.sweeps.jobs import Advanced, Ended, Event, Job
from jaxdaw.studies.sweeps.sources import names_as_sources, require_same_sources

# Compiled programs are dropped after this many different ones, so that memory stays flat.
_MOST_PROGRAMS = 16


def serve() -> None:
    """Does the jobs that arrive on the connection whose file descriptor is the first argument, until `None` does."""
    threading.Thread(target=_end_with_driver, daemon=True).start()
    programs: set[object] = set()
    with (
        Connection(int(sys.argv[1])) as driver,
        reusing_envs(),
        contextlib.suppress(EOFError, OSError, KeyboardInterrupt),
    ):
        for job in iter(driver.recv, None):
            driver.send(_do(job, programs, driver.send))


def _do(job: Job, programs: set[object], send: Callable[[Event], None]) -> Ended:
    errors = {}
    inert = {}
    sources = {}
    for index, values in enumerate(job.configs):
        try:
            config = config_from_dict(values)
            with planning_on(config.device):
                plan = make_plan(config, {})
            _count_program(plan, programs)
            names = names_as_sources(plan.config, plan.task.spaces)
            if job.folder is None:
                require_trackers(plan.config)
                check_fits(plan, job.at_once)
                inert[index] = inert_in(plan, {})
                sources |= names
            else:
                require_same_sources(names, job.sources)
                _train(job, job.folder, plan, send)
        except (InputError, RunError) as error:
            errors[index] = redacted_message(str(error), values)
        except (Exception, SystemExit) as error:
            errors[index] = redacted_message(repr(error), values)
    return Ended(job.name, errors, inert=inert, sources=sources)


def _count_program(plan: Plan, programs: set[object]) -> None:
    """Adds the plan's program to those seen, and drops all compiled programs once they are too many."""
    programs.add(jax.tree.structure(plan.program))
    if len(programs) > _MOST_PROGRAMS:
        programs.clear()
        jax.clear_caches()


def _train(job: Job, folder: Path, plan: Plan, send: Callable[[Event], None]) -> None:
    def report_progress(progress: Progress) -> bool:
        """Tells the driver how far the run is, and says whether it should pause."""
        tick = progress.steps // plan.config.agent.envs
        send(Advanced(job.name, tick / plan.ticks))
        return tick >= job.until * plan.ticks and plan.evaluates_at(tick)

    def show_warning(message: object, *_: object, **__: object) -> None:
        with contextlib.suppress(OSError):  # The terminal may have closed.
            print(f"warning: {job.name}: {message}", file=sys.stderr)

    with warnings.catch_warnings(action="always", category=RunWarning):
        warnings.showwarning = show_warning
        if (folder / CONFIG).exists():
            resume(folder, callback=report_progress)
        else:
            train(plan.config, out=folder, callback=report_progress)


def _end_with_driver() -> None:
    """Ends this process when standard input closes, which it does however the driver dies."""
    os.read(0, 1)
    # Checkpoints are written atomically, so no moment is a bad one.
    os._exit(1)
