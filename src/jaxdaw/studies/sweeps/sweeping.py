"""Starts or continues a sweep. All checks come before its folder is touched."""

import contextlib
import dataclasses
import os
from pathlib import Path
from typing import Any

from jaxdaw.core.cores import core_count
from jaxdaw.errors import InputError, Interrupted, RunError
from jaxdaw.runs.signals import stop_requests
from jaxdaw.runs.storage.files import write_atomically, write_json
from jaxdaw.runs.storage.folder import Folder
from jaxdaw.runs.storage.names import BEST, POINTS, SWEEP
from jaxdaw.runs.systems import require_posix
from jaxdaw.settings.fields import convert, dotted
from jaxdaw.settings.figures import Figures
from jaxdaw.settings.migrations import SWEEPS
from jaxdaw.settings.sweeps import Sweep, read_sweep
from jaxdaw.studies.findings import Findings
from jaxdaw.studies.methods import setting_called
from jaxdaw.studies.reporting import write_for_paper
from jaxdaw.studies.sweeps.cluster import Cluster
from jaxdaw.studies.sweeps.driver import Dispatcher, SweepCallback
from jaxdaw.studies.sweeps.grid import Grid
from jaxdaw.studies.sweeps.jobs import Runner
from jaxdaw.studies.sweeps.points import Schedule
from jaxdaw.studies.sweeps.search import Search
from jaxdaw.studies.sweeps.sources import record_sources, recorded_sources, require_same_sources, sources_of
from jaxdaw.studies.sweeps.stored import continued, record_of
from jaxdaw.studies.sweeps.workers import Workers
from jaxdaw.studies.tables import as_csv

_FIGURES = "figures"
_LEAST_GPUS = 0.0001
_MOST_OF_A_RESOURCE = 1024
_STOPPED = "Stopped. The same command continues the sweep."


@dataclasses.dataclass(frozen=True)
class Study:
    """The results of a sweep."""

    path: Path
    rows: list[dict[str, Any]] = dataclasses.field(repr=False)
    """Each point's folder name, own settings, mean score, seconds and status. A search's winner comes last."""
    best: Path | None
    """The config of a search's winner."""
    figures: Path | None = None
    """The folder of figures and tables, if the sweep file asks for them."""
    _wanted: Figures = dataclasses.field(default_factory=Figures, repr=False)

    def tidy(self) -> list[dict[str, Any]]:
        """Returns a row for each point, seed and step, with the settings that were varied and all that was logged."""
        return Findings.of([self.path], {}, self._wanted).tidy()


def sweep(
    file: str | os.PathLike,
    /,
    *,
    out: str | os.PathLike | None = None,
    workers: int | None = None,
    ray: str | None = None,
    cpus: int | None = None,
    gpus: float = 0,
    callback: SweepCallback | None = None,
    overwrite: bool = False,
) -> Study:
    """Trains the points of a sweep file, or those that `out` still lacks. `out` is by default `runs/` and its name.

    `workers` is a number of local processes, and `ray` the address of a cluster. `cpus` and `gpus` are for each
    point. `callback` gets a `SweepProgress`, and stops the sweep by returning `True`. `overwrite` lets the
    file's `figures` replace files that were edited.
    """
    require_posix()
    given = read_sweep(Path(file).expanduser())
    folder = Path("runs", given.path.stem) if out is None else Path(out).expanduser()
    record = record_of(given)
    spec = continued(given, folder)
    schedule = _schedule(spec, folder)
    _check_panels(given.figures, schedule)
    sources = sources_of(schedule.all_configs())
    require_same_sources(sources, recorded_sources(folder))
    with stop_requests() as stop, contextlib.ExitStack() as cleanup:
        runner = cleanup.enter_context(contextlib.closing(_runner(workers=workers, ray=ray, cpus=cpus, gpus=gpus)))
        dispatcher = Dispatcher(spec, schedule, runner, stop, sources)
        dispatcher.check()
        if stop.is_set():
            raise Interrupted(_STOPPED)
        cleanup.enter_context(Folder.create(folder, "").locked())
        # Another command may have taken the folder while the points were checked.
        continued(given, folder)
        recorded = recorded_sources(folder)
        require_same_sources(dispatcher.sources, recorded)
        try:
            if not (folder / SWEEP).exists():
                write_json(folder / SWEEP, SWEEPS.stamp | record)
            record_sources(folder, recorded | dispatcher.sources)
            dispatcher.run(folder, callback)
            rows = schedule.rows()
            write_atomically(folder / POINTS, as_csv(rows))
        except OSError as error:
            raise RunError(
                f"Cannot write {error.filename or folder}: {error.strerror}. Finished points are whole."
            ) from error
        if stop.is_set():
            raise Interrupted(_STOPPED)
        best = folder / BEST
        study = Study(folder, rows, best if best.exists() else None, _wanted=given.figures or Figures())
    if given.figures is None or all(row["seconds"] is None for row in rows):
        return study
    try:
        write_for_paper(folder, folder / _FIGURES, given.figures, overwrite=overwrite)
    except InputError as error:
        raise InputError(f"{error} The points are trained, so the same command will only draw.") from None
    return dataclasses.replace(study, figures=folder / _FIGURES)


def _schedule(spec: Sweep, folder: Path) -> Schedule:
    if spec.search:
        return Search(spec, folder.absolute())
    grid = Grid(spec, folder.absolute())
    if not (folder / SWEEP).exists():
        grid.refuse_other_runs()
    return grid


def _check_panels(figures: Figures | None, schedule: Schedule) -> None:
    for name in figures.panels if figures else ():
        setting_called(name, (setting for config in schedule.all_configs() for setting, _ in dotted(config.as_dict())))


def _runner(*, workers: Any, ray: str | None, cpus: Any, gpus: Any) -> Runner:
    workers = convert(int | None, workers, "workers")
    cpus = convert(int | None, cpus, "cpus")
    gpus = convert(float, gpus, "gpus")
    _check_amount("workers", workers, least=1)
    _check_amount("cpus", cpus, least=1)
    _check_amount("gpus", gpus, least=0)
    if 0 < gpus < _LEAST_GPUS or (gpus > 1 and gpus % 1 != 0):
        raise InputError(f"gpus is {gpus}, but Ray needs a whole number, or a fraction from {_LEAST_GPUS} to 1.")

    if ray is not None:
        if workers is not None:
            raise InputError("Give workers or ray, not both.")
        return Cluster(ray, cpus=1 if cpus is None else cpus, gpus=gpus)
    if gpus:
        raise InputError("gpus is what a point asks of a Ray cluster. On this machine, set `device` in the sweep file.")
    if workers is None:
        workers = 1
    if cpus is None:
        cpus = max(core_count() // workers, 1)
    return Workers(workers, cpus)


def _check_amount(name: str, amount: float | None, *, least: int) -> None:
    if amount is not None and not least <= amount <= _MOST_OF_A_RESOURCE:
        raise InputError(f"{name} is {amount}, but must be from {least} to {_MOST_OF_A_RESOURCE}.")
