"""Reads and writes datasets in Minari's local store. Nothing is downloaded."""

import functools
import math
import operator
import re
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium
import jax
import numpy as np

from jaxdaw.core.spaces import Box, Choices, Space, Spaces
from jaxdaw.datasets.dataset import Dataset
from jaxdaw.errors import InputError, import_extra


class Episode(NamedTuple):
    """An episode to be written. Its observations are flattened, and there is one more of them than of actions."""

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    terminated: bool
    truncated: bool


class _Rows(NamedTuple):
    """An episode that has been read, with a row for each observation. The fields are those of `Dataset`."""

    observation: tuple[np.ndarray, ...]
    action: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    first: np.ndarray
    acted: np.ndarray


def is_minari_id(name: str) -> bool:
    return re.fullmatch(r"([-\w]+/)*[-\w]+-v\d+", name) is not None


def open_minari(name: str) -> Any:
    try:
        return _minari().load_dataset(name)
    except FileNotFoundError:
        raise InputError(
            f"Minari has no local dataset {name}. `minari download {name}` fetches a public one."
        ) from None
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read the Minari dataset {name}: {error}") from None


def read_minari(name: str, stored: Any, spaces: Spaces) -> Dataset:
    """Makes a dataset from `stored`, which `open_minari` returned."""
    episodes = [_read_episode(name, episode, spaces) for episode in stored.iterate_episodes() if len(episode)]
    if not episodes:
        raise InputError(f"The Minari dataset {name} has no steps.")
    rows = jax.tree.map(lambda *parts: np.concatenate(parts), *episodes)
    return Dataset(
        name=name,
        spaces=spaces,
        observation=rows.observation,
        action=rows.action,
        reward=rows.reward,
        terminated=rows.terminated,
        first=rows.first,
        acted=rows.acted,
        whole=rows.acted,
    )


def require_unused(name: str) -> None:
    if name in _minari().list_local_datasets():
        raise InputError(f"Minari already has a dataset {name}. Raise its version, or delete it.")


def write_minari(name: str, spaces: Spaces, episodes: Sequence[Episode]) -> None:
    """Stores `episodes` as a new local dataset."""
    observation_spaces: Any = tuple(_as_gymnasium(space) for space in spaces.observation)
    with warnings.catch_warnings():
        # It asks for an author, a link and an environment, which a trace does not have.
        warnings.simplefilter("ignore", UserWarning)
        _minari().create_dataset_from_buffers(
            name,
            [_episode_buffer(episode, spaces) for episode in episodes],
            observation_space=_joined(spaces.nest(observation_spaces)),
            action_space=_as_gymnasium(spaces.action),
            jpeg_encoding=False,
        )


def _minari(module: str = "") -> Any:
    name = f"minari.{module}" if module else "minari"
    return import_extra(name, "minari", "A Minari dataset")


def _read_episode(name: str, episode: Any, spaces: Spaces) -> _Rows:
    where = f"{name}, episode {episode.id}"
    parts = [functools.reduce(operator.getitem, path, episode.observations) for path in spaces.paths]
    actions: Any = np.reshape(episode.actions, (len(episode), -1))
    _require_inside(spaces.action, actions, where)
    if not all(np.isfinite(array).all() for array in (*parts, episode.rewards)):
        raise InputError(f"{where}: an observation or a reward is not finite.")

    if isinstance(spaces.action, Choices):
        actions = (actions - spaces.action.starts).astype(np.int32)
    else:
        actions = spaces.action.to_agent(actions).astype(np.float32)
    observation = tuple(
        np.asarray(part, space.stored_dtype) for part, space in zip(parts, spaces.observation, strict=True)
    )
    # The final observation gets a row of its own, with no action and no reward.
    rows = np.arange(len(episode) + 1)
    return _Rows(
        observation=observation,
        action=np.pad(actions, ((0, 1), (0, 0))),
        reward=np.append(episode.rewards, 0).astype(np.float32),
        terminated=np.append(episode.terminations, False).astype(bool),
        first=rows == 0,
        acted=rows < len(episode),
    )


def _episode_buffer(episode: Episode, spaces: Spaces) -> Any:
    sizes = [math.prod(space.shape) for space in spaces.observation]
    parts = np.split(episode.observations, np.cumsum(sizes)[:-1], axis=1)
    observations: Any = tuple(_in_space(part, space) for part, space in zip(parts, spaces.observation, strict=True))
    actions = _in_space(episode.actions, spaces.action)
    is_last = np.arange(len(actions)) == len(actions) - 1
    return _minari("data_collector").EpisodeBuffer(
        observations=spaces.nest(observations),
        actions=actions,
        rewards=episode.rewards,
        terminations=is_last & episode.terminated,
        truncations=is_last & episode.truncated,
    )


def _in_space(rows: np.ndarray, space: Space) -> np.ndarray:
    return rows.reshape(-1, *space.shape).astype(space.dtype)


def _require_inside(space: Space, actions: np.ndarray, where: str) -> None:
    if isinstance(space, Choices):
        inside = (actions >= space.starts) & (actions < np.add(space.starts, space.sizes))
    else:
        # A bound may have been rounded when it was written.
        low = space.low - 1e-5 * np.abs(space.low)
        high = space.high + 1e-5 * np.abs(space.high)
        inside = (actions >= low) & (actions <= high)
    wrong = np.flatnonzero(~inside.all(axis=1))
    if len(wrong):
        raise InputError(f"{where}, step {wrong[0]}: the action {actions[wrong[0]].tolist()} is outside the space.")


def _as_gymnasium(space: Space) -> Any:
    if isinstance(space, Box):
        low = np.resize(space.low, space.shape).astype(space.dtype)
        high = np.resize(space.high, space.shape).astype(space.dtype)
        return gymnasium.spaces.Box(low, high, dtype=np.dtype(space.dtype).type)
    if not space.shape:
        return gymnasium.spaces.Discrete(space.sizes[0], start=space.starts[0])
    sizes = np.reshape(space.sizes, space.shape)
    starts = np.reshape(space.starts, space.shape)
    return gymnasium.spaces.MultiDiscrete(sizes, np.dtype(space.dtype).type, start=starts)


def _joined(nested: Any) -> gymnasium.Space:
    """Turns nested dicts and tuples of spaces into one space."""
    if isinstance(nested, dict):
        return gymnasium.spaces.Dict([(key, _joined(inner)) for key, inner in nested.items()])
    if isinstance(nested, tuple):
        return gymnasium.spaces.Tuple([_joined(inner) for inner in nested])
    return nested
