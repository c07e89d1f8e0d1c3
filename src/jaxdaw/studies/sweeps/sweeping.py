"""Starting and continuing a sweep. All checks come before the folder is touched."""

import contextlib
import dataclasses
import json
import os
import warnings
from pathlib import Path
from typing import Any

from jaxdaw.core.cores import core_count
from jaxdaw.errors import InputError, Interrupted, RunError, RunWarning
from jaxdaw.runs.signals import stop_requests
from jaxdaw.runs.storage.edits import FIXED, edits
from jaxdaw.runs.storage.files import write_atomically, write_json
from jaxdaw.runs.storage.folder import Folder
from jaxdaw.runs.storage.names import BEST, CONFIG, POINTS, STUDY, SWEEP
from jaxdaw.runs.systems import require_posix
from jaxdaw.settings.fields import convert, plain
from jaxdaw.settings.migrations import SWEEPS
from jaxdaw.settings.sources import config_from_dict
from jaxdaw.settings.sweeps import Budget, Sweep, read_sweep
from jaxdaw.studies.sweeps.cluster import Cluster
from jaxdaw.studies.sweeps.driver import Dispatcher, SweepCallback
from jaxdaw.studies.sweeps.grid import Grid
from jaxdaw.studies.sweeps.jobs import Runner
from jaxdaw.studies.sweeps.search import Search
from jaxdaw.studies.sweeps.workers import Workers
from jaxdaw.studies.tables import as_csv

_LEAST_GPUS = 0.0001


@dataclasses.dataclass(frozen=True)
class Study:
    path: Path
    rows: list[dict[str, Any]] = dataclasses.field(repr=False)
    """Each point's folder name, own settings, mean score, seconds and status. A search's winner comes last."""
    best: Path | None
    """The config of a search's winner."""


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
) -> Study:
    """Trains the points of a sweep file, or those that `out` still lacks. `out` is by default `runs/` and its name.

    `workers` is a number of local processes, and `ray` the address of a cluster. `cpus` and `gpus` are for each
    point. `callback` gets a `SweepProgress`, and stops the sweep by returning `True`.
    """
    require_posix()
    spec = read_sweep(Path(file).expanduser())
    path = Path("runs", spec.path.stem) if out is None else Path(out).expanduser()
    record = _record(spec)
    _continue_stored(spec, path, record)
    schedule = (Search if spec.search else Grid)(spec, path.absolute())
    if isinstance(schedule, Grid) and not (path / SWEEP).exists():
        _require_own_points(schedule)
    with contextlib.ExitStack() as cleanup:
        stop = cleanup.enter_context(stop_requests())
        runner = _runner(workers, ray, cpus, gpus)
        driver = Dispatcher(spec, schedule, cleanup.enter_context(contextlib.closing(runner)), stop)
        driver.check()
        if not stop.is_set():
            cleanup.enter_context(Folder.create(path, "").locked())
            _continue_stored(spec, path, record)
            try:
                if not (path / SWEEP).exists():
                    write_json(path / SWEEP, SWEEPS.stamp | record)
                driver.run(path, callback)
                write_atomically(path / POINTS, as_csv(rows := schedule.rows()))
            except OSError as error:
                raise RunError(
                    f"Cannot write {error.filename or path}: {error.strerror}. Finished points are whole."
                ) from error
            if not stop.is_set():
                return Study(path, rows, path / BEST if (path / BEST).exists() else None)
    raise Interrupted("Stopped. The same command continues the sweep.")


def _runner(workers: Any, ray: str | None, cpus: Any, gpus: Any) -> Runner:
    workers, cpus = (convert(int | None, value, name) for name, value in (("workers", workers), ("cpus", cpus)))
    gpus = convert(float, gpus, "gpus")
    for name, value, least in (("workers", workers, 1), ("cpus", cpus, 1), ("gpus", gpus, 0)):
        if value is not None and not least <= value <= 1024:
            raise InputError(f"{name} is {value}, but must be from {least} to 1024.")
    if 0 < gpus < _LEAST_GPUS or (gpus > 1 and gpus % 1):
        raise InputError(f"gpus is {gpus}, but Ray needs a whole number, or a fraction from {_LEAST_GPUS} to 1.")
    if ray is not None and workers is not None:
        raise InputError("Give workers or ray, not both.")
    if ray is not None:
        return Cluster(ray, cpus or 1, gpus)
    if gpus:
        raise InputError("gpus is what a point asks of a Ray cluster. On this machine, set `device` in the sweep file.")
    return Workers(workers or 1, cpus or max(core_count() // (workers or 1), 1))


def _record(spec: Sweep) -> dict[str, Any]:
    """All that decides the points. The number of trials is left out, so that a search can be extended."""
    search = {key: x if isinstance(x, list) else dataclasses.asdict(x) for key, x in spec.search.items()}
    bases = {name: spec.base(name).as_dict() for name in spec.bases()}
    grids, settings = [list(grid.items()) for grid in spec.grids], spec.fixed | _budget(spec.budget)
    return json.loads(json.dumps({"settings": settings, "grid": grids, "search": search, "base": bases}, default=str))


def _budget(budget: Budget) -> dict[str, Any]:
    return {name: value for name, value in plain(budget).items() if name != "trials"}


def _agrees(stored: Any, now: Any) -> bool:
    """Settings that were added since do not count, and nor does where environments are stepped."""
    if not isinstance(stored, dict) or not isinstance(now, dict):
        return stored == now
    settings = stored.keys() - {*SWEEPS.stamp, "env_options", "env_workers"}
    return stored.get("env_options") == now.get("env_options") and all(_agrees(stored[k], now.get(k)) for k in settings)


def _require_own_points(grid: Grid) -> None:
    """With no record of the sweep, a run under a point's name may be another's."""
    for folder, config in grid.configs.items():
        if (folder / CONFIG).exists() and (found := edits(Folder(folder).read_config(), config, FIXED)):
            raise InputError(
                f"{folder} holds a run whose {found[0].name} is not this point's. Choose another folder with --out."
            )


def _continue_stored(spec: Sweep, path: Path, record: dict[str, Any]) -> None:
    """A sweep keeps the bases that it began with, since another release may have other presets and settings."""
    if not (path / SWEEP).exists():
        for name in [name for name in (CONFIG, POINTS, BEST, STUDY) if (path / name).exists()]:
            raise InputError(f"{path / name} exists, but is not of a sweep. Choose another folder with --out.")
        return
    try:
        raw = json.loads((path / SWEEP).read_bytes())
        stored = SWEEPS.upgraded(raw, path / SWEEP)
        spec.loaded_bases.update({name: config_from_dict(values) for name, values in stored["base"].items()})
        stored["settings"] = _budget(Budget()) | stored["settings"]
        changed = [part for part in record if part != "base" and stored[part] != record[part]]
        if not all(_agrees(values, record["base"].get(name)) for name, values in stored["base"].items()):
            if raw.get("release") == SWEEPS.stamp["release"] or changed:
                changed.append("base")
            else:
                message = f"The sweep's base has changed since {path} began, so it goes on with the one in {SWEEP}."
                warnings.warn(message, RunWarning, stacklevel=3)
    except InputError:
        raise
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        raise InputError(
            f"{path / SWEEP} is damaged. Delete it and {POINTS}, if the sweep file is unchanged."
        ) from None
    if changed:
        raise InputError(
            f"The sweep file no longer matches {path}: they differ in {' and '.join(changed)}. Put back what "
            f"{path / SWEEP} records, or choose another folder with --out."
        )
