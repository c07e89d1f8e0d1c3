"""Datasets in Minari's local store, read and written. Nothing is downloaded."""

import functools
import operator
import re
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from jaxdaw.core.spaces import Box, Choices, Space, Spaces
from jaxdaw.datasets.dataset import Dataset
from jaxdaw.errors import InputError, import_extra


class Episode(NamedTuple):
    """It has one more observation than actions, each flattened."""

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    terminated: bool
    truncated: bool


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
    def arrays(episode: Any) -> tuple:
        parts = [functools.reduce(operator.getitem, path, episode.observations) for path in spaces.paths]
        actions: Any = np.reshape(episode.actions, (len(episode), -1))
        _require_inside(spaces.action, actions, f"{name}, episode {episode.id}")
        if not all(np.isfinite(array).all() for array in (*parts, episode.rewards)):
            raise InputError(f"{name}, episode {episode.id}: an observation or a reward is not finite.")
        space, rows = spaces.action, np.arange(len(episode) + 1)
        actions = actions - space.starts if isinstance(space, Choices) else space.to_agent(actions)
        return (
            *(np.asarray(part, own.stored_dtype) for part, own in zip(parts, spaces.observation, strict=True)),
            np.pad(actions, ((0, 1), (0, 0))).astype(np.int32 if isinstance(space, Choices) else np.float32),
            np.append(episode.rewards, 0).astype(np.float32),
            np.append(episode.terminations, False).astype(bool),
            rows == 0,
            rows < len(episode),
        )

    if not (episodes := [arrays(episode) for episode in stored.iterate_episodes() if len(episode)]):
        raise InputError(f"The Minari dataset {name} has no steps.")
    *observation, action, reward, terminated, first, acted = map(np.concatenate, zip(*episodes, strict=True))
    return Dataset(name, spaces, tuple(observation), action, reward, terminated, first, acted, acted)


def require_unused(name: str) -> None:
    if name in _minari().list_local_datasets():
        raise InputError(f"Minari already has a dataset {name}. Raise its version, or delete it.")


def write_minari(name: str, spaces: Spaces, episodes: Sequence[Episode]) -> None:
    ends = np.cumsum([int(np.prod(space.shape)) for space in spaces.observation])[:-1]

    def buffer(episode: Episode) -> Any:
        pairs: Any = zip(np.split(episode.observations, ends, axis=1), spaces.observation, strict=True)
        *parts, actions = (
            x.reshape(-1, *own.shape).astype(own.dtype) for x, own in (*pairs, (episode.actions, spaces.action))
        )
        observations: Any = tuple(parts)
        last = np.arange(len(actions)) == len(actions) - 1
        return _minari("data_collector").EpisodeBuffer(
            observations=spaces.nest(observations),
            actions=actions,
            rewards=episode.rewards,
            terminations=last & episode.terminated,
            truncations=last & episode.truncated,
        )

    with warnings.catch_warnings():
        # It asks for an author, a link and an environment, which a trace does not have.
        warnings.simplefilter("ignore", UserWarning)
        _minari().create_dataset_from_buffers(
            name,
            list(map(buffer, episodes)),
            observation_space=_joined(spaces.nest(tuple(map(_as_gymnasium, spaces.observation)))),
            action_space=_as_gymnasium(spaces.action),
            jpeg_encoding=False,
        )


def _minari(module: str = "") -> Any:
    return import_extra(f"minari.{module}".rstrip("."), "minari", "A Minari dataset")


def _require_inside(space: Space, actions: np.ndarray, where: str) -> None:
    if isinstance(space, Choices):
        inside = (actions >= space.starts) & (actions < np.add(space.starts, space.sizes))
    else:
        inside = (actions >= space.low - 1e-5 * np.abs(space.low)) & (actions <= space.high + 1e-5 * np.abs(space.high))
    if len(wrong := np.flatnonzero(~inside.all(axis=1))):
        raise InputError(f"{where}, step {wrong[0]}: the action {actions[wrong[0]].tolist()} is outside the space.")


def _as_gymnasium(space: Space) -> Any:
    if isinstance(space, Box):
        low, high = (np.resize(bound, space.shape).astype(space.dtype) for bound in (space.low, space.high))
        return gymnasium.spaces.Box(low, high, dtype=np.dtype(space.dtype).type)
    if not space.shape:
        return gymnasium.spaces.Discrete(space.sizes[0], start=space.starts[0])
    sizes, starts = (np.reshape(each, space.shape) for each in (space.sizes, space.starts))
    return gymnasium.spaces.MultiDiscrete(sizes, np.dtype(space.dtype).type, start=starts)


def _joined(nested: Any) -> gymnasium.Space:
    if isinstance(nested, dict):
        return gymnasium.spaces.Dict([(key, _joined(inner)) for key, inner in nested.items()])
    return gymnasium.spaces.Tuple(map(_joined, nested)) if isinstance(nested, tuple) else nested
