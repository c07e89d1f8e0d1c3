"""A soft decision tree, and the plain tree made from it (after Silva et al. 2020)."""

import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxdaw.core.normalisation import Normaliser
from jaxdaw.core.optimiser import parameter
from jaxdaw.core.spaces import Observation, Space
from jaxdaw.networks.trees.entmax import entmax
from jaxdaw.networks.trees.features import feature_count, raw_thresholds, signed_features
from jaxdaw.networks.trees.hard import HardTrees
from jaxdaw.networks.trees.routing import depth_of
from jaxdaw.settings.trees import SoftTree


class SoftTrees(eqx.Module):
    """Nodes are numbered breadth-first. The further its weighted features pass its bias, the more a node sends left."""

    feature_logits: Float[Array, "nodes features"]
    biases: Float[Array, " nodes"]
    leaves: Float[Array, "leaves outputs"]
    temperature: Float[Array, ""] = parameter(frozen=True)
    spaces: tuple[Space, ...] = eqx.field(static=True, kw_only=True)

    def __init__(self, spaces: tuple[Space, ...], outputs: int, settings: SoftTree, key: PRNGKeyArray) -> None:
        keys, leaves = jax.random.split(key, 3), 2**settings.depth
        self.feature_logits = 0.1 * jax.random.normal(keys[0], (leaves - 1, feature_count(spaces)))
        self.biases = jax.random.normal(keys[1], (leaves - 1,))
        self.leaves = 0.1 * jax.random.normal(keys[2], (leaves, outputs))
        self.temperature, self.spaces = jnp.float32(settings.temperature), spaces

    def weights(self) -> Float[Array, "nodes features"]:
        return entmax(self.feature_logits / jax.lax.stop_gradient(self.temperature))

    def __call__(self, observation: Observation) -> Float[Array, "batch outputs"]:
        margins = self.weights() @ signed_features(self.spaces, observation).T - self.biases[:, None]
        quarters = jnp.clip(margins / jax.lax.stop_gradient(self.temperature), -2, 2) / 4
        left = (quarters + jnp.sqrt(0.5 - quarters**2)) ** 2  # The first entry of entmax([margin, 0]).
        reach = jnp.ones_like(left[:1])
        for gates in jnp.split(left, [2**level - 1 for level in range(1, depth_of(len(left)))]):
            reach = jnp.stack([reach * gates, reach * (1 - gates)], axis=1).reshape(2 * len(gates), -1)
        return reach.T @ self.leaves

    def hardened(self, normaliser: Normaliser) -> HardTrees:
        """Each node keeps only its heaviest feature. Unlike for the other kinds, this changes the policy."""
        weights = self.weights()
        tested = weights.argmax(axis=1)
        thresholds = raw_thresholds(self.spaces, normaliser, tested, self.biases / weights.max(axis=1))
        leaves = jnp.pad(self.leaves, ((0, 0), (0, 1)))
        hard = HardTrees.complete(tested[None], thresholds[None], leaves[None], self.spaces)
        return dataclasses.replace(hard, children=hard.children[..., ::-1])
