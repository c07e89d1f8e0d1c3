"""Steps copies of a Gymnasium environment in this process, and checks all that they return.

Each copy is restarted here, at once, so Gymnasium's auto-reset modes and their filler steps never arise.
"""

import contextlib
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float, Shaped

from jaxdaw.core.spaces import Choices, Spaces
from jaxdaw.core.steps import Percept, Step
from jaxdaw.envs.host.percepts import PerceptWriter
from jaxdaw.envs.host.source import LOST_LIFE, HostEnv, describe, reset_of
from jaxdaw.envs.host.variants import Variants
from jaxdaw.envs.host.wrappers import bypass, layers_of, tap
from jaxdaw.envs.working_folder import WorkingFolder, current_folder
from jaxdaw.errors import EnvError, InputError


class SyncVectorEnv:
    """A `VectorEnv` that steps its copies one after another. Whatever goes wrong in them becomes an `EnvError`."""

    def __init__(self, source: HostEnv, count: int) -> None:
        spaces = source.spaces
        self.source = source
        self.spaces = spaces
        self.envs: list[Any] = []
        self.folders: list[Any] = [
            contextlib.nullcontext() if source.is_known else WorkingFolder(source.folder) for _ in range(count)
        ]
        """The context in which each copy is called."""
        self.on_new_env: Callable[[int, Any], None] | None = None
        """It is told the row and the environment, when a copy makes one for another scenario."""
        self._variants: list[Variants] = []
        self.everyone = np.ones(count, bool)
        self._scores = np.zeros(count, np.float32)
        self._scored_at = source.wrapper_effects.scored_at if spaces.strict else 0
        self._writer = PerceptWriter(source)
        self._rows = list(range(count))
        # Discrete actions go in as plain ints, which every environment accepts as an index or a key.
        self._takes_ints = isinstance(spaces.action, Choices) and not spaces.action.shape
        self._action_dtype = np.dtype(spaces.action.dtype)
        try:
            with AsEnvError():
                for row in range(count):
                    self._add_copy(row)
        except BaseException:
            self.close()
            raise

    def reset(self, seeds: Sequence[int]) -> Percept:
        percept = self._writer.blank(len(self.envs))
        self._start(percept, self.everyone, seeds)
        return percept

    def move(self, actions: Shaped[np.ndarray, "copies *action"], active: Bool[np.ndarray, " copies"]) -> Step:
        step = self._blank_step()
        self._move(step, actions, active)
        return step

    def step(self, actions: Shaped[np.ndarray, "copies *action"], cut: bool, out: Any = None) -> Step:
        step = out or self._blank_step()
        has_ended = self._move(step, actions, self.everyone)
        if cut:
            step.truncated[:] = True
        if out is None:
            return step._replace(following=self.restart(step.reached, step.terminated | step.truncated))
        if cut or has_ended:
            self._start(out.following, out.terminated | out.truncated)
        return out

    def restart(self, reached: Any, ended: Any, seeds: np.ndarray | None = None) -> Percept:
        if not np.count_nonzero(ended):
            return reached
        following = jax.tree.map(np.copy, reached)
        self._start(following, ended, seeds)
        return following

    def scores(self) -> Float[np.ndarray, " copies"]:
        return self._scores

    def close(self) -> None:
        for variants, folder in zip(self._variants, self.folders, strict=False):
            with folder:
                variants.close()
            self.envs.clear()
        while self.envs:
            with self.folders[len(self.envs) - 1]:
                close_quietly(self.envs.pop())

    def _add_copy(self, row: int) -> None:
        draws = self.source.scenario_draws
        with self.folders[row]:
            if draws is None:
                self.envs.append(self._new_env(row))
            else:
                make = functools.partial(self._new_env, row)
                self._variants.append(Variants(draws, make, close_quietly, alone=bool(self.source.alone)))
                self.envs.append(self._variants[row].first())

    def _new_env(self, row: int, /, **options: Any) -> Any:
        env = self.source.make(**options)
        if self.spaces.strict:
            bypass(env, self.source.wrapper_effects)
        if self._scored_at:
            tap(layers_of(env)[self._scored_at], "step", functools.partial(self._add_score, row))
        if self.on_new_env is not None:
            self.on_new_env(row, env)
        return env

    def _add_score(self, row: int, _arguments: tuple, result: tuple) -> None:
        self._scores[row] += _one_number(result[1])

    def _blank_step(self) -> Any:
        count = len(self.envs)
        names = self.spaces.info_names
        reached = self._writer.blank(count)
        terminated: Any = np.zeros(count, bool)
        truncated: Any = np.zeros(count, bool)
        infos: Any = np.full((count, len(names)), np.nan, np.float32) if names else None
        lost_life: Any = np.zeros(count, bool) if self.spaces.lives else None
        return Step(reached, terminated, truncated, reached, infos, lost_life)

    def _move(self, step: Any, actions: np.ndarray, active: Bool[np.ndarray, " copies"]) -> bool:
        """Steps the `active` copies into their rows of `step`, and says whether any episode has ended."""
        reached, terminated, truncated, _, infos, lost_life = step
        rewards = reached.reward
        plain_shape = self._writer.plain_shape
        plain_rows = reached.observation[0]
        env_actions = actions.tolist() if self._takes_ints else actions.astype(self._action_dtype)
        self._scores = np.zeros_like(self._scores) if self._scored_at else rewards
        is_known = self.source.is_known
        home = None if is_known else current_folder()
        has_ended = False
        with AsEnvError():
            for row in self._rows if active is self.everyone else active.nonzero()[0].tolist():
                env = self.envs[row]
                action = env_actions[row]
                result = env.step(action) if is_known else self.folders[row].call(home, env.step, action)
                observation, reward, is_terminal, is_cut, info = result
                rewards[row] = reward if isinstance(reward, float) else _one_number(reward)
                terminated[row] = is_terminal
                truncated[row] = is_cut
                if is_terminal or is_cut:
                    has_ended = True
                if type(observation) is np.ndarray and observation.shape == plain_shape and not info:
                    plain_rows[row] = observation
                else:
                    self._writer.write(reached, row, env, observation, info or {})
                if infos is not None:
                    infos[row] = [_info_number(info or {}, name) for name in self.spaces.info_names]
                if lost_life is not None:
                    lost_life[row] = bool(info) and info.get(LOST_LIFE, False)
            self._writer.check(reached, active)
        return has_ended

    def _start(self, percept: Any, chosen: Bool[np.ndarray, " copies"], seeds: Any = None) -> None:
        """Resets the `chosen` copies into their rows of `percept`."""
        percept.first[:] = chosen
        with AsEnvError():
            for row in chosen.nonzero()[0].tolist():
                seed = None if seeds is None else int(seeds[row])
                with self.folders[row]:
                    if self._variants:
                        self.envs[row], seed = self._variants[row].for_episode(seed)
                    observation, info = reset_of(self.envs[row], **({} if seed is None else {"seed": seed}))
                percept.reward[row] = 0
                self._writer.write(percept, row, self.envs[row], observation, info)
            self._writer.check(percept, chosen)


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
    if type(reward) in (int, np.float32, np.int64):
        return float(reward)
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
