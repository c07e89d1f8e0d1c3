"""Refuses an environment whose observation has a number that changes too finely for float32."""

import contextlib
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from jaxdaw.core.resolution import LARGE, TOO_FINE, is_too_fine
from jaxdaw.core.spaces import Path, Spaces, name_of, part_at
from jaxdaw.envs.host.declared import record_layer
from jaxdaw.envs.host.source import reset_of
from jaxdaw.envs.problems import EnvProblem

_RESETS = 4

Place = tuple[Path, tuple[int, ...]]
"""An array of the observation, and one of its numbers."""


def large_value_problems(env: gymnasium.Env, spaces: Spaces, first: Any, play: Callable[[], Any]) -> list[EnvProblem]:
    """Looks at how the large numbers of the `first` observation move. `play` is called only if there are some."""
    large = []
    seen = []
    # An observation that does not fit its space, or an environment that fails, is reported elsewhere.
    with contextlib.suppress(Exception):
        large = large_places(spaces, first)
        if large:
            seen = record_layer(env).observations
            play()
            for seed in range(_RESETS):
                reset_of(env, seed=seed)

    for path, index in large:
        values = np.array([np.asarray(part_at(observation, path))[index] for observation in seen], float)
        if is_too_fine(values):
            return [too_fine_problem((path, index), values[0])]
    return []


def large_places(spaces: Spaces, observation: Any) -> list[Place]:
    places = []
    for space, path in zip(spaces.observation, spaces.paths, strict=True):
        if space.stored_dtype.kind == "f":
            sizes = np.abs(np.asarray(part_at(observation, path), float))
            places += [(path, tuple(index)) for index in np.argwhere(sizes >= LARGE)]
    return places


def too_fine_problem(place: Place, value: float) -> EnvProblem:
    path, index = place
    name = name_of(path) + "".join(f"[{each}]" for each in index)
    remedy = "Subtract a value near it in the environment, or show a difference, such as the time since reset"
    return EnvProblem(f"{name}, at {value:.12g}, {TOO_FINE}. {remedy}", fatal=True)
