"""Steps copies of a Gymnasium environment in this process, and checks all that they return.

Each copy is restarted here, at once, so Gymnasium's auto-reset modes and their filler steps never arise.
"""

import contextlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxdaw.core.spaces import MASK_KEY, Choices, name_of
from jaxdaw.core.steps import Percept, Step
from jaxdaw.envs.host.source import LOST_LIFE, MASK_METHOD, HostEnv
from jaxdaw.errors import EnvError, InputError


class SyncVectorEnv:
    def __init__(self, source: HostEnv, count: int, **options: Any) -> None:
        self.spaces, self.envs = source.spaces, []
        self.plain_shape = self.spaces.observation[0].shape if self.spaces.paths == ((),) else None
        self.everyone = np.ones(count, bool)
        try:
            with _AsEnvError():
                for _ in range(count):
                    self.envs.append(source.make(**options))
        except BaseException:
            self.close()
            raise

    def reset(self, seeds: Sequence[int]) -> Percept:
        percept = self._blank()
        percept.first[:] = True
        with _AsEnvError():
            for row, (env, seed) in enumerate(zip(self.envs, seeds, strict=True)):
                self._record(percept, row, *env.reset(seed=seed))
            self._check(percept, self.everyone)
        return percept

    def move(self, actions: np.ndarray, active: np.ndarray) -> Step:
        flags: Any = np.zeros(len(self.envs), bool), np.zeros(len(self.envs), bool)
        reached, (terminated, truncated) = self._blank(), flags
        space, names = self.spaces.action, self.spaces.info_names
        infos: Any = np.full((len(self.envs), len(names)), np.nan, np.float32) if names else None
        lost: Any = np.zeros(len(self.envs), bool) if self.spaces.lives else None
        # Discrete actions go in as plain ints, which every environment accepts as an index or a key.
        plain = isinstance(space, Choices) and not space.shape
        own_actions = actions.tolist() if plain else actions.astype(space.dtype)
        with _AsEnvError():
            for row in active.nonzero()[0].tolist():
                observation, reward, terminated[row], truncated[row], info = self.envs[row].step(own_actions[row])
                reached.reward[row] = reward if isinstance(reward, float) else _one_number(reward)
                self._record(reached, row, observation, info)
                if names:
                    infos[row] = [_info_number(info, name) for name in names]
                if lost is not None:
                    lost[row] = info.get(LOST_LIFE, False)
            self._check(reached, active)
        return Step(reached, terminated, truncated, reached, infos, lost)

    def step(self, actions: np.ndarray, cut: bool) -> Step:
        reached, terminated, truncated, _, infos, lost = self.move(actions, self.everyone)
        if cut:
            truncated |= True
        return Step(reached, terminated, truncated, self._restart(reached, terminated | truncated), infos, lost)

    def close(self) -> None:
        while self.envs:
            # A broken environment must not keep the others open, nor hide the first error.
            with contextlib.suppress(Exception):
                self.envs.pop().close()

    def _restart(self, reached: Any, ended: Any) -> Percept:
        if not np.count_nonzero(ended):
            return reached
        mask = None if reached.action_mask is None else reached.action_mask.copy()
        observation = tuple(array.copy() for array in reached.observation)
        following = Percept(observation, mask, reached.reward * ~ended, ended)
        with _AsEnvError():
            for row in ended.nonzero()[0].tolist():
                self._record(following, row, *self.envs[row].reset())
            self._check(following, ended)
        return following

    def _blank(self) -> Any:
        count, spaces = len(self.envs), self.spaces
        observation: Any = tuple(np.zeros((count, *space.shape), space.stored_dtype) for space in spaces.observation)
        mask: Any = np.ones((count, spaces.mask_size), bool) if spaces.masked else None
        scalars: Any = np.zeros(count, np.float32), np.zeros(count, bool)
        return Percept(observation, mask, *scalars)

    def _record(self, percept: Any, row: int, observation: Any, info: dict[str, Any]) -> None:
        if type(observation) is np.ndarray and observation.shape == self.plain_shape:
            percept.observation[0][row] = observation
        else:
            for rows, array in zip(percept.observation, self.spaces.flatten(observation, np), strict=True):
                rows[row] = array
        if self.spaces.masked:
            percept.action_mask[row] = self.spaces.flatten_mask(self._mask(row, observation, info), np)

    def _mask(self, row: int, observation: Any, info: dict[str, Any]) -> Any:
        if self.spaces.mask_in_observation:
            return observation[MASK_KEY]
        if MASK_KEY in info:
            return info[MASK_KEY]
        if self.envs[row].has_wrapper_attr(MASK_METHOD):
            return self.envs[row].get_wrapper_attr(MASK_METHOD)()
        return np.ones(self.spaces.mask_size)

    def _check(self, percept: Percept, filled: np.ndarray) -> None:
        if not math.isfinite(sum(percept.reward.tolist())):
            raise InputError("the reward is NaN or infinite")
        for space, path, rows in zip(self.spaces.observation, self.spaces.paths, percept.observation, strict=True):
            if isinstance(space, Choices):
                indices = rows[filled].reshape(-1, len(space.sizes)) - np.array(space.starts)
                if ((indices < 0) | (indices >= np.array(space.sizes))).any():
                    raise InputError(f"{name_of(path)} is outside its space: it may need a `start`, or more values")
            if rows.dtype == np.float32 and np.count_nonzero(np.isfinite(rows)) < rows.size:
                raise InputError(f"{name_of(path)} holds NaN or infinity")


def _one_number(reward: Any) -> float:
    if np.size(reward) != 1:
        raise InputError(f"the reward has shape {np.shape(reward)}, but must be one number")
    return np.asarray(reward, float).item()


def _info_number(info: dict[str, Any], name: str) -> float:
    """An array counts as its mean."""
    try:
        return np.asarray(info.get(name, np.nan), float).mean().item()
    except (TypeError, ValueError):
        raise InputError(f"env_info asks for {name!r}, but that is {info[name]!r}, not a number") from None


class _AsEnvError:
    """A class, since a generator's overhead would show in every step."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if isinstance(error, InputError):
            raise EnvError(str(error)) from None
        if isinstance(error, Exception):
            raise EnvError(f"it raised {type(error).__name__}: {error}") from error
