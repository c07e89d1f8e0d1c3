"""SYMPOL (Marton et al. 2025): hard, axis-aligned trees that gradients can train."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxdaw.core.normalisation import Normaliser
from jaxdaw.core.optimiser import parameter
from jaxdaw.core.spaces import Observation, Space
from jaxdaw.networks.trees.features import feature_count, raw_thresholds, signed_features
from jaxdaw.networks.trees.hard import HardTrees, vote
from jaxdaw.networks.trees.routing import chosen_splits, depth_of, path_to, route
from jaxdaw.settings.trees import Tree

_INITIAL_STD = 0.05
_HIDDEN_LOGIT = -1e9


class SympolTrees(eqx.Module):
    """One complete tree, or an ensemble that votes.

    Thresholds and votes do not decay, since for them zero is no simpler than any other value.
    """

    feature_logits: Float[Array, "trees nodes features"] = parameter(rate="feature_rate")
    thresholds: Float[Array, "trees nodes features"] = parameter(rate="threshold_rate", decays=False)
    leaves: Float[Array, "trees leaves outputs"] = parameter(rate="leaf_rate")
    branches: Float[Array, "trees nodes outputs"] | None = parameter(rate="leaf_rate")
    """What each node adds to the leaves below it, so that a leaf which few samples reach is like its neighbours."""
    votes: Float[Array, "trees leaves 1"] = parameter(rate="vote_rate", decays=False)
    visible: Float[Array, "trees 1 features"] = parameter(frozen=True)
    """It is 1 for the features that a tree may test."""
    spaces: tuple[Space, ...] = eqx.field(static=True, kw_only=True)

    def __init__(self, spaces: tuple[Space, ...], outputs: int, settings: Tree, key: PRNGKeyArray) -> None:
        self.spaces = spaces
        trees = settings.trees
        leaves = 2**settings.depth
        features = feature_count(spaces)
        subset_key, logits_key, thresholds_key, leaves_key, votes_key = jax.random.split(key, 5)
        self.feature_logits = _INITIAL_STD * jax.random.normal(logits_key, (trees, leaves - 1, features))
        self.thresholds = _INITIAL_STD * jax.random.normal(thresholds_key, (trees, leaves - 1, features))
        self.leaves = _INITIAL_STD * jax.random.normal(leaves_key, (trees, leaves, outputs))
        self.branches = jnp.zeros((trees, leaves - 1, outputs)) if settings.branch_values else None
        self.votes = _INITIAL_STD * jax.random.normal(votes_key, (trees, leaves, 1))
        ranks = jax.random.uniform(subset_key, (trees, 1, features)).argsort()
        self.visible = (ranks < _subset_size(features, trees)).astype(jnp.float32)

    def __call__(self, observation: Observation) -> Float[Array, "batch outputs"]:
        samples = signed_features(self.spaces, observation)
        if len(self.leaves) == 1:
            return route(self.feature_logits[0], self.thresholds[0], self.outputs()[0], samples)
        route_each_tree = jax.vmap(route, in_axes=(0, 0, 0, None))
        return vote(route_each_tree(self._logits(), self.thresholds, self._payloads(), samples))

    def hardened(self, normaliser: Normaliser) -> HardTrees:
        """Gives the same trees in raw units."""
        tested, thresholds = self.splits()
        raw = raw_thresholds(self.spaces, normaliser, tested, thresholds)
        return HardTrees.complete(tested, raw, self._payloads(), self.spaces)

    def splits(self) -> tuple[Int[Array, "trees nodes"], Float[Array, "trees nodes"]]:
        """Gives the feature that each node tests, and its threshold."""
        return chosen_splits(self._logits(), self.thresholds)

    def outputs(self) -> Float[Array, "trees leaves outputs"]:
        """Gives what a tree puts out at each leaf."""
        if self.branches is None:
            return self.leaves
        nodes = self.branches.shape[1]
        paths = path_to(jnp.arange(nodes + 1), depth_of(nodes))
        return self.leaves + self.branches[:, paths].sum(axis=2)

    def _logits(self) -> Float[Array, "trees nodes features"]:
        return jnp.where(self.visible > 0, self.feature_logits, _HIDDEN_LOGIT)

    def _payloads(self) -> Float[Array, "trees leaves payload"]:
        return jnp.concatenate([self.outputs(), self.votes], axis=-1)


def _subset_size(features: int, trees: int) -> int:
    """By the paper's rule, a tree gets a share of the features if the ensemble then sees each about three times."""
    size = min(features, max(10, min(50, int(0.8 * features))))
    return size if size * trees > 3 * features else features
