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
    """A complete tree in which each node sends a share of every sample each way.

    Nodes are numbered breadth first. The further its weighted features pass its bias, the more a node sends left.
    """

    feature_logits: Float[Array, "nodes features"]
    biases: Float[Array, " nodes"]
    leaves: Float[Array, "leaves outputs"]
    temperature: Float[Array, ""] = parameter(frozen=True)
    spaces: tuple[Space, ...] = eqx.field(static=True, kw_only=True)

    def __init__(self, spaces: tuple[Space, ...], outputs: int, settings: SoftTree, key: PRNGKeyArray) -> None:
        logits_key, biases_key, leaves_key = jax.random.split(key, 3)
        leaves = 2**settings.depth
        self.feature_logits = 0.1 * jax.random.normal(logits_key, (leaves - 1, feature_count(spaces)))
        self.biases = jax.random.normal(biases_key, (leaves - 1,))
        self.leaves = 0.1 * jax.random.normal(leaves_key, (leaves, outputs))
        self.temperature = jnp.float32(settings.temperature)
        self.spaces = spaces

    def weights(self) -> Float[Array, "nodes features"]:
        return entmax(self.feature_logits / jax.lax.stop_gradient(self.temperature))

    def __call__(self, observation: Observation) -> Float[Array, "batch outputs"]:
        margins = self.weights() @ signed_features(self.spaces, observation).T - self.biases[:, None]
        quarters = jnp.clip(margins / jax.lax.stop_gradient(self.temperature), -2, 2) / 4
        left = (quarters + jnp.sqrt(0.5 - quarters**2)) ** 2  # The first entry of entmax([margin, 0]).
        reach = jnp.ones_like(left[:1])
        level_starts = [2**level - 1 for level in range(1, depth_of(len(left)))]
        for gates in jnp.split(left, level_starts):
            reach = jnp.stack([reach * gates, reach * (1 - gates)], axis=1).reshape(2 * len(gates), -1)
        return reach.T @ self.leaves

    def hardened(self, normaliser: Normaliser) -> HardTrees:
        """Keeps only each node's heaviest feature. Unlike for the other kinds of tree, this changes the policy."""
        weights = self.weights()
        tested = weights.argmax(axis=1)
        thresholds = raw_thresholds(self.spaces, normaliser, tested, self.biases / weights.max(axis=1))
        leaves = jnp.pad(self.leaves, ((0, 0), (0, 1)))
        hard = HardTrees.complete(tested[None], thresholds[None], leaves[None], self.spaces)
        # A soft node sends large values left, and a hard one sends them right.
        return dataclasses.replace(hard, children=hard.children[..., ::-1])
