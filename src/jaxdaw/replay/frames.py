"""Images stored once each, however many stacks and transitions show them.

Frames go into one ring in the order that they are seen, so an episode of n steps takes n + 1. A stored observation
holds the indices of its frames in their place. Short episodes use the ring up sooner, and replay then holds fewer
transitions: at worst half its capacity, and all of it if episodes average 64 steps.
"""

import math

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, Shaped

from jaxdaw.core.spaces import Box, Space, Spaces
from jaxdaw.core.steps import Percept, Transition

# Below this many pixels, the bookkeeping would cost more than the copies.
_LEAST_PIXELS = 1024
_BLANK = -1


class Frames(eqx.Module):
    """The frames of a replay buffer's large images."""

    rings: tuple[Array | None, ...]
    """A ring of frames for each array of the observation that is a large image, and `None` for the others."""
    showing: Int[Array, "envs stack"]
    """The indices of the frames of each copy's latest observation."""
    cursor: Int[Array, ""]

    @staticmethod
    def empty(spaces: Spaces, *, capacity: int, envs: int) -> "Frames | None":
        """Returns empty rings, or `None` if there is no large image to store."""
        stack = spaces.frame_stack
        for_episode_starts = max(capacity // 64, min(capacity, 1024))
        size = capacity + for_episode_starts + _guard(envs, stack)
        rings = tuple(_empty_ring(space, size, stack) for space in spaces.observation)
        if all(ring is None for ring in rings):
            return None
        return Frames(rings=rings, showing=jnp.full((envs, stack), _BLANK), cursor=jnp.int32(0))

    @property
    def size(self) -> int:
        return next(len(ring) for ring in self.rings if ring is not None)

    def add(self, steps: Transition) -> tuple["Frames", Transition]:
        """Stores the new frames of one step of each copy. The steps come back with indices for images."""
        envs, stack = self.showing.shape
        first = steps.before.first
        # Each copy that starts an episode stores its opening frame, and then every copy stores the frame it reached.
        opening = (self.cursor + jnp.cumsum(first) - 1) % self.size
        reached = (self.cursor + first.sum() + jnp.arange(envs)) % self.size

        # A stack fills from its first place, and once it is full each new frame pushes the oldest out.
        places = jnp.arange(stack)
        before = jnp.where(first[:, None], jnp.where(places == 0, opening[:, None], _BLANK), self.showing)
        held = (before != _BLANK).sum(axis=1)
        newest = jnp.minimum(held, stack - 1)
        after = jnp.where(held[:, None] == stack, jnp.roll(before, -1, axis=1), before)
        after = jnp.where(places == newest[:, None], reached[:, None], after)

        def written(ring: Array, image_before: Array, image_after: Array) -> Array:
            if stack > 1:
                image_before = image_before[..., 0]
                image_after = frame_of(image_after, newest)
            rows = jnp.concatenate([jnp.where(first, opening, self.size), reached])
            return ring.at[rows].set(jnp.concatenate([image_before, image_after]), mode="drop")

        arrays = zip(self.rings, steps.before.observation, steps.after.observation, strict=True)
        rings = tuple(None if ring is None else written(ring, old, new) for ring, old, new in arrays)
        frames = Frames(rings=rings, showing=after, cursor=(reached[-1] + 1) % self.size)
        steps = steps._replace(
            before=self.with_indices(steps.before, before), after=self.with_indices(steps.after, after)
        )
        return frames, steps

    def with_indices(self, percept: Percept, indices: Int[Array, "*batch stack"]) -> Percept:
        """Puts `indices` in the place of each large image."""
        arrays = zip(self.rings, percept.observation, strict=True)
        return percept._replace(observation=tuple(array if ring is None else indices for ring, array in arrays))

    def with_images(self, percept: Percept) -> Percept:
        """Puts the images back in the place of their indices."""

        def restored(ring: Array | None, stored: Array) -> Array:
            if ring is None:
                return stored
            frames = ring.at[jnp.maximum(stored, 0)].get(mode="promise_in_bounds")
            if stored.shape[1] == 1:
                return frames[:, 0]
            return stacked(frames, stored != _BLANK)

        arrays = zip(self.rings, percept.observation, strict=True)
        return percept._replace(observation=tuple(restored(ring, stored) for ring, stored in arrays))

    def expiring(self, steps: Transition) -> Bool[Array, " batch"]:
        """Says whether the next tick could overwrite a frame that these stored steps show."""
        envs, stack = self.showing.shape
        arrays = zip(self.rings, steps.after.observation, strict=True)
        indices = next(indices for ring, indices in arrays if ring is not None)
        newest = frame_of(indices, (indices != _BLANK).sum(axis=1) - 1)
        age = (self.cursor - newest) % self.size
        return age > self.size - _guard(envs, stack)


def frame_of(stacks: Shaped[Array, "batch *image stack"], place: Int[Array, " batch"]) -> Shaped[Array, "batch *image"]:
    """Picks the frame at `place` out of each stack."""
    other_axes = [1] * (stacks.ndim - 1)
    chosen = jnp.arange(stacks.shape[-1]) == place.reshape(-1, *other_axes)
    return jnp.where(chosen, stacks, 0).sum(axis=-1, dtype=stacks.dtype)


def stacked(
    frames: Shaped[Array, "*batch stack height width"], shown: Bool[Array, "*batch stack"]
) -> Shaped[Array, "*batch height width stack"]:
    """Makes stacks of frames, with zeros for those that are not `shown`."""
    return jnp.moveaxis(jnp.where(shown[..., None, None], frames, 0), -3, -1)


def _empty_ring(space: Space, size: int, stack: int) -> Array | None:
    if not isinstance(space, Box) or not space.is_image or math.prod(space.shape) < _LEAST_PIXELS:
        return None
    frame_shape = space.shape[:-1] if stack > 1 else space.shape
    return jnp.zeros((size, *frame_shape), space.stored_dtype)


def _guard(envs: int, stack: int) -> int:
    """Returns the margin ahead of the cursor. A tick writes up to two frames a copy, and a step spans `stack + 1`."""
    return 2 * envs * (stack + 2)
