"""Reads Gymnasium's spaces, in which every kind of environment declares itself."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces as gym

from jaxdaw.core.spaces import MASK_KEY, Box, Choices, Path, Space, Spaces, name_of
from jaxdaw.errors import InputError

MAX_CHOICES = 1_000_000


def read_spaces(env: Any, *, offers_mask: bool, use_masks: bool) -> Spaces:
    """Reads the spaces of `env`, without names. A mask is offered by the environment, or is a Dict's `action_mask`."""
    supported = "Box, Discrete, MultiDiscrete, MultiBinary, Dict or Tuple"
    leaves = leaves_of(env.observation_space, any_keys=False)
    found = {path: _read_leaf(leaf, name_of(path), supported) for path, leaf in leaves}
    if not found:
        raise InputError("its observation space is empty")
    action = _read_leaf(env.action_space, "action", "Discrete, MultiDiscrete, MultiBinary or Box")
    masked = use_masks and isinstance(action, Choices) and (offers_mask or (MASK_KEY,) in found)
    return Spaces(tuple(found.values()), tuple(found), action, masked)


def leaves_of(space: Any, path: Path = (), *, any_keys: bool = True) -> Iterator[tuple[Path, Any]]:
    """Yields the spaces inside nested Dicts and Tuples, with their paths. Without `any_keys`, keys must be text."""
    if isinstance(space, gym.Dict):
        for key, inner in space.spaces.items():
            if not (any_keys or isinstance(key, str)):
                raise InputError(f"its Dict observation has the key {key!r}, but keys must be text")
            yield from leaves_of(inner, (*path, key), any_keys=any_keys)
    elif isinstance(space, gym.Tuple):
        for index, inner in enumerate(space.spaces):
            yield from leaves_of(inner, (*path, index), any_keys=any_keys)
    else:
        yield path, space


def _read_leaf(space: Any, role: str, supported: str) -> Space:
    if not isinstance(space, gym.Box | gym.Discrete | gym.MultiDiscrete | gym.MultiBinary):
        raise InputError(
            f"its {role} space is {type(space).__name__}, which is not supported. "
            f"Wrap the environment so that it uses Gymnasium's {supported}"
        )
    shape = tuple(map(int, space.shape or ()))
    dtype = np.dtype(space.dtype).name
    if 0 in shape:
        raise InputError(f"its {role} space has the empty shape {shape}")
    if isinstance(space, gym.Box):
        return Box(shape, dtype, _bound(space.low), _bound(space.high))
    if isinstance(space, gym.MultiBinary):
        sizes = np.full(shape, 2)
        starts = np.zeros(shape, int)
    else:
        sizes = space.n if isinstance(space, gym.Discrete) else space.nvec
        starts = space.start
    if np.sum(sizes, dtype=float) > MAX_CHOICES or np.abs(starts).max() > 2**30:
        raise InputError(f"its {role} space {space} is too large to one-hot encode. Declare it as a Box")
    return Choices(shape, dtype, tuple(np.ravel(sizes).tolist()), tuple(np.ravel(starts).tolist()))


def _bound(values: np.ndarray) -> tuple[float, ...]:
    """A bound for each element, or just one if they are all equal."""
    flat = values.ravel().astype(float)
    if (flat == flat[0]).all():
        flat = flat[:1]
    return tuple(flat.tolist())
