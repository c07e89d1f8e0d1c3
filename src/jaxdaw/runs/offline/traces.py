"""Reads a table by the names of its actions, which a trace keeps in its legend, since its columns hold only numbers."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from jaxdaw.core.naming import component_names
from jaxdaw.core.spaces import Choices, Spaces
from jaxdaw.datasets.dataset import Dataset
from jaxdaw.datasets.tables import read_table
from jaxdaw.policies.matching import match_spaces, order_of_components
from jaxdaw.policies.translated import as_found
from jaxdaw.runs.evaluation.trace import action_columns, traced_actions
from jaxdaw.settings.config import Config


def read_by_action_names(path: Path, config: Config, spaces: Spaces | None) -> Dataset:
    """If either side has no names, or the user has put the action's columns in another order, places decide."""
    traced = traced_actions(path)
    is_rearranged = traced is not None and list(config.columns.action) not in ([], action_columns(traced))
    if traced is None or is_rearranged or (spaces is not None and not spaces.action_names):
        return read_table(path, config, spaces, earlier=False)
    if spaces is None:
        return _with_names(read_table(path, config, None, earlier=False), traced)
    if component_names(traced):
        order = order_of_components(traced, spaces, found_in=path.name, trained_in="the run")
        names = action_columns(traced)
        columns = dataclasses.replace(config.columns, action=tuple(names[place] for place in order))
        return read_table(path, dataclasses.replace(config, columns=columns), spaces, earlier=False)
    # A dataset has no masks.
    unmasked = dataclasses.replace(spaces, masked=False)
    own = dataclasses.replace(unmasked, action=traced.action, action_names=traced.action_names)
    match_spaces(own, unmasked, found_in=path.name, trained_in="the run")
    dataset = read_table(path, config, own, earlier=False)
    action = as_found(dataset.action, match_spaces(unmasked, own, found_in="the run", trained_in=path.name), np)
    return dataclasses.replace(dataset, spaces=spaces, action=action)


def _with_names(dataset: Dataset, traced: Spaces) -> Dataset:
    """Names of choices need the space that they are of, since the trace may lack some of its values."""
    spaces = dataclasses.replace(dataset.spaces, action_names=traced.action_names)
    if component_names(traced):
        return dataclasses.replace(dataset, spaces=spaces)
    if not isinstance(spaces.action, Choices):
        return dataset
    action: Any = dataset.action
    raw = spaces.action.from_agent(action).reshape(action.shape)
    spaces = dataclasses.replace(spaces, action=traced.action)
    return dataclasses.replace(dataset, spaces=spaces, action=traced.action.to_agent(raw))
