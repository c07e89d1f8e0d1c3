"""A space of whole numbers, or of a few values."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Array, Float, Int, Shaped

from jaxdaw.core.spaces.box import RawAction


@dataclass(frozen=True)
class Choices:
    """Whole numbers, each from its own range: Discrete, MultiDiscrete or MultiBinary. Or the few values in a log."""

    shape: tuple[int, ...]
    dtype: str
    sizes: tuple[int, ...]
    starts: tuple[int, ...]
    levels: tuple[tuple[float, ...], ...] = ()
    """If a log's action takes a few values such as 0, 50 and 100, these are each component's, and `starts` are 0."""

    @property
    def values(self) -> Sequence[Sequence[float]]:
        """The values that each component can take, from the lowest."""
        return self.levels or [range(start, start + size) for start, size in zip(self.starts, self.sizes, strict=True)]

    @functools.cached_property
    def stored_dtype(self) -> np.dtype:
        return np.dtype(np.int32)

    @functools.cached_property
    def _starts(self) -> Int[np.ndarray, " size"]:
        return np.array(self.starts, np.int32)

    @functools.cached_property
    def _levels(self) -> Shaped[np.ndarray, "size choices"]:
        """A component with fewer choices than another repeats its last."""
        padded = [np.pad(own, (0, max(self.sizes) - len(own)), mode="edge") for own in self.levels]
        return np.array(padded, np.float32 if np.dtype(self.dtype).kind == "f" else np.int32)

    def from_agent(self, action: Shaped[Array, "*batch size"] | RawAction) -> Array:
        assert not isinstance(action, RawAction)
        if self.levels:
            is_chosen = action[..., None] == np.arange(max(self.sizes), dtype=np.int32)
            values = (is_chosen * self._levels).sum(axis=-1, dtype=self._levels.dtype)
        else:
            values = action + self._starts
        return values.reshape((*action.shape[:-1], *self.shape))

    def to_agent(self, action: Shaped[Array, "*batch size"]) -> Int[Array, "*batch size"]:
        if self.levels:
            return abs(action[..., None] - self._levels).argmin(axis=-1).astype(np.int32)
        return (action - self._starts).astype(np.int32)

    def one_hot(self, action: Int[np.ndarray, "*batch size"]) -> Float[np.ndarray, "*batch choices"]:
        """An agent's action as a flag for each choice of each component, end to end."""
        flags = [action[..., [component]] == np.arange(size) for component, size in enumerate(self.sizes)]
        return np.concatenate(flags, axis=-1, dtype=np.float32)
