"""Fits a simulator to a plant's log, and stores it."""

import logging
import os
import shlex
from pathlib import Path

import numpy as np

from jaxdaw.core.spaces import Box
from jaxdaw.datasets.plants.description import read_plant
from jaxdaw.datasets.plants.durations import as_duration
from jaxdaw.datasets.plants.log import PlantLog
from jaxdaw.datasets.plants.reading import read_log
from jaxdaw.envs.simulator.caution import logged_rewards
from jaxdaw.envs.simulator.choosing import choose_shape, episode_steps, slowest_steps
from jaxdaw.envs.simulator.fitting import fit_ensemble
from jaxdaw.envs.simulator.folder import Stored, open_simulator, write_simulator
from jaxdaw.envs.simulator.record import Record, Signals
from jaxdaw.errors import InputError
from jaxdaw.runs.offline.records import record_of, signals_of, thinned
from jaxdaw.runs.systems import require_posix
from jaxdaw.settings.fields import updated
from jaxdaw.settings.simulator import Fit
from jaxdaw.studies.simulators.placing import placed

_LEAST_STEPS = 200
_LEAST_CHOOSING_STEPS = 20
_log = logging.getLogger("jaxdaw")


def fit(
    plant: str | os.PathLike | PlantLog,
    /,
    out: str | os.PathLike = "simulator",
    *,
    seed: int = 0,
    lags: int | None = None,
    units: int | None = None,
    overwrite: bool = False,
) -> Stored:
    """Fits a simulator to the log that a YAML file describes, and stores it in the folder `out`.

    That folder, or what is returned, is then an `env`. `lags` and `units` are chosen by held-out error, unless they are
    given. `overwrite` allows an earlier simulator to be replaced.
    """
    require_posix()
    settings = updated(Fit(), {"seed": seed, "lags": lags, "units": units})
    path = Path(out).expanduser()
    with placed(path, overwrite=overwrite) as folder:
        log = plant if isinstance(plant, PlantLog) else read_log(read_plant(Path(plant).expanduser()))
        for line in log.summary():
            _log.info(line)
        _fit_into(folder, log, settings)
    return open_simulator(path)


def described(simulator: Stored) -> str:
    """What was chosen, and the command that comes next."""
    lags, units = simulator.ensemble.shape
    step = simulator.signals.step_seconds
    is_tracking = simulator.signals.set_points and isinstance(simulator.signals.action_space, Box)
    command = ["jaxdaw", "train", "pid" if is_tracking else "tree-search", "--env", str(simulator.path)]
    return (
        f"The simulator has {simulator.ensemble.members} networks, with lags of {lags} and {units} hidden units.\n"
        f"Its slowest response takes {as_duration(simulator.fit['slowest_steps'] * step)}, and an episode lasts "
        f"{simulator.episode_steps:,} steps, or {as_duration(simulator.episode_steps * step)}.\n"
        f"Saved in {simulator.path}. Train in it with: {shlex.join(command)}"
    )


def _fit_into(folder: Path, log: PlantLog, settings: Fit) -> None:
    record = record_of(thinned(log))
    lags = settings.lags or log.plant.lags
    _require_enough_rows(record, lags or 1)
    seen = record.part(~record.held_out)
    signals = signals_of(log, seen)
    _require_something_to_fit(signals, seen)

    choosing = record.choosing[~record.held_out]
    choice = choose_shape(signals, seen, choosing, seed=settings.seed, lags=lags, units=settings.units)
    ensemble = fit_ensemble(signals, seen, choice.shape, seed=settings.seed)
    slowest = slowest_steps(ensemble, seen)
    figures = {
        "seed": settings.seed,
        "logged_rows": len(log),
        **choice.shape._asdict(),
        "by_lags": [each._asdict() for each in choice.by_lags],
        "by_units": [each._asdict() for each in choice.by_units],
        "stretch_steps": choice.stretch_steps,
        "slowest_steps": slowest,
    }
    steps = episode_steps(slowest, log.step, has_set_points=bool(signals.set_points))
    write_simulator(folder, record, ensemble, steps, figures)


def _require_enough_rows(record: Record, lags: int) -> None:
    """Each use of the rows must have steps that follow `lags` others."""
    parts = [record.part(rows) for rows in (record.choosing, record.held_out, ~record.held_out)]
    *small, seen = (len(part.starts(lags, steps=1)) for part in parts)
    if seen < _LEAST_STEPS or min(small) < _LEAST_CHOOSING_STEPS:
        remedy = "Give a longer log, or one with fewer gaps" + (", or lower the lags." if lags > 1 else ".")
        raise InputError(
            f"The log is too short to fit a simulator to. Of its {record.rows:,} rows, {seen:,} can be learned from "
            f"with lags of {lags}, and {min(small):,} checked on, where {_LEAST_STEPS} and {_LEAST_CHOOSING_STEPS} "
            f"are needed. {remedy}"
        )


def _require_something_to_fit(signals: Signals, seen: Record) -> None:
    if not len(logged_rewards(signals, seen)):
        raise InputError(f"The reward {signals.reward!r} is not a finite number at any row of the log. Mend it.")
    if not np.ptp(seen.states, axis=0).any():
        raise InputError(f"No state ever changes in this log. Check the tags of {', '.join(signals.states)}.")
