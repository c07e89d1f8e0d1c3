"""Images stored once each, however many stacks and transitions show them.

Frames go into one ring in the order that they are seen, so an episode of n steps takes n + 1. A stored observation
holds the indices of its frames in their place. Short episodes use the ring up sooner, and replay then holds fewer
transitions: at worst half its capacity, and all of it if episodes average 64 steps.
"""

import dataclasses
import math

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, Shaped

from jaxdaw.core.spaces import Box, Spaces
from jaxdaw.core.steps import Percept, Transition

# Below this many pixels, the bookkeeping would cost more than the copies.
_LEAST_PIXELS = 1024
_BLANK = -1


class Frames(eqx.Module):
    rings: tuple[Array | None, ...]
    """One for each array of the observation that is a large image."""
    showing: Int[Array, "envs stack"]
    """The indices of each copy's latest observation."""
    cursor: Int[Array, ""]

    @staticmethod
    def empty(spaces: Spaces, *, capacity: int, envs: int) -> "Frames | None":
        """`None` if there is no large image to store."""
        stack = spaces.frame_stack
        size = capacity + max(capacity // 64, min(capacity, 1024)) + _guard(envs, stack)
        rings = tuple(
            jnp.zeros((size, *space.shape[: -1 if stack > 1 else None]), space.stored_dtype)
            if isinstance(space, Box) and space.is_image and math.prod(space.shape) >= _LEAST_PIXELS
            else None
            for space in spaces.observation
        )
        if all(ring is None for ring in rings):
            return None
        return Frames(rings, jnp.full((envs, stack), _BLANK), jnp.int32(0))

    @property
    def size(self) -> int:
        return next(len(ring) for ring in self.rings if ring is not None)

    def add(self, steps: Transition) -> tuple["Frames", Transition]:
        """Stores the new frames of one step of each copy. The steps come back with indices for images."""
        (envs, stack), first = self.showing.shape, steps.before.first
        opening = (self.cursor + jnp.cumsum(first) - 1) % self.size
        indices, places = (self.cursor + first.sum() + jnp.arange(envs)) % self.size, jnp.arange(stack)
        before = jnp.where(first[:, None], jnp.where(places == 0, opening[:, None], _BLANK), self.showing)
        held = (before != _BLANK).sum(axis=1)
        newest = jnp.minimum(held, stack - 1)
        after = jnp.where(held[:, None] == stack, jnp.roll(before, -1, axis=1), before)
        after = jnp.where(places == newest[:, None], indices[:, None], after)

        def written(ring: Array, old: Array, new: Array) -> Array:
            if stack > 1:
                old, new = old[..., 0], frame_of(new, newest)
            rows = jnp.concatenate([jnp.where(first, opening, self.size), indices])
            return ring.at[rows].set(jnp.concatenate([old, new]), mode="drop")

        arrays = zip(self.rings, steps.before.observation, steps.after.observation, strict=True)
        rings = tuple(None if ring is None else written(ring, old, new) for ring, old, new in arrays)
        stored = self.with_indices(steps.before, before), self.with_indices(steps.after, after)
        steps = steps._replace(before=stored[0], after=stored[1])
        return dataclasses.replace(self, rings=rings, showing=after, cursor=(indices[-1] + 1) % self.size), steps

    def with_indices(self, percept: Percept, indices: Int[Array, "*batch stack"]) -> Percept:
        arrays = zip(self.rings, percept.observation, strict=True)
        return percept._replace(observation=tuple(array if ring is None else indices for ring, array in arrays))

    def with_images(self, percept: Percept) -> Percept:
        def images(ring: Array, indices: Array) -> Array:
            frames = ring.at[jnp.maximum(indices, 0)].get(mode="promise_in_bounds")
            return frames[:, 0] if indices.shape[1] == 1 else stacked(frames, indices != _BLANK)

        arrays = zip(self.rings, percept.observation, strict=True)
        return percept._replace(observation=tuple(x if ring is None else images(ring, x) for ring, x in arrays))

    def expiring(self, steps: Transition) -> Bool[Array, " batch"]:
        """Whether the next tick could overwrite a frame that these stored steps show."""
        arrays = zip(self.rings, steps.after.observation, strict=True)
        indices = next(indices for ring, indices in arrays if ring is not None)
        newest = frame_of(indices, (indices != _BLANK).sum(axis=1) - 1)
        return (self.cursor - newest) % self.size > self.size - _guard(*self.showing.shape)


def frame_of(stacks: Shaped[Array, "batch *image stack"], place: Int[Array, " batch"]) -> Shaped[Array, "batch *image"]:
    chosen = jnp.arange(stacks.shape[-1]) == place.reshape(-1, *[1] * (stacks.ndim - 1))
    return jnp.where(chosen, stacks, 0).sum(axis=-1, dtype=stacks.dtype)


def stacked(
    frames: Shaped[Array, "*batch stack height width"], shown: Bool[Array, "*batch stack"]
) -> Shaped[Array, "*batch height width stack"]:
    return jnp.moveaxis(jnp.where(shown[..., None, None], frames, 0), -3, -1)


def _guard(envs: int, stack: int) -> int:
    """A tick writes at most two frames for each copy, and a step shows those of `stack + 1` ticks."""
    return 2 * envs * (stack + 2)
