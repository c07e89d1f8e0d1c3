"""Opens the dataset that a config names."""

import dataclasses
import os
from pathlib import Path

from jaxdaw.core.naming import named_features
from jaxdaw.core.spaces import Spaces
from jaxdaw.datasets.dataset import Dataset
from jaxdaw.datasets.minari_store import is_minari_id, open_minari, read_minari
from jaxdaw.datasets.tables import read_table
from jaxdaw.envs.gymnasium_spaces import read_spaces
from jaxdaw.errors import InputError
from jaxdaw.policies.matching import match_spaces
from jaxdaw.settings.config import Config


def open_dataset(config: Config, spaces: Spaces | None, other: str | None = None) -> Dataset:
    """Reads it in `spaces`, or in those that it suggests itself. `other` names one in place of the config's."""
    name = other or str(config.data)
    if os.path.isfile(name):  # noqa: PTH113
        dataset = _open_table(Path(name), config, spaces)
    elif is_minari_id(name):
        dataset = _open_minari(name, spaces)
    else:
        raise InputError(f"data is {name!r}, but there is no such file, and it is no Minari id such as name-v0.")
    dataset = dataclasses.replace(dataset, held_out_share=config.held_out_share)
    if not (dataset.whole & ~dataset.held_out).any():
        raise InputError(f"No step of {name} shows what followed it. Check its episode and terminated columns.")
    return dataset


def _open_table(path: Path, config: Config, spaces: Spaces | None) -> Dataset:
    if spaces is None:
        return read_table(path, config, None, None)
    return read_table(path, config, spaces, list(named_features(spaces, largest_image=spaces.size).values()))


def _open_minari(name: str, spaces: Spaces | None) -> Dataset:
    stored = open_minari(name)
    own = read_spaces(stored, offers_mask=False, use_masks=False)
    if spaces is None:
        return read_minari(name, stored, own)
    # A dataset has neither masks nor names, so a match is always exact.
    match_spaces(own, dataclasses.replace(spaces, masked=False), found_in=name, trained_in="the run")
    return read_minari(name, stored, spaces)
