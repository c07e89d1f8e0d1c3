"""Reads Gymnasium's spaces, in which every kind of environment declares itself."""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from gymnasium import Wrapper
from gymnasium import spaces as gym

from jaxdaw.core.spaces import MASK_KEY, Box, Choices, Path, Space, Spaces, name_of
from jaxdaw.envs.names import known_names
from jaxdaw.errors import InputError

MAX_CHOICES = 1_000_000


def read_spaces(env: Any, *, offers_mask: bool, use_masks: bool) -> Spaces:
    """The spaces of `env`. A mask is offered by the environment, or is a Dict observation's `action_mask`."""
    found = dict(_observation_spaces(env.observation_space, ()))
    if not found:
        raise InputError("its observation space is empty")
    action = _single(env.action_space, "action", "Discrete, MultiDiscrete, MultiBinary or Box")
    masked = use_masks and isinstance(action, Choices) and (offers_mask or (MASK_KEY,) in found)
    features, actions = (tuple(map(str, _declared(env, kind))) for kind in ("feature_names", "action_names"))
    return Spaces(tuple(found.values()), tuple(found), action, masked, features, actions, _groups(env, found.values()))


def _declared(env: Any, name: str) -> Any:
    """Gymnasium's wrappers do not pass attributes on. One that changes a space makes what is said of it untrue."""
    kind = "action_space" if name == "action_names" else "observation_space"
    while not hasattr(env, name) and isinstance(env, Wrapper) and getattr(env, kind) is getattr(env.env, kind):
        env = env.env
    return getattr(env, name, known_names(env).get(name, ()))


def _groups(env: Any, spaces: Iterable[Space]) -> tuple[tuple[int, ...], ...]:
    groups = tuple(tuple(map(int, group)) for group in _declared(env, "one_hot_groups"))
    free = [isinstance(s, Box) and np.isfinite(s.low + s.high).all() for s in spaces for _ in range(math.prod(s.shape))]
    for place in itertools.chain(*groups):
        if not (0 <= place < len(free) and free[place]):
            raise InputError(f"its one_hot_groups list {place}, but must list places in a bounded Box, each once")
        free[place] = False
    return groups


def _observation_spaces(space: Any, path: Path) -> Iterator[tuple[Path, Space]]:
    if isinstance(space, gym.Dict):
        for key, inner in space.spaces.items():
            if not isinstance(key, str):
                raise InputError(f"its Dict observation has the key {key!r}, but keys must be text")
            yield from _observation_spaces(inner, (*path, key))
    elif isinstance(space, gym.Tuple):
        for index, inner in enumerate(space.spaces):
            yield from _observation_spaces(inner, (*path, index))
    else:
        yield path, _single(space, name_of(path), "Box, Discrete, MultiDiscrete, MultiBinary, Dict or Tuple")


def _single(space: Any, role: str, supported: str) -> Space:
    if not isinstance(space, gym.Box | gym.Discrete | gym.MultiDiscrete | gym.MultiBinary):
        raise InputError(
            f"its {role} space is {type(space).__name__}, which is not supported. "
            f"Wrap the environment so that it uses Gymnasium's {supported}"
        )
    shape, dtype = tuple(map(int, space.shape or ())), np.dtype(space.dtype).name
    if 0 in shape:
        raise InputError(f"its {role} space has the empty shape {shape}")
    if isinstance(space, gym.Box):
        return Box(shape, dtype, _bound(space.low), _bound(space.high))
    if isinstance(space, gym.MultiBinary):
        sizes, starts = np.full(shape, 2), np.zeros(shape, int)
    else:
        sizes, starts = space.n if isinstance(space, gym.Discrete) else space.nvec, space.start
    if np.sum(sizes, dtype=float) > MAX_CHOICES or np.abs(starts).max() > 2**30:
        raise InputError(f"its {role} space {space} is too large to one-hot encode. Declare it as a Box")
    return Choices(shape, dtype, tuple(np.ravel(sizes).tolist()), tuple(np.ravel(starts).tolist()))


def _bound(values: np.ndarray) -> tuple[float, ...]:
    flat = values.ravel().astype(float)
    return tuple((flat[:1] if (flat == flat[0]).all() else flat).tolist())
