"""Opens the dataset that a config names."""

import contextlib
import dataclasses
import os
from pathlib import Path

import numpy as np

from jaxdaw.core.spaces import Spaces
from jaxdaw.datasets.dataset import Dataset
from jaxdaw.datasets.minari_store import is_minari_id, open_minari, read_minari, with_stored_names
from jaxdaw.datasets.plants.description import is_description
from jaxdaw.datasets.tables import read_table
from jaxdaw.envs.gymnasium_spaces import read_spaces
from jaxdaw.errors import InputError
from jaxdaw.policies.matching import match_spaces
from jaxdaw.policies.translated import as_found, as_trained
from jaxdaw.runs.offline.plants import read_plant_dataset
from jaxdaw.runs.offline.traces import read_by_action_names
from jaxdaw.settings.config import Config


def open_dataset(
    config: Config, spaces: Spaces | None, other: str | None = None, *, learned: str | None = None
) -> Dataset:
    """Reads it in `spaces`, or in those that it suggests itself. `other` names one in place of the config's.

    `learned` is the fingerprint of the dataset that a stored run has learned from, which must stay that dataset.
    """
    name = other or str(config.data)
    # Old rules alone do not say how a log was read, since a new run takes them on with old weights.
    if learned is not None and spaces is not None and spaces.rules < 3:
        with contextlib.suppress(InputError):
            dataset = _open(name, config, spaces, earlier=True)
            if dataset.fingerprint == learned:
                return dataset
    return _open(name, config, spaces, earlier=False)


def _open(name: str, config: Config, spaces: Spaces | None, *, earlier: bool) -> Dataset:
    is_file = os.path.isfile(name)  # noqa: PTH113
    if is_description(name):
        dataset = read_plant_dataset(Path(name), spaces)
    elif is_file and earlier:
        dataset = read_table(Path(name), config, spaces, earlier=True)
    elif is_file:
        dataset = read_by_action_names(Path(name), config, spaces)
    elif is_minari_id(name):
        dataset = _open_minari(name, spaces, earlier=earlier)
    else:
        raise InputError(f"data is {name!r}, but there is no such file, and it is no Minari id such as name-v0.")
    dataset = dataclasses.replace(dataset, held_out_share=config.held_out_share)
    if not (dataset.whole & ~dataset.held_out).any():
        remedy = "Give a longer log." if is_description(name) else "Check its episode and terminated columns."
        raise InputError(f"No step of {name} shows what followed it. {remedy}")
    return dataset


def _open_minari(name: str, spaces: Spaces | None, *, earlier: bool) -> Dataset:
    stored = open_minari(name)
    own = with_stored_names(stored, read_spaces(stored, offers_mask=False, use_masks=False))
    if spaces is None:
        return read_minari(name, stored, own, earlier=earlier)
    # A dataset has no masks.
    unmasked = dataclasses.replace(spaces, masked=False)
    match = match_spaces(own, unmasked, found_in=name, trained_in="the run")
    if match.is_exact:
        return read_minari(name, stored, spaces, earlier=earlier)
    dataset = read_minari(name, stored, match.found, earlier=earlier)
    percepts = as_trained(dataset.percepts(np.arange(len(dataset.first))), match, np)
    parts = zip(percepts.observation, spaces.observation, strict=True)
    observation = tuple(np.asarray(part, space.stored_dtype) for part, space in parts)
    action = as_found(dataset.action, match_spaces(unmasked, match.found, found_in="the run", trained_in=name), np)
    return dataclasses.replace(dataset, spaces=spaces, observation=observation, action=action)
