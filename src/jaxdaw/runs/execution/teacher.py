"""A teacher from outside the run: another run, an ONNX model or a function. It is opened only to be asked."""

import contextlib
import functools
import importlib
import os
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from jaxdaw.core.compiling import quick_jit
from jaxdaw.core.keys import Stream, host_seeds, stream_key
from jaxdaw.core.outputs import MAIN_POLICY
from jaxdaw.core.spaces import Choices, Spaces
from jaxdaw.core.steps import Percept, Step
from jaxdaw.envs.compiled import CompiledEnv
from jaxdaw.envs.host.source import HostEnv
from jaxdaw.envs.host.sync import SyncVectorEnv
from jaxdaw.envs.registry import Env
from jaxdaw.errors import EnvError, InputError
from jaxdaw.policies.loaded import LoadedPolicy, act
from jaxdaw.policies.outside import open_outside
from jaxdaw.runs.evaluation.fitting import require_fit
from jaxdaw.runs.execution.seed_batch import row_of

_VETTING_STEPS = 1000


def teacher_name(given: Any) -> Any:
    """A run or a file by its whole path, so that `resume` finds it from any folder."""
    given = getattr(given, "path", given)
    if isinstance(given, str | os.PathLike) and os.path.exists(path := Path(given).expanduser()):  # noqa: PTH110
        return str(path.resolve())
    return os.fspath(given) if isinstance(given, os.PathLike) else given


class GivenTeacher:
    def __init__(self, source: Any, spaces: Spaces) -> None:
        self.source, self.spaces = source, spaces
        # Seeds ask from several threads, and a user's function may keep state.
        self._lock = threading.Lock()

    def labels(self, percepts: Percept) -> Float[np.ndarray, "time envs outputs"]:
        """A teacher with a memory starts afresh at each stretch, and at each episode in it."""
        (ticks, envs), (policy, batched) = percepts.first.shape, self._opened
        with self._lock, _as_teacher():
            if batched is not None:
                flat = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), percepts)
                actions = np.asarray(act(batched, None, flat, None, self.spaces)[1]).reshape(ticks, envs, -1)
            else:
                copies = [_along(policy, jax.tree.map(lambda x, i=i: x[:, i], percepts), self) for i in range(envs)]
                actions = np.array(copies).reshape(envs, ticks, -1).swapaxes(0, 1)
        if isinstance(space := self.spaces.action, Choices):
            flags = [actions[..., [i]] == start + np.arange(space.sizes[i]) for i, start in enumerate(space.starts)]
            return np.concatenate(flags, axis=-1, dtype=np.float32)
        return self._as_agent(actions)

    def vet(self, env: Env) -> None:
        """It plays for a while, so that a teacher that cannot is refused before anything is trained."""
        if self._run is not None:
            with _as_teacher():
                if not _stored().adaptation_of(self._run, env.spaces):
                    require_fit(env, _stored().trained_spaces(self._run), str(self.source))
        policy = self._opened[0]
        with _stepping(env, self._as_agent) as (percept, step), _as_teacher():
            for _ in range(_VETTING_STEPS):
                percept = step(self.ask(policy, percept)).following

    def ask(self, policy: Any, percept: Percept) -> Any:
        if percept.first:
            policy.reset()
        return policy(self.spaces.nest(percept.observation), float(percept.reward), action_mask=percept.action_mask)

    def _as_agent(self, actions: Any) -> np.ndarray:
        if isinstance(space := self.spaces.action, Choices):
            return (actions - np.array(space.starts)).astype(np.int32)
        return np.asarray(space.to_agent(actions), np.float32)

    @functools.cached_property
    def _run(self) -> Any:
        with _as_teacher():
            is_folder = isinstance(self.source, str) and os.path.isdir(self.source)  # noqa: PTH112
            return _stored().load(self.source) if is_folder else None

    @functools.cached_property
    def _opened(self) -> tuple[Any, Any]:
        """What answers one observation at a time, and what answers a batch, if it can."""
        run = self._run
        with _as_teacher():
            if run is None or run.is_baseline:
                return open_outside(self.source, self.spaces) if run is None else run.policy(), None
            batched, trained = _stored().raw_policy(run, run.seeds[0], MAIN_POLICY)
            if adapt := _stored().adaptation_of(run, self.spaces):
                return LoadedPolicy(adapt(batched), self.spaces), adapt(batched)
            is_alike = (trained.rules, trained.masked) == (self.spaces.rules, self.spaces.masked)
            return run.policy(), batched if is_alike and batched.blank_memory(1) is None else None


def _stored() -> Any:
    """Opening a run needs plans, which need this module."""
    return importlib.import_module("jaxdaw.runs.stored")


def _along(policy: Any, stretch: Percept, teacher: GivenTeacher) -> list[Any]:
    stretch = stretch._replace(first=np.append(True, stretch.first[1:]))
    return [teacher.ask(policy, row_of(stretch, tick)) for tick in range(len(stretch.first))]


@contextlib.contextmanager
def _as_teacher() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"Cannot use the teacher: {error}") from error


@contextlib.contextmanager
def _stepping(env: Env, as_agent: Callable[[Any], Any]) -> Iterator[tuple[Percept, Callable[[Any], Step]]]:
    """One copy's first percept, and a function that steps it with a raw action."""
    if isinstance(env, HostEnv):
        try:
            with contextlib.closing(SyncVectorEnv(env, 1)) as copies:
                start = copies.reset(host_seeds(0, Stream.PLAY, 0, 1))
                yield row_of(start, 0), lambda action: row_of(copies.step(np.array([action]), False), 0)
        except EnvError as error:
            raise EnvError(f"The environment {env.name} failed as the teacher played: {error}.") from error
        return
    key, state, start = _start(env)

    def step(action: Any) -> Step:
        nonlocal key, state
        key, state, result = _step(env, key, state, as_agent(np.ravel(action)))
        return jax.device_get(result)

    yield jax.device_get(start), step


@quick_jit(static_argnames="env")
def _start(env: CompiledEnv) -> tuple:
    key, reset_key = jax.random.split(stream_key(0, Stream.PLAY))
    return key, *env.reset(reset_key)


@quick_jit(static_argnames="env")
def _step(env: CompiledEnv, key: Any, state: Any, action: Any) -> tuple:
    keys = jax.random.split(key, 3)
    return keys[0], *env.step(keys[1:], state, action, False)
