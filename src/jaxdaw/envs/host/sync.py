"""Steps copies of a Gymnasium environment in this process, and checks all that they return.

Each copy is restarted here, at once, so Gymnasium's auto-reset modes and their filler steps never arise.
"""

import contextlib
import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Shaped

from jaxdaw.core.spaces import MASK_KEY, Choices, Spaces, name_of
from jaxdaw.core.steps import Percept, Step
from jaxdaw.envs.host.masks import MASK_NAMES, TURN_OFF, find_mask
from jaxdaw.envs.host.source import LOST_LIFE, HostEnv, describe, reset_of
from jaxdaw.envs.host.wrappers import bypass, layers_of, tap
from jaxdaw.envs.working_folder import WorkingFolder
from jaxdaw.errors import EnvError, InputError


class SyncVectorEnv:
    """A `VectorEnv` that steps its copies one after another. Whatever goes wrong in them becomes an `EnvError`."""

    def __init__(self, source: HostEnv, count: int) -> None:
        spaces = source.spaces
        self.source = source
        self.spaces = spaces
        self.envs: list[Any] = []
        self.folders = [
            contextlib.nullcontext() if source.is_known else WorkingFolder(source.folder) for _ in range(count)
        ]
        """The context in which each copy is called."""
        self.everyone = np.ones(count, bool)
        self._scores = np.zeros(count, np.float32)
        self._scored_at = source.wrapper_effects.scored_at if spaces.strict else 0
        self._refuses_masks = spaces.strict and source.refuses_masks
        # Discrete actions go in as plain ints, which every environment accepts as an index or a key.
        self._takes_ints = isinstance(spaces.action, Choices) and not spaces.action.shape
        # An observation that is one array of this shape and type needs no conversion. Any type can become a float.
        first = spaces.observation[0]
        self._plain_shape = first.shape if spaces.paths == ((),) else None
        self._plain_dtype = None if first.stored_dtype.kind == "f" else first.stored_dtype
        try:
            with AsEnvError():
                for row in range(count):
                    self._add_copy(row)
        except BaseException:
            self.close()
            raise

    def reset(self, seeds: Sequence[int]) -> Percept:
        percept = self._blank_percept()
        percept.first[:] = True
        with AsEnvError():
            for row, (env, seed) in enumerate(zip(self.envs, seeds, strict=True)):
                with self.folders[row]:
                    observation, info = reset_of(env, seed=seed)
                self._write_row(percept, row, observation, info)
            self._check(percept, self.everyone)
        return percept

    def move(self, actions: Shaped[np.ndarray, "copies *action"], active: Bool[np.ndarray, " copies"]) -> Step:
        count = len(self.envs)
        info_names = self.spaces.info_names
        reached = self._blank_percept()
        terminated: Any = np.zeros(count, bool)
        truncated: Any = np.zeros(count, bool)
        infos: Any = np.full((count, len(info_names)), np.nan, np.float32) if info_names else None
        lost_life: Any = np.zeros(count, bool) if self.spaces.lives else None
        env_actions = actions.tolist() if self._takes_ints else actions.astype(self.spaces.action.dtype)
        self._scores = np.zeros_like(self._scores) if self._scored_at else reached.reward
        with AsEnvError():
            for row in active.nonzero()[0].tolist():
                with self.folders[row]:
                    observation, reward, terminated[row], truncated[row], info = self.envs[row].step(env_actions[row])
                info = info or {}
                reached.reward[row] = reward if isinstance(reward, float) else _one_number(reward)
                self._write_row(reached, row, observation, info)
                if info_names:
                    infos[row] = [_info_number(info, name) for name in info_names]
                if lost_life is not None:
                    lost_life[row] = info.get(LOST_LIFE, False)
            self._check(reached, active)
        return Step(reached, terminated, truncated, reached, infos, lost_life)

    def step(self, actions: Shaped[np.ndarray, "copies *action"], cut: bool) -> Step:
        reached, terminated, truncated, _, infos, lost_life = self.move(actions, self.everyone)
        if cut:
            truncated |= True
        following = self.restart(reached, terminated | truncated)
        return Step(reached, terminated, truncated, following, infos, lost_life)

    def restart(self, reached: Any, ended: Any, seeds: np.ndarray | None = None) -> Percept:
        if not np.count_nonzero(ended):
            return reached
        mask = None if reached.action_mask is None else reached.action_mask.copy()
        arrays = tuple(array.copy() for array in reached.observation)
        following = Percept(arrays, mask, reached.reward * ~ended, ended)
        with AsEnvError():
            for row in ended.nonzero()[0].tolist():
                seed = {} if seeds is None else {"seed": int(seeds[row])}
                with self.folders[row]:
                    observation, info = reset_of(self.envs[row], **seed)
                self._write_row(following, row, observation, info)
            self._check(following, ended)
        return following

    def scores(self) -> Float[np.ndarray, " copies"]:
        return self._scores

    def close(self) -> None:
        while self.envs:
            with self.folders[len(self.envs) - 1]:
                close_quietly(self.envs.pop())

    def _add_copy(self, row: int) -> None:
        with self.folders[row]:
            env = self.source.make()
        self.envs.append(env)
        if self.spaces.strict:
            bypass(env, self.source.wrapper_effects)
        if self._scored_at:
            tap(layers_of(env)[self._scored_at], "step", functools.partial(self._add_score, row))

    def _add_score(self, row: int, _arguments: tuple, result: tuple) -> None:
        self._scores[row] += _one_number(result[1])

    def _blank_percept(self) -> Any:
        count = len(self.envs)
        spaces = self.spaces
        observation: Any = tuple(np.zeros((count, *space.shape), space.stored_dtype) for space in spaces.observation)
        mask: Any = np.ones((count, spaces.mask_size), bool) if spaces.masked else None
        reward: Any = np.zeros(count, np.float32)
        first: Any = np.zeros(count, bool)
        return Percept(observation, mask, reward, first)

    def _write_row(self, percept: Any, row: int, observation: Any, info: dict[str, Any]) -> None:
        """Copies one environment's observation and mask into its row of `percept`."""
        has_plain_shape = type(observation) is np.ndarray and observation.shape == self._plain_shape
        if has_plain_shape and (self._plain_dtype is None or observation.dtype == self._plain_dtype):
            percept.observation[0][row] = observation
        else:
            for rows, array in zip(percept.observation, self.spaces.flatten(observation, np), strict=True):
                rows[row] = array

        if self.spaces.masked:
            if self.spaces.mask_in_observation:
                mask = observation[MASK_KEY]
            else:
                is_stale = percept.first[row] and not self.source.mask_at_reset
                mask = find_mask(self.envs[row], None if is_stale else self.source.mask_member, observation, info)
            percept.action_mask[row] = True if mask is None else self.spaces.flatten_mask(mask, np)
        elif self._refuses_masks and info and any(name in info and info[name] is not None for name in MASK_NAMES):
            raise InputError(
                "its info now has an action mask, but had none at the first reset, so this run has no masks. "
                f"Start a new run with a mask in reset's info too, {TURN_OFF}"
            )

    def _check(self, percept: Percept, written: np.ndarray) -> None:
        """Refuses numbers that are not finite, and choices outside their space in the rows that were `written`."""
        if not math.isfinite(sum(percept.reward.tolist())):
            raise InputError("the reward is NaN or infinite")
        for space, path, rows in zip(self.spaces.observation, self.spaces.paths, percept.observation, strict=True):
            if isinstance(space, Choices):
                indices = rows[written].reshape(-1, len(space.sizes)) - np.array(space.starts)
                if ((indices < 0) | (indices >= np.array(space.sizes))).any():
                    raise InputError(f"{name_of(path)} is outside its space: it may need a `start`, or more values")
            if rows.dtype == np.float32 and np.count_nonzero(np.isfinite(rows)) < rows.size:
                raise InputError(f"{name_of(path)} holds NaN or infinity")


def random_action(spaces: Spaces, mask: np.ndarray | None, rng: np.random.Generator) -> np.ndarray:
    """Draws one allowed action, in the environment's own form."""
    space = spaces.action
    if isinstance(space, Choices):
        draws = rng.random(spaces.mask_size)
        if mask is not None:
            draws = draws + mask  # This lifts every allowed choice above every other.
        components = zip(space.starts, space.sizes, itertools.accumulate(space.sizes), strict=True)
        values = np.array([start + draws[end - size : end].argmax() for start, size, end in components])
    else:
        centre, half_width, low, high = space.scaling()
        values = np.clip(centre + half_width * rng.uniform(-1, 1, len(centre)), low, high)
    return values.reshape(space.shape).astype(space.dtype)


def close_quietly(env: Any) -> None:
    """Closes `env` and ignores its errors, which must not keep other copies open, nor hide an earlier error."""
    with contextlib.suppress(EnvError), AsEnvError():
        env.close()


def _one_number(reward: Any) -> float:
    if np.size(reward) != 1:
        raise InputError(f"the reward has shape {np.shape(reward)}, but must be one number")
    return np.asarray(reward, float).item()


def _info_number(info: dict[str, Any], name: str) -> float:
    """An entry of `info` as one number: its mean if it is an array, and NaN if it is absent."""
    try:
        return np.asarray(info.get(name, np.nan), float).mean().item()
    except (TypeError, ValueError):
        raise InputError(f"env_info asks for {name!r}, but that is {info[name]!r}, not a number") from None


class AsEnvError:
    """A context that turns whatever an environment raises into an `EnvError`, so that even `sys.exit` saves the run.

    It is a class because the overhead of `contextlib.contextmanager` would show in every step.
    """

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if isinstance(error, InputError):
            raise EnvError(str(error)) from None
        if error is not None and not isinstance(error, KeyboardInterrupt):
            raise EnvError(f"it raised {describe(error)}") from error
