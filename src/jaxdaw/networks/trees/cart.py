"""Trees of any shape, which scikit-learn's CART grows and gradients may then tune."""

import dataclasses
import functools
from types import ModuleType

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient
from jaxtyping import Array, Float, Int

from jaxdaw.core.normalisation import Normaliser
from jaxdaw.core.optimiser import parameter
from jaxdaw.core.spaces import Observation, Space
from jaxdaw.errors import InputError, import_extra
from jaxdaw.networks.trees.features import raw_thresholds, signed_features
from jaxdaw.networks.trees.hard import HardTrees, descend
from jaxdaw.settings.trees import Cart


def require_cart() -> ModuleType:
    """Imports scikit-learn's trees, or says how to install them."""
    return import_extra("sklearn.tree", "distil", "Fitting a tree to a teacher")


class CartTrees(eqx.Module):
    wiring: Float[Array, "trees nodes 3"] = parameter(frozen=True)
    """Each node's feature and two children. Optimisers want floats, but these get no gradient."""
    thresholds: Float[Array, "trees nodes"] = parameter(rate="threshold_rate", decays=False)
    leaves: Float[Array, "trees nodes outputs"] = parameter(rate="leaf_rate")
    spaces: tuple[Space, ...] = eqx.field(static=True, kw_only=True)
    depth: int = eqx.field(static=True, kw_only=True)

    @staticmethod
    def blank(spaces: tuple[Space, ...], outputs: int, settings: Cart) -> "CartTrees":
        """Makes trees that are only a root, with room to grow to the settings' limits."""
        trees = outputs if settings.per_action else 1
        nodes = 2 ** (settings.max_depth + 1) - 1
        if settings.max_nodes is not None:
            nodes = min(nodes, settings.max_nodes // trees)
        if nodes < 3:
            raise InputError(f"max_nodes is {settings.max_nodes}, but {trees} trees need at least {3 * trees}.")
        return CartTrees(
            wiring=jnp.zeros((trees, nodes, 3)),
            thresholds=jnp.zeros((trees, nodes)),
            leaves=jnp.zeros((trees, nodes, outputs // trees)),
            spaces=spaces,
            depth=min(settings.max_depth, (nodes - 1) // 2),
        )

    def fitted(
        self, features: Float[np.ndarray, "rows features"], labels: Float[np.ndarray, "rows outputs"]
    ) -> "CartTrees":
        """Grows trees of at most this size, whose leaves hold the mean label.

        CART minimises squared error, which on one-hot labels is the Gini impurity of a classifier.
        """
        wiring = np.zeros_like(self.wiring)
        thresholds = np.zeros_like(self.thresholds)
        leaves = np.zeros_like(self.leaves)
        trees, most_nodes = thresholds.shape
        for index, own_labels in enumerate(np.split(labels, trees, axis=1)):
            regressor = require_cart().DecisionTreeRegressor(
                max_depth=self.depth, max_leaf_nodes=(most_nodes + 1) // 2, random_state=0
            )
            tree = regressor.fit(features, own_labels).tree_
            nodes = np.arange(tree.node_count)
            is_split = tree.children_left >= 0
            wiring[index, nodes, 0] = np.where(is_split, tree.feature, 0)
            wiring[index, nodes, 1] = np.where(is_split, tree.children_left, nodes)
            wiring[index, nodes, 2] = np.where(is_split, tree.children_right, nodes)
            # scikit-learn sends a tie left, and we send it right.
            rounded = tree.threshold.astype(np.float32)
            thresholds[index, nodes] = np.where(rounded > tree.threshold, rounded, np.nextafter(rounded, np.inf))
            leaves[index, nodes] = tree.value[..., 0]
        return dataclasses.replace(self, wiring=wiring, thresholds=thresholds, leaves=leaves)

    def __call__(self, observation: Observation) -> Float[Array, "batch outputs"]:
        samples = signed_features(self.spaces, observation)
        wiring = self.wiring.astype(jnp.int32)

        def reach(
            tested: Int[Array, " nodes"],
            children: Int[Array, "nodes 2"],
            thresholds: Float[Array, " nodes"],
            leaves: Float[Array, "nodes outputs"],
        ) -> Float[Array, "batch outputs"]:
            """Gives the leaf's value, with SYMPOL's straight-through gradient for the thresholds on the way."""
            descend_from = functools.partial(
                descend, tested, stop_gradient(thresholds), children, samples, depth=self.depth
            )
            own_leaf, path = descend_from(jnp.zeros((len(samples), 1), jnp.int32))
            path = path[..., 0].T
            margins = thresholds[path] - jnp.take_along_axis(samples, tested[path], axis=1)
            went_left = margins > 0
            # A threshold matters by how much the value would change if the sample took the other turn there.
            other_leaves, _ = descend_from(children[path, went_left.astype(jnp.int32)])
            signs = jnp.where(went_left, 1, -1)[..., None]
            left_minus_right = signs * stop_gradient(leaves[own_leaf] - leaves[other_leaves])
            gates = jax.nn.soft_sign(margins) / 2
            value = leaves[own_leaf[:, 0]]
            return value + ((gates - stop_gradient(gates))[..., None] * left_minus_right).sum(axis=1)

        reached = jax.vmap(reach)(wiring[..., 0], wiring[..., 1:], self.thresholds, self.leaves)
        return reached.transpose(1, 0, 2).reshape(len(samples), -1)

    def hardened(self, normaliser: Normaliser) -> HardTrees:
        """Gives the same trees in raw units."""
        wiring = self.wiring.astype(jnp.int32)
        tested = wiring[..., 0]
        return HardTrees(
            tested=tested,
            thresholds=raw_thresholds(self.spaces, normaliser, tested, self.thresholds),
            children=wiring[..., 1:],
            values=jnp.pad(self.leaves, ((0, 0), (0, 0), (0, 1))),
            spaces=self.spaces,
            depth=self.depth,
            per_action=len(wiring) > 1,
        )
