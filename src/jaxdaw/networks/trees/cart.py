"""Trees of any shape: grown by scikit-learn's CART, then tuned by gradients."""

import dataclasses
from types import ModuleType

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient
from jaxtyping import Array, Float

from jaxdaw.core.normalisation import Normaliser
from jaxdaw.core.optimiser import parameter
from jaxdaw.core.spaces import Observation, Space
from jaxdaw.errors import InputError, import_extra
from jaxdaw.networks.trees.features import raw_thresholds, signed_features
from jaxdaw.networks.trees.hard import HardTrees, descend
from jaxdaw.settings.trees import Cart


def require_cart() -> ModuleType:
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
        """Trees that are only a root, with room to grow to the budget."""
        trees, nodes = outputs if settings.per_action else 1, 2 ** (settings.max_depth + 1) - 1
        if settings.max_nodes is not None:
            nodes = min(nodes, settings.max_nodes // trees)
        if nodes < 3:
            raise InputError(f"max_nodes is {settings.max_nodes}, but {trees} trees need at least {3 * trees}.")
        arrays = (jnp.zeros((trees, nodes, *shape)) for shape in ((3,), (), (outputs // trees,)))
        return CartTrees(*arrays, spaces=spaces, depth=min(settings.max_depth, (nodes - 1) // 2))

    def fitted(
        self, features: Float[np.ndarray, "rows features"], labels: Float[np.ndarray, "rows outputs"]
    ) -> "CartTrees":
        """Leaves hold the mean label. On one-hot labels, squared error is the Gini impurity of a classifier."""
        wiring, thresholds, leaves = map(np.zeros_like, (self.wiring, self.thresholds, self.leaves))
        for index, own_labels in enumerate(np.split(labels, len(wiring), axis=1)):
            limits = {"max_depth": self.depth, "max_leaf_nodes": (wiring.shape[1] + 1) // 2}
            tree = require_cart().DecisionTreeRegressor(**limits, random_state=0).fit(features, own_labels).tree_
            nodes, splits = np.arange(tree.node_count), tree.children_left >= 0
            children = [np.where(splits, child, nodes) for child in (tree.children_left, tree.children_right)]
            wiring[index, nodes] = np.column_stack([splits * tree.feature, *children])
            # scikit-learn sends a tie left, and we send it right.
            rounded = tree.threshold.astype(np.float32)
            thresholds[index, nodes] = np.where(rounded > tree.threshold, rounded, np.nextafter(rounded, np.inf))
            leaves[index, nodes] = tree.value[..., 0]
        return dataclasses.replace(self, wiring=wiring, thresholds=thresholds, leaves=leaves)

    def __call__(self, observation: Observation) -> Float[Array, "batch outputs"]:
        samples, wiring = signed_features(self.spaces, observation), self.wiring.astype(jnp.int32)

        def reach(tested: Array, children: Array, thresholds: Array, leaves: Array) -> Array:
            """The leaf's value, with SYMPOL's straight-through gradient for the thresholds on the way."""
            splits = tested, stop_gradient(thresholds), children, samples
            own, path = descend(*splits, jnp.zeros((len(samples), 1), jnp.int32), self.depth)
            path = path[..., 0].T
            margins = thresholds[path] - jnp.take_along_axis(samples, tested[path], axis=1)
            other, _ = descend(*splits, children[path, (margins > 0).astype(jnp.int32)], self.depth)
            left_minus_right = jnp.where(margins > 0, 1, -1)[..., None] * stop_gradient(leaves[own] - leaves[other])
            gates = jax.nn.soft_sign(margins) / 2
            return leaves[own[:, 0]] + ((gates - stop_gradient(gates))[..., None] * left_minus_right).sum(axis=1)

        reached = jax.vmap(reach)(wiring[..., 0], wiring[..., 1:], self.thresholds, self.leaves)
        return reached.transpose(1, 0, 2).reshape(len(samples), -1)

    def hardened(self, normaliser: Normaliser) -> HardTrees:
        """The same trees in raw units."""
        wiring, values = self.wiring.astype(jnp.int32), jnp.pad(self.leaves, ((0, 0), (0, 0), (0, 1)))
        thresholds = raw_thresholds(self.spaces, normaliser, wiring[..., 0], self.thresholds)
        return HardTrees(wiring[..., 0], thresholds, wiring[..., 1:], values, self.spaces, self.depth, len(wiring) > 1)
