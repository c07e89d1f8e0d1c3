"""Finds the bounds of an action beneath wrappers that declare wider ones, as `ClipAction` does."""

import contextlib
import dataclasses
import itertools
from typing import Any

import gymnasium
import numpy as np

from jaxdaw.core.spaces import Box, Space
from jaxdaw.envs.host.wrappers import is_foreign

_FAR = 1e30
# The ends come first, so that a wrapper which limits the rate of change shows it.
_SHARES = (0, 1, 0.5, 0.1, 0.8)


class _Arrived(BaseException):
    """Carries an action out of a wrapper's `step`, before the environment takes it."""


def with_inner_bounds(space: Space, layers: list[Any]) -> Space:
    """`space` with the bounds that its wrappers clip to. They are called, so they must be of a spare copy."""
    if not isinstance(space, Box) or np.dtype(space.dtype).kind != "f":
        return space
    declared = np.array([layers[0].action_space.low, layers[0].action_space.high], float)
    bounds = declared
    for layer, inner in itertools.pairwise(layers):
        if not (is_foreign(layer) or isinstance(layer, gymnasium.ActionWrapper)):
            continue
        passed = _bounds_passed_on(layer, inner, bounds)
        if passed is None:
            break
        bounds = passed
    if np.array_equal(bounds, declared):
        return space
    low, high = bounds.reshape(2, -1).tolist()
    return dataclasses.replace(space, inner_bounds=(tuple(low), tuple(high)))


def _bounds_passed_on(layer: Any, inner: Any, bounds: np.ndarray) -> np.ndarray | None:
    """The part of `bounds` that reaches `inner` unchanged, or `None` if `layer` does more than clip."""
    dtype = layer.action_space.dtype
    with contextlib.suppress(Exception), np.errstate(all="ignore"):
        ends = np.array([_passed_on(layer, inner, end.astype(dtype)) for end in bounds.clip(-_FAR, _FAR)], float)
        low, high = ends.clip(inner.action_space.low, inner.action_space.high)
        samples = [((1 - share) * low + share * high).astype(dtype) for share in _SHARES]
        is_unchanged = all(np.array_equal(_passed_on(layer, inner, sample), sample) for sample in samples)
        if is_unchanged and (low < high).all():
            return np.where(np.abs([low, high]) < _FAR / 2, [low, high], bounds)
    return None


def _passed_on(layer: Any, inner: Any, action: np.ndarray) -> Any:
    def arrive(given: Any) -> None:
        raise _Arrived(given)

    vars(inner)["step"] = arrive
    try:
        layer.step(action.copy())
    except _Arrived as arrived:
        return arrived.args[0]
    finally:
        del vars(inner)["step"]
    return None
