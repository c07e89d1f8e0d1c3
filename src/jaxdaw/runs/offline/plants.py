"""Makes a dataset of a plant's log. An observation has the states, the disturbances and the hour, and no outcome."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, Shaped

from jaxdaw.core.naming import all_feature_names, component_names, has_own_names
from jaxdaw.core.spaces import Box, Choices, Spaces
from jaxdaw.datasets.dataset import Dataset
from jaxdaw.datasets.plants.description import HOUR
from jaxdaw.datasets.plants.log import Column, PlantLog, local_time
from jaxdaw.datasets.plants.reading import read_plant_log
from jaxdaw.datasets.plants.row_sample import RowSample
from jaxdaw.envs.simulator.record import held_out_rows
from jaxdaw.errors import InputError
from jaxdaw.settings.expressions import parse_expression
from jaxdaw.settings.limits import parse_limit

# A sample of a dataset is of whole episodes, so they must be many.
_EPISODE_ROWS = 1000


def read_plant_dataset(path: Path, spaces: Spaces | None) -> Dataset:
    """Reads it in `spaces`, or in those that the log suggests. The rows that a verdict judges on are held out."""
    log = read_plant_log(path)
    if spaces is None:
        spaces = _spaces_of(log)
    held_out = held_out_rows(len(log))
    first = log.first | np.diff(held_out, prepend=False)
    first[::_EPISODE_ROWS] = True
    # An episode's last row only shows where the step before it led.
    acted = ~np.roll(first, -1)
    is_measured = log.measured(log.plant.names).all(axis=1)
    reward = _rewards(log, path)
    penalty, notes = _penalties(log, reward[~held_out])
    state = next(iter(log.plant.states))
    return Dataset(
        name=path.name,
        spaces=spaces,
        observation=_observation(log, spaces, path),
        action=_actions(log, spaces, path),
        reward=np.where(acted, reward, 0),
        terminated=np.zeros_like(first),
        first=first,
        acted=acted,
        whole=acted & is_measured & np.roll(log.measured(log.plant.states).all(axis=1), -1),
        notes=(*log.summary(), *notes),
        given_held_out=held_out,
        penalty=penalty,
        row_sample=RowSample.of(state, log.times[~held_out].astype(np.int64) / 1000, log.values[state][~held_out]),
    )


def _features(log: PlantLog) -> tuple[str, ...]:
    return (*log.plant.states, *log.plant.disturbances, HOUR)


def _spaces_of(log: PlantLog) -> Spaces:
    names = _features(log)
    observation = Box((len(names),), "float32", low=(-math.inf,), high=(math.inf,))
    return Spaces((observation,), ((),), log.action_space, feature_names=names, action_names=log.action_names)


def _rewards(log: PlantLog, path: Path) -> Column:
    with np.errstate(all="ignore"):
        rewards = np.full(len(log), parse_expression(log.plant.reward, "reward").value(log.columns, np), np.float32)
    for row in np.flatnonzero(~np.isfinite(rewards))[:1]:
        raise InputError(
            f"{path}: the reward {log.plant.reward!r} is {rewards[row]} at "
            f"{local_time(log.times[row], log.plant.time_zone)}. Write one that is finite in every row."
        )
    return rewards


def _penalties(log: PlantLog, rewards: Float[np.ndarray, " seen"]) -> tuple[Column, list[str]]:
    """A step outside a limit pays the whole range of the rewards, so that it is no better than any step inside."""
    is_broken = np.zeros(len(log), bool)
    notes = []
    for limit in map(parse_limit, log.plant.limits):
        if limit.sums:
            notes.append(f"The limit {limit.text} is on an episode's total, which an agent cannot learn from a log.")
            continue
        with np.errstate(all="ignore"):
            breaks = limit.excess(log.columns, np) > 0
        is_broken |= breaks
        notes.append(f"The limit {limit.text} is broken at {np.mean(breaks):.1%} of the steps, which pay a penalty.")
    return np.float32(np.ptp(rewards) or 1) * is_broken, notes


def _observation(log: PlantLog, spaces: Spaces, path: Path) -> tuple[np.ndarray, ...]:
    known = _features(log)
    names = all_feature_names(spaces) if has_own_names(spaces) else known
    if len(names) != spaces.size or not set(names) <= set(known):
        raise InputError(
            f"The policy sees {', '.join(all_feature_names(spaces)):.400}, but what {path} knows before an action is "
            f"{', '.join(known)}. Give the states and disturbances the policy's names."
        )
    ends = np.cumsum([math.prod(space.shape) for space in spaces.observation])
    parts = zip(np.split(log.matrix(names), ends[:-1], axis=1), spaces.observation, strict=True)
    return tuple(part.reshape(-1, *space.shape).astype(space.stored_dtype, copy=False) for part, space in parts)


def _actions(log: PlantLog, spaces: Spaces, path: Path) -> Shaped[np.ndarray, "rows size"]:
    """The actions as an agent gives them. Components and words are matched by name, where the spaces have names."""
    space = spaces.action
    names = list(log.plant.actions)
    wanted = component_names(spaces)
    if len(names) != math.prod(space.shape) or (len(wanted) > 1 and set(wanted) != set(names)):
        raise InputError(
            f"{path} has the actions {', '.join(names)}, but the policy has "
            f"{', '.join(wanted) or math.prod(space.shape)}. Give the description the policy's actions."
        )
    if len(wanted) > 1:
        names = list(wanted)
    if not isinstance(space, Choices):
        amounts: Any = log.matrix(names)
        return np.asarray(space.to_agent(amounts), np.float32)
    has_words = len(spaces.action_names) == spaces.mask_size
    words = np.split(np.array(spaces.action_names if has_words else (), object), np.cumsum(space.sizes)[:-1])
    components = zip(names, space.values, words, strict=True)
    return np.stack([_choices(log, name, values, list(own), path) for name, values, own in components], axis=1)


def _choices(log: PlantLog, name: str, values: Sequence[float], words: list[str], path: Path) -> np.ndarray:
    """Each row's place among the policy's choices."""
    logged = np.unique(log.values[name])
    if name in log.words and words:
        taken = [log.words[name][int(value)].casefold() for value in logged]
        offered = [word.casefold() for word in words]
    else:
        taken = logged.tolist()
        offered = np.array(values, np.float32).tolist()
    if lacking := [choice for choice in taken if choice not in offered]:
        raise InputError(
            f"In the log of {path}, {name} is {lacking[0]!r}, but the policy chooses from {offered!s:.200}. "
            "List it under `bad_values` to leave those rows out."
        )
    return np.array([offered.index(choice) for choice in taken], np.int32)[np.searchsorted(logged, log.values[name])]
