"""Fits a simulator to a plant's log, and stores it."""

import logging
import os
import shlex
from pathlib import Path

from jaxdaw.core.spaces import Box
from jaxdaw.datasets.plants.durations import roughly
from jaxdaw.datasets.plants.log import PlantLog
from jaxdaw.datasets.plants.reading import read_plant_log
from jaxdaw.envs.simulator.choosing import episode_steps
from jaxdaw.envs.simulator.folder import Stored, open_simulator, write_simulator
from jaxdaw.errors import printable
from jaxdaw.runs.systems import require_posix
from jaxdaw.runs.verdicts.fitting import fit_plant
from jaxdaw.runs.verdicts.hearing import Hearing
from jaxdaw.runs.verdicts.panel import write_panel
from jaxdaw.settings.fields import updated
from jaxdaw.settings.simulator import Fit
from jaxdaw.studies.simulators.page import PAGE, fit_page
from jaxdaw.studies.simulators.placing import placed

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
        log = plant if isinstance(plant, PlantLog) else read_plant_log(plant)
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
    slowest = simulator.fit["slowest_steps"]
    is_cut = simulator.episode_steps < episode_steps(slowest, step, has_set_points=bool(simulator.signals.set_points))
    drift = " A longer one would drift from what the log shows." if is_cut else ""
    return (
        f"The simulator has {simulator.ensemble.members} networks, with lags of {lags} and {units} hidden units.\n"
        f"Its slowest response takes {roughly(slowest * step)}, and an episode lasts "
        f"{simulator.episode_steps:,} steps, or {roughly(simulator.episode_steps * step)}.{drift}\n"
        f"Saved in {simulator.path}. See {simulator.path / PAGE}, and train in it with: {shlex.join(command)}"
    )


def _fit_into(folder: Path, log: PlantLog, settings: Fit) -> None:
    choice, ensemble, slowest, panel = fit_plant(log, seed=settings.seed, lags=settings.lags, units=settings.units)
    figures = {
        "seed": settings.seed,
        "logged_rows": len(log),
        **choice.shape._asdict(),
        "by_lags": [each._asdict() for each in choice.by_lags],
        "by_units": [each._asdict() for each in choice.by_units],
        "stretch_steps": choice.stretch_steps,
        "slowest_steps": slowest,
    }
    write_simulator(folder, panel.record, ensemble, panel.episode_steps, figures)
    write_panel(panel, folder)
    hearing = Hearing(panel)
    (folder / PAGE).write_text(fit_page(open_simulator(folder), log, hearing), encoding="utf-8", errors="replace")
    _log.info(printable(" ".join(hearing.outlook)))
