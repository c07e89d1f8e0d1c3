"""A space of numbers between bounds: whether it is an image, and how an action in it is scaled."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Shaped

Bounds = tuple[tuple[float, ...], tuple[float, ...]]
"""The lowest and the highest value of each element."""

RULES = 3
"""The version of the rules by which spaces are checked, and become networks and scales.

A stored run keeps the version that it was trained under.
"""
# Some environments write "unbounded" as the largest float, and some as a million or more either way.
_HUGE = 1e6
_ENDLESS = 1e30
_GENEROUS = 1000
MOST_SLACK = 20
"""A range of actions that is at most this many times too wide is learned well enough as it is."""
# A grid whose cells are kinds of object, or depths in metres, has bounds of about this size at most.
_LARGEST_CELL = 16


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class RawAction:
    """A continuous action that is already in the environment's units. Scaling it there and back would round it."""

    values: Float[Array, "*batch size"]

    def __getitem__(self, row: Any) -> "RawAction":
        return RawAction(self.values[row])


@dataclass(frozen=True)
class Box:
    """Numbers between bounds. Each bound has one entry per element, or one for all."""

    shape: tuple[int, ...]
    dtype: str
    low: tuple[float, ...]
    high: tuple[float, ...]
    rules: int = RULES
    inner_bounds: Bounds | None = None
    """The bounds that a wrapper clips an action to, which stand in for the declared ones."""
    span: Bounds | None = None
    """What -1 and 1 stand for, if trials showed that for an action with generous bounds."""

    @property
    def is_image(self) -> bool:
        """Whether the Box is read by convolutions. A stack of images counts, with its frames as further channels."""
        sides = sorted(self.shape[-3:])
        has_channels = len(sides) == 3 and sides[1] >= 5
        is_large_grid = len(sides) == 2 and sides[0] >= 20
        if not (has_channels or is_large_grid) or max(map(abs, self.low + self.high)) >= _HUGE:
            return False
        if self.rules == 1:
            return len(self.shape) <= 3
        if self.rules > 2 and not self._has_bounds_of_pixels:
            return False
        return min(self.shape[axis] for axis in self.image_axes) >= 3

    @property
    def _has_bounds_of_pixels(self) -> bool:
        """Images are divided by their bound, which would flatten a table of readings whose bounds are generous."""
        dtype = np.dtype(self.dtype)
        largest = max(map(abs, self.low + self.high))
        if dtype.itemsize == 1 or dtype == np.uint16 or largest <= 1 or largest in (255, 256, 2**16 - 1):
            return True
        if dtype.kind != "f":
            return largest <= 255
        is_grid = len(self.shape) > 2 or len(set(self.shape)) == 1
        return is_grid and largest <= _LARGEST_CELL

    @property
    def image_axes(self) -> tuple[int, int]:
        """The axes of height and width. The layout is the one with equal sides, or else with fewer channels."""
        first, middle, last = (0, *self.shape)[-3:]
        channels_first = len(self.shape) == 2 or (first != middle and (middle == last or first < last))
        return (-2, -1) if channels_first else (-3, -2)

    @property
    def has_nominal_bounds(self) -> bool:
        """Whether an element has finite bounds that `scaling` takes to mean "unbounded"."""
        low, high = self._bounds()
        return self.span is None and bool(((low == -high) & (high >= _HUGE) & (high < _ENDLESS)).any())

    @property
    def generous(self) -> Bool[np.ndarray, " size"]:
        """Which elements have bounds that reach from near zero to far away, and so may say nothing of a good size."""
        low, high = self._bounds()
        largest = np.maximum(np.abs(low), np.abs(high))
        smallest = np.abs(np.clip(0, low, high))
        return (high / 2 - low / 2 >= _GENEROUS / 2) & (smallest < largest / MOST_SLACK)

    @functools.cached_property
    def stored_dtype(self) -> np.dtype:
        """Bytes stay bytes, so that replay of images stays small."""
        return np.dtype(self.dtype if np.dtype(self.dtype).itemsize == 1 else np.float32)

    def scaling(self) -> Float[np.ndarray, "4 size"]:
        """For each element of an action: the centre and half-width that scale it, and the bounds that clip it."""
        return self._scaling.copy()

    @functools.cached_property
    def _scaling(self) -> Float[np.ndarray, "4 size"]:
        low, high = self._bounds()
        bounded = (np.abs(low) < _HUGE) & (np.abs(high) < _HUGE)
        lowest = np.where(bounded, low, -1)
        highest = np.where(bounded, high, 1)
        if self.rules > 1:
            endless = _ENDLESS if np.dtype(self.dtype).kind == "f" else 2**31 - 1
            bounded |= (np.abs(low) < endless) & (np.abs(high) < endless) & (low != -high)
            # With one bound that rules zero out, -1 is that bound, and the step to 0 is its size.
            near = np.clip(0, low, high)
            far = near + 2 * np.sign(near) * np.maximum(np.abs(near), 1)
            cases = [bounded, near > 0, near < 0]
            lowest = np.select(cases, [low, near, far], -1)
            highest = np.select(cases, [high, far, near], 1)
        if self.span is not None:
            lowest, highest = np.array(self.span)
        centre = (highest + lowest) / 2
        half_width = (highest - lowest) / 2
        return np.array([centre, half_width, _inward(low, high), _inward(high, low)], np.float32)

    def from_agent(self, action: Shaped[Array, "*batch size"] | RawAction) -> Array:
        if isinstance(action, RawAction):
            return action.values.reshape((*action.values.shape[:-1], *self.shape))
        centre, half_width, low, high = self.scaling()
        scaled = centre + half_width * jnp.nan_to_num(action)
        if not np.issubdtype(self.dtype, np.floating):
            scaled = jnp.round(scaled)
        return jnp.clip(scaled, low, high).reshape((*action.shape[:-1], *self.shape))

    def to_agent(self, action: Shaped[Array, "*batch size"]) -> Float[Array, "*batch size"]:
        centre, half_width, _, _ = self.scaling()
        return (action - centre) / np.where(half_width > 0, half_width, 1)

    def _bounds(self) -> tuple[Float[np.ndarray, " size"], Float[np.ndarray, " size"]]:
        low, high = self.inner_bounds if self.inner_bounds and self.rules > 2 else (self.low, self.high)
        size = math.prod(self.shape)
        return np.broadcast_to(np.array(low, float), size), np.broadcast_to(np.array(high, float), size)


def _inward(bound: np.ndarray, other: np.ndarray) -> np.ndarray:
    """`bound` in float32, rounded toward `other`, so that a clipped action is inside a float64 space too."""
    limit = np.finfo(np.float32).max
    rounded = np.clip(bound, -limit, limit).astype(np.float32)
    toward = np.clip(other, -limit, limit).astype(np.float32)
    moved_outward = np.sign(rounded - bound) * np.sign(other / 2 - rounded / 2) < 0
    return np.where(moved_outward, np.nextafter(rounded, toward), rounded)
