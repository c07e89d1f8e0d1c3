"""A policy that is one plain tree, whose leaves are actions in the environment's own units."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxdaw.core.distributions import Categorical
from jaxdaw.core.spaces import Box, RawAction, Space, Spaces
from jaxdaw.core.steps import Percept
from jaxdaw.networks.trees.plain import Forest, forest_of
from jaxdaw.networks.trees.sparse import SparseTrees, clipped, raw_columns


class TreePolicy(eqx.Module):
    """A tree has no randomness of its own, so it plays alike with a key and without."""

    tree: SparseTrees
    space: Space = eqx.field(static=True)
    depth: int = eqx.field(static=True)
    masked: bool = eqx.field(static=True)

    def blank_memory(self, batch: int) -> None:
        return None

    def __call__(self, memory: None, percept: Percept, key: PRNGKeyArray | None) -> tuple[None, Any]:
        if percept.action_mask is not None and not self.masked:
            # A leaf made without masks has one choice. Where that is forbidden, the first allowed one is taken.
            return None, leaf_action(self.scores(percept), self.space, True, percept.action_mask)
        action = leaf_action(self._outputs(percept), self.space, self.masked, percept.action_mask)
        if isinstance(self.space, Box):
            return None, RawAction(action)
        return None, action

    def scores(self, percept: Percept) -> Float[Array, "batch outputs"]:
        """The leaf's scores under masks, and otherwise a flag for each choice, or the continuous action."""
        outputs = self._outputs(percept)
        space = self.space
        if isinstance(space, Box) or self.masked:
            return outputs
        flags = []
        for component, (start, size) in enumerate(zip(space.starts, space.sizes, strict=True)):
            flags.append(outputs[:, component : component + 1] == start + np.arange(size))
        return jnp.concatenate(flags, axis=1).astype(jnp.float32)

    def forest(self, spaces: Spaces) -> Forest:
        return forest_of(jax.device_get(self.tree).root(0), spaces)

    def _outputs(self, percept: Percept) -> Float[Array, "batch outputs"]:
        x = raw_columns(percept.observation)
        trees = jnp.zeros(len(x), jnp.int32)
        return self.tree.outputs(trees, self.tree.leaves(trees, x, self.depth), x)


def leaf_action(
    outputs: Float[Array, "batch outputs"], space: Space, masked: bool, mask: Bool[Array, "batch choices"] | None
) -> Array:
    """Choices counted from 0, or a continuous action in raw units."""
    if isinstance(space, Box):
        return clipped(outputs, space)
    if masked:
        return Categorical.over(space.sizes, outputs, mask).mode()
    return jnp.clip(outputs.astype(jnp.int32) - np.array(space.starts, np.int32), 0, np.array(space.sizes) - 1)
