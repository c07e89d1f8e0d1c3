"""Refuses an environment whose observation has a number that changes too finely for float32."""

import contextlib
from collections.abc import Callable
from typing import Any

import gymnasium
import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxdaw.core.compiling import quick_jit
from jaxdaw.core.resolution import LARGE, TOO_FINE, is_too_fine
from jaxdaw.core.spaces import Box, Path, Spaces, name_of, part_at
from jaxdaw.envs.compiled import CompiledEnv
from jaxdaw.envs.host.declared import record_layer
from jaxdaw.envs.host.source import reset_of
from jaxdaw.envs.problems import EnvProblem

_RESETS = 4
# A clock in float32 moves once in 128 seconds, so it is watched for longer than that, past any episode's end.
_COMPILED_STEPS = 1024

Place = tuple[Path, tuple[int, ...]]
"""An array of the observation, and one of its numbers."""


def large_value_problems(env: gymnasium.Env, spaces: Spaces, first: Any, play: Callable[[], Any]) -> list[EnvProblem]:
    """Looks at how the large numbers of the `first` observation move. `play` is called only if there are some."""
    large = []
    seen = []
    # An observation that does not fit its space, or an environment that fails, is reported elsewhere.
    with contextlib.suppress(Exception):
        large = _large_places(spaces, first)
        if large:
            seen = record_layer(env).observations
            play()
            for seed in range(_RESETS):
                reset_of(env, seed=seed)

    for path, index in large:
        values = np.array([np.asarray(part_at(observation, path))[index] for observation in seen], float)
        if is_too_fine(values):
            return [_too_fine((path, index), values[0])]
    return []


def compiled_large_value_problems(compiled: CompiledEnv) -> list[EnvProblem]:
    """Does the same for a JAX environment, if its bounds allow a large number."""
    spaces = compiled.spaces
    bounds = [bound for space in spaces.observation if isinstance(space, Box) for bound in space.low + space.high]
    if compiled.trusted or max(map(abs, bounds), default=0) < LARGE:
        return []

    def first(key: PRNGKeyArray) -> Any:
        return compiled.env.reset(key)[1]

    key = jax.random.key(0)
    large = _large_places(spaces, jax.device_get(quick_jit()(first)(key)))
    if not large:
        return []

    def step(state: Any, key: PRNGKeyArray) -> tuple[Any, Any]:
        state, observation, _, _ = compiled.env.step(key, state, spaces.action.from_agent(spaces.blank_action()))
        return state, observation

    def observations(key: PRNGKeyArray) -> Any:
        return jax.lax.scan(step, compiled.env.reset(key)[0], jax.random.split(key, _COMPILED_STEPS))[1]

    seen = jax.device_get(quick_jit()(observations)(key))
    for path, index in large:
        values = part_at(seen, path)[:, *index].astype(float)
        if is_too_fine(values[np.isfinite(values)]):
            return [_too_fine((path, index), values[0])]
    return []


def _large_places(spaces: Spaces, observation: Any) -> list[Place]:
    places = []
    for space, path in zip(spaces.observation, spaces.paths, strict=True):
        if space.stored_dtype.kind == "f":
            sizes = np.abs(np.asarray(part_at(observation, path), float))
            places += [(path, tuple(index)) for index in np.argwhere(sizes >= LARGE)]
    return places


def _too_fine(place: Place, value: float) -> EnvProblem:
    path, index = place
    name = name_of(path) + "".join(f"[{each}]" for each in index)
    remedy = "Subtract a value near it in the environment, or show a difference, such as the time since reset"
    return EnvProblem(f"{name}, at {value:.12g}, {TOO_FINE}. {remedy}", fatal=True)
