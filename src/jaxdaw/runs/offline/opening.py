"""A config's log, read in the spaces of its environment if it has one."""

import dataclasses
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxdaw.core.spaces import Spaces
from jaxdaw.datasets.dataset import Dataset
from jaxdaw.datasets.minari_store import is_minari_id, open_minari, read_minari
from jaxdaw.datasets.tables import read_table
from jaxdaw.envs.gymnasium_spaces import read_spaces
from jaxdaw.errors import InputError
from jaxdaw.runs.evaluation.fitting import require_fit
from jaxdaw.runs.evaluation.trace import named_features
from jaxdaw.runs.storage.checkpoint import latest_checkpoint
from jaxdaw.runs.storage.names import CHECKPOINTS
from jaxdaw.settings.config import Config


@dataclass(frozen=True)
class NoEnv:
    """Stands where the environment would, in a run that has only a log."""

    name: str
    spaces: Spaces
    problems: tuple = ()


def data_name(given: Any) -> Any:
    """A file by its whole path, so that `resume` finds it from any folder."""
    if isinstance(given, str | os.PathLike) and os.path.isfile(path := Path(given).expanduser()):  # noqa: PTH113
        return str(path.resolve())
    return os.fspath(given) if isinstance(given, os.PathLike) else given


def spaces_of_run(path: str | None) -> Spaces | None:
    """Those of a teacher or of inherited weights, which a log with no environment must then be read in."""
    folder = Path(path or "").expanduser() / CHECKPOINTS
    checkpoint = latest_checkpoint(folder, with_states=False) if path and folder.is_dir() else None
    return checkpoint and dataclasses.replace(checkpoint.spaces, info_names=())


def open_dataset(config: Config, spaces: Spaces | None, other: str | None = None) -> Dataset:
    name = other or str(config.data)
    if os.path.isfile(name):  # noqa: PTH113
        names = spaces and list(named_features(spaces, largest_image=spaces.size).values())
        dataset = read_table(Path(name), config, spaces, names)
    elif is_minari_id(name):
        stored = open_minari(name)
        own = read_spaces(stored, offers_mask=False, use_masks=False)
        if spaces is not None:
            require_fit(NoEnv(name, own), dataclasses.replace(spaces, masked=False), "the run")
        dataset = read_minari(name, stored, spaces or own)
    else:
        raise InputError(f"data is {name!r}, but there is no such file, and it is no Minari id such as name-v0.")
    dataset = dataclasses.replace(dataset, held_out_share=config.held_out_share)
    if not (dataset.whole & ~dataset.held_out).any():
        raise InputError(f"No step of {name} shows what followed it. Check its episode and terminated columns.")
    return dataset
