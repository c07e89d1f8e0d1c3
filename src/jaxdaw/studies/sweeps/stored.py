"""Records what a sweep began with, and checks that a sweep file may continue what is in a folder."""

import dataclasses
import json
import warnings
from pathlib import Path
from typing import Any

from jaxdaw.errors import InputError, RunWarning
from jaxdaw.runs.storage.names import BEST, CONFIG, POINTS, STUDY, SWEEP
from jaxdaw.settings.fields import plain
from jaxdaw.settings.migrations import CONFIGS, RENAMED_SETTINGS, SWEEPS, upgraded_config
from jaxdaw.settings.sources import config_from_dict
from jaxdaw.settings.sweeps import Budget, Range, Sweep


def record_of(sweep: Sweep) -> dict[str, Any]:
    """Returns all that decides a sweep's points, as `sweep.json` holds it."""
    search = {}
    for key, options in sweep.search.items():
        search[key] = dataclasses.asdict(options) if isinstance(options, Range) else options
    record = {
        "settings": sweep.fixed | _budget_settings(sweep.budget),
        "grid": [list(grid.items()) for grid in sweep.grids],
        "search": search,
        "base": {name: sweep.base(name).as_dict() for name in sweep.bases()},
    }
    return json.loads(json.dumps(record, default=str))


def continued(sweep: Sweep, folder: Path) -> Sweep:
    """Returns the sweep as it goes on in `folder`, or refuses if that holds anything else.

    A sweep keeps the bases and the names of settings that it began with, since another release may have others.
    """
    path = folder / SWEEP
    if not path.exists():
        _refuse_other_content(folder)
        return sweep
    try:
        stamped = json.loads(path.read_bytes())
        stored = SWEEPS.upgraded(stamped, path)
        stored["settings"] = _budget_settings(Budget()) | stored["settings"]
        bases = {name: config_from_dict(values) for name, values in stored["base"].items()}
        sweep = sweep.continuing(stored)
        record = record_of(sweep)
        changed = [part for part in ("settings", "grid", "search") if stored[part] != record[part]]
        bases_agree = all(
            _agrees(_as_listed(values), record["base"].get(name)) for name, values in stored["base"].items()
        )
    except InputError:
        raise
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        raise InputError(f"{path} is damaged. Delete it and {POINTS}, if the sweep file is unchanged.") from None

    if not bases_agree:
        # Within one release and format, only the user can have changed a base.
        if changed or all(CONFIGS.stamp.items() <= values.items() for values in stored["base"].values()):
            changed.append("base")
        else:
            message = f"The sweep's base has changed since {folder} began, so it goes on with the one in {SWEEP}."
            warnings.warn(message, RunWarning, stacklevel=3)
    if changed:
        raise InputError(
            f"The sweep file no longer matches {folder}: they differ in {' and '.join(changed)}. Put back what "
            f"{path} records, or choose another folder with --out."
        )
    return dataclasses.replace(sweep, loaded_bases=sweep.loaded_bases | bases)


def _budget_settings(budget: Budget) -> dict[str, Any]:
    # The number of trials is left out, so that a search can be extended.
    return {name: value for name, value in plain(budget).items() if name != "trials"}


def _refuse_other_content(folder: Path) -> None:
    for name in (CONFIG, POINTS, BEST, STUDY):
        if (folder / name).exists():
            raise InputError(f"{folder / name} exists, but is not of a sweep. Choose another folder with --out.")


def _as_listed(stored: dict[str, Any]) -> dict[str, Any]:
    """Returns a stored config under today's names, but without the settings that a migration adds."""
    new_names = RENAMED_SETTINGS.get(stored["agent"]["name"], {}).values()

    def pruned(upgraded: Any, listed: Any) -> Any:
        if not isinstance(upgraded, dict) or not isinstance(listed, dict):
            return upgraded
        names = [name for name in upgraded if name in listed or name in new_names]
        return {name: pruned(upgraded[name], listed.get(name)) for name in names}

    return pruned(upgraded_config(stored), stored)


def _agrees(stored: Any, current: Any) -> bool:
    """Compares two configs. Settings that were added since do not count, and nor does where environments step."""
    if not isinstance(stored, dict) or not isinstance(current, dict):
        return stored == current
    if stored.get("env_options") != current.get("env_options"):
        return False
    names = stored.keys() - {*SWEEPS.stamp, "env_options", "env_workers"}
    return all(_agrees(stored[name], current.get(name)) for name in names)
