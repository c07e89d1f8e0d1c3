"""Training with matrix products in bfloat16. Weights, sums and a memory's state stay float32."""

import copy
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

T = TypeVar("T")


def in_precision(module: T, precision: str) -> T:
    """`module` with its matrices rounded. A `product` with such a matrix is made in that precision."""
    return jax.tree.map(lambda leaf: leaf.astype(precision) if jnp.ndim(leaf) == 2 else leaf, module)


def at_full_precision(tree: T) -> T:
    """`tree` with every module's `precision` back at float32."""

    def is_lowered(node: Any) -> bool:
        return getattr(node, "precision", None) == "bfloat16"

    def raised(node: Any) -> Any:
        if not is_lowered(node):
            return node
        node = copy.copy(node)
        object.__setattr__(node, "precision", "float32")
        return at_full_precision(node)

    return jax.tree.map(raised, tree, is_leaf=is_lowered)
