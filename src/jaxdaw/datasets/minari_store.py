"""Reads and writes datasets in Minari's local store. Nothing is downloaded."""

import dataclasses
import math
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import jax
import numpy as np

from jaxdaw.core.resolution import LARGE, TOO_FINE, is_too_fine
from jaxdaw.core.spaces import Box, Choices, Space, Spaces, name_of, part_at
from jaxdaw.datasets.dataset import Dataset
from jaxdaw.errors import InputError, import_extra

# The entry of a dataset's metadata in which a trace keeps its environment's names.
_NAMES = "jaxdaw_names"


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


def with_stored_names(stored: Any, spaces: Spaces) -> Spaces:
    """The spaces of `stored`, with the names of its features and actions if it is a trace."""
    names = stored.storage.metadata.get(_NAMES)
    if names is None:
        return spaces
    # Minari may give the keys of a Dict back in another order.
    features = [name for path in spaces.paths for name in names["features"].get(name_of(path), ())]
    return dataclasses.replace(spaces, feature_names=tuple(features), action_names=tuple(names["actions"]))


def read_minari(name: str, stored: Any, spaces: Spaces, *, earlier: bool) -> Dataset:
    """Makes a dataset from `stored`, which `open_minari` returned.

    `earlier` lets through what a stored run whose spaces have rules 1 or 2 has already learned from.
    """
    episodes = []
    try:
        for episode in stored.iterate_episodes():
            if len(episode):
                if not earlier:
                    _check_episode(f"{name}, episode {episode.id}", episode, spaces)
                episodes.append(_read_episode(name, episode, spaces))
    except (OSError, KeyError) as error:
        raise InputError(f"Cannot read the Minari dataset {name}: {error}") from None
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
    if _folder_of(name).exists():
        raise InputError(f"Minari already has a dataset {name}. Raise its version, or delete it.")


def write_minari(name: str, spaces: Spaces, episodes: Sequence[Episode]) -> None:
    """Stores `episodes` as a new local dataset, which appears only once it is whole."""
    observation_spaces: Any = tuple(_as_gymnasium(space) for space in spaces.observation)
    namespace, _, _ = name.rpartition("/")
    namespaces = _minari("namespace")
    folder = _folder_of(name)
    try:
        if namespace and namespace not in namespaces.list_local_namespaces():
            namespaces.create_namespace(namespace)
        # Minari does not look into a hidden folder.
        with tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as hidden:
            partial = Path(hidden, folder.name)
            partial.mkdir()
            storage = _minari("dataset.minari_storage").MinariStorage.new(
                partial / "data",
                observation_space=_joined(spaces.nest(observation_spaces)),
                action_space=_as_gymnasium(spaces.action),
                jpeg_encoding=False,
            )
            version = _minari().__version__
            storage.update_metadata({"dataset_id": name, "minari_version": version, _NAMES: _names_of(spaces)})
            storage.update_episodes([_episode_buffer(episode, spaces) for episode in episodes])
            partial.rename(folder)
    except OSError as error:
        raise InputError(f"Cannot write the Minari dataset {name}: {error}") from None


def _minari(module: str = "") -> Any:
    name = f"minari.{module}" if module else "minari"
    return import_extra(name, "minari", "A Minari dataset")


def _folder_of(name: str) -> Path:
    return _minari("storage").get_dataset_path(name)


def _names_of(spaces: Spaces) -> dict[str, Any]:
    features = {}
    if len(spaces.feature_names) == spaces.size:
        names = iter(spaces.feature_names)
        for path, space in zip(spaces.paths, spaces.observation, strict=True):
            features[name_of(path)] = [next(names) for _ in range(math.prod(space.shape))]
    return {"features": features, "actions": spaces.action_names}


def _check_episode(where: str, episode: Any, spaces: Spaces) -> None:
    """Refuses what a table would be refused for. Minari itself stores whatever it is given."""
    steps = len(episode)
    flags = {"terminations": episode.terminations, "truncations": episode.truncations}
    _require_shape(where, "rewards", episode.rewards, steps, (), steps)
    _require_shape(where, "actions", episode.actions, steps, spaces.action.shape, steps)
    _require_float32(where, "reward", np.reshape(episode.rewards, (steps, 1)))
    for role, values in flags.items():
        _require_shape(where, role, values, steps, (), steps)
        if np.any(values[:-1]):
            raise InputError(f"{where}, step {np.argmax(values)}: its {role} end an episode that has more steps.")
    for path, space in zip(spaces.paths, spaces.observation, strict=True):
        part = part_at(episode.observations, path)
        role = name_of(path).replace("observation", "observations", 1)
        _require_shape(where, role, part, steps + 1, space.shape, steps)
        rows = np.reshape(part, (steps + 1, -1))
        if space.stored_dtype.kind == "f":
            _require_float32(where, name_of(path), rows)
            _require_told_apart(where, name_of(path), rows)
        elif isinstance(space, Choices) or rows.dtype != space.stored_dtype:
            # Nothing follows from the observation after a termination, so it need not lie in the space.
            _require_inside(space, rows[:-1] if episode.terminations[-1] else rows, where, name_of(path))


def _require_shape(where: str, role: str, array: Any, rows: int, shape: tuple[int, ...], steps: int) -> None:
    if len(array) != rows:
        raise InputError(f"{where}: it has {len(array):,} {role}, but its {steps:,} steps need {rows:,}.")
    own = np.shape(array)[1:]
    if own != shape and not math.prod(own) == math.prod(shape) == 1:
        raise InputError(f"{where}: its {role} have shape {own}, but their space has {shape}.")


def _require_float32(where: str, role: str, rows: np.ndarray) -> None:
    fits = np.abs(rows) <= np.finfo(np.float32).max
    if not fits.all():
        raise InputError(f"{where}, step {fits.all(axis=1).argmin()}: the {role} is not a finite number of float32.")


def _require_told_apart(where: str, role: str, rows: np.ndarray) -> None:
    for column in np.flatnonzero(np.abs(rows).max(axis=0) >= LARGE):
        if is_too_fine(rows[:, column]):
            raise InputError(f"{where}: number {column} of the {role} {TOO_FINE}. Subtract a value near it.")


def _read_episode(name: str, episode: Any, spaces: Spaces) -> _Rows:
    where = f"{name}, episode {episode.id}"
    parts = [part_at(episode.observations, path) for path in spaces.paths]
    actions: Any = np.reshape(episode.actions, (len(episode), -1))
    _require_inside(spaces.action, actions, where, "action")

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


def _require_inside(space: Space, rows: np.ndarray, where: str, role: str) -> None:
    if isinstance(space, Choices):
        inside = (rows >= space.starts) & (rows < np.add(space.starts, space.sizes)) & (rows % 1 == 0)
    else:
        # A bound may have been rounded when it was written.
        low = space.low - 1e-5 * np.abs(space.low)
        high = space.high + 1e-5 * np.abs(space.high)
        inside = (rows >= low) & (rows <= high)
    wrong = np.flatnonzero(~inside.all(axis=1))
    if len(wrong):
        raise InputError(f"{where}, step {wrong[0]}: the {role} {rows[wrong[0]].tolist()!s:.80} is outside the space.")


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
