"""Steps copies of a Gymnasium environment in this process, and checks all that they return.

Each copy is restarted here, at once, so Gymnasium's auto-reset modes and their filler steps never arise.
"""

import contextlib
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxdaw.core.spaces import MASK_KEY, Choices, Spaces, name_of
from jaxdaw.core.steps import Percept, Step
from jaxdaw.envs.host.masks import MASK_NAMES, TURN_OFF, find_mask
from jaxdaw.envs.host.source import LOST_LIFE, HostEnv, describe, reset_of
from jaxdaw.envs.host.wrappers import bypass, layers_of, tap
from jaxdaw.errors import EnvError, InputError


class SyncVectorEnv:
    def __init__(self, source: HostEnv, count: int) -> None:
        self.source, self.spaces, self.envs = source, source.spaces, []
        first, strict = self.spaces.observation[0], self.spaces.strict
        self.plain_shape = first.shape if self.spaces.paths == ((),) else None
        self.plain_dtype = None if first.stored_dtype.kind == "f" else first.stored_dtype
        self.refuses_masks = strict and source.refuses_masks
        self.everyone, self.scored = np.ones(count, bool), np.zeros(count, np.float32)
        self.scored_at = source.wrapper_effects.scored_at * strict
        try:
            with AsEnvError():
                for row in range(count):
                    self.envs.append(env := source.make())
                    if strict:
                        bypass(env, source.wrapper_effects)
                    if self.scored_at:
                        tap(layers_of(env)[self.scored_at], "step", functools.partial(self._score, row))
        except BaseException:
            self.close()
            raise

    def reset(self, seeds: Sequence[int]) -> Percept:
        percept = self._blank()
        percept.first[:] = True
        with AsEnvError():
            for row, (env, seed) in enumerate(zip(self.envs, seeds, strict=True)):
                self._record(percept, row, *reset_of(env, seed=seed))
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
        self.scored = np.zeros_like(self.scored) if self.scored_at else reached.reward
        with AsEnvError():
            for row in active.nonzero()[0].tolist():
                observation, reward, terminated[row], truncated[row], info = self.envs[row].step(own_actions[row])
                reached.reward[row] = reward if isinstance(reward, float) else _one_number(reward)
                self._record(reached, row, observation, info := info or {})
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
        return Step(reached, terminated, truncated, self.restart(reached, terminated | truncated), infos, lost)

    def scores(self) -> np.ndarray:
        return self.scored

    def close(self) -> None:
        while self.envs:
            close_quietly(self.envs.pop())

    def _score(self, row: int, _arguments: tuple, result: tuple) -> None:
        self.scored[row] += _one_number(result[1])

    def restart(self, reached: Any, ended: Any, seeds: np.ndarray | None = None) -> Percept:
        if not np.count_nonzero(ended):
            return reached
        mask = None if reached.action_mask is None else reached.action_mask.copy()
        observation = tuple(array.copy() for array in reached.observation)
        following = Percept(observation, mask, reached.reward * ~ended, ended)
        with AsEnvError():
            for row in ended.nonzero()[0].tolist():
                seed = {} if seeds is None else {"seed": int(seeds[row])}
                self._record(following, row, *reset_of(self.envs[row], **seed))
            self._check(following, ended)
        return following

    def _blank(self) -> Any:
        count, spaces = len(self.envs), self.spaces
        observation: Any = tuple(np.zeros((count, *space.shape), space.stored_dtype) for space in spaces.observation)
        mask: Any = np.ones((count, spaces.mask_size), bool) if spaces.masked else None
        scalars: Any = np.zeros(count, np.float32), np.zeros(count, bool)
        return Percept(observation, mask, *scalars)

    def _record(self, percept: Any, row: int, observation: Any, info: dict[str, Any]) -> None:
        plain = type(observation) is np.ndarray and observation.shape == self.plain_shape
        if plain and (self.plain_dtype is None or observation.dtype == self.plain_dtype):
            percept.observation[0][row] = observation
        else:
            for rows, array in zip(percept.observation, self.spaces.flatten(observation, np), strict=True):
                rows[row] = array
        if self.spaces.masked:
            own, member = self.spaces.mask_in_observation, self.source.mask_member
            mask = observation[MASK_KEY] if own else find_mask(self.envs[row], member, observation, info)
            percept.action_mask[row] = True if mask is None else self.spaces.flatten_mask(mask, np)
        elif self.refuses_masks and info and any(name in info and info[name] is not None for name in MASK_NAMES):
            raise InputError(
                "its info now has an action mask, but had none at the first reset, so this run has no masks. "
                f"Start a new run with a mask in reset's info too, {TURN_OFF}"
            )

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


def random_action(spaces: Spaces, mask: np.ndarray | None, rng: np.random.Generator) -> np.ndarray:
    """One allowed action, in the environment's own form."""
    space = spaces.action
    if isinstance(space, Choices):
        draws = rng.random(spaces.mask_size) + (0 if mask is None else mask)
        values = np.add([part.argmax() for part in np.split(draws, np.cumsum(space.sizes)[:-1])], space.starts)
    else:
        centre, half_width, low, high = space.scaling()
        values = np.clip(centre + half_width * rng.uniform(-1, 1, len(centre)), low, high)
    return values.reshape(space.shape).astype(space.dtype)


def close_quietly(env: Any) -> None:
    """A broken environment must not keep the others open, nor hide the first error."""
    with contextlib.suppress(EnvError), AsEnvError():
        env.close()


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


class AsEnvError:
    """Even `sys.exit` must not end a run unsaved. A class, since a generator's overhead would show in every step."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if isinstance(error, InputError):
            raise EnvError(str(error)) from None
        if error is not None and not isinstance(error, KeyboardInterrupt):
            raise EnvError(f"it raised {describe(error)}") from error
