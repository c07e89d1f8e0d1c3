"""Training with matrix products in bfloat16. Weights, sums and a memory's state stay float32."""

import copy
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp

T = TypeVar("T")


def precision_field() -> Any:
    """Declares the field that `at_full_precision` resets. That leaves a user's field of the same name alone."""
    return eqx.field(static=True, default="float32", metadata={"precision": True})


def in_precision(module: T, precision: str) -> T:
    """Returns `module` with its matrices rounded. A `product` with such a matrix is made in that precision."""
    return jax.tree.map(lambda leaf: leaf.astype(precision) if jnp.ndim(leaf) == 2 else leaf, module)


def at_full_precision(tree: T) -> T:
    """Returns `tree` with every module's `precision` back at float32."""

    def is_lowered(node: Any) -> bool:
        field = getattr(node, "__dataclass_fields__", {}).get("precision")
        return field is not None and "precision" in field.metadata and node.precision != "float32"

    def raised(node: Any) -> Any:
        if not is_lowered(node):
            return node
        node = copy.copy(node)
        object.__setattr__(node, "precision", "float32")
        return at_full_precision(node)

    return jax.tree.map(raised, tree, is_leaf=is_lowered)
