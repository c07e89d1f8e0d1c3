"""A wrapper that lets a user's own module be part of a run's state."""

from typing import Any

import equinox as eqx
import jax

from jaxdaw.errors import InputError


class Foreign(eqx.Module):
    """Keeps a module's functions and other non-arrays out of the run's state."""

    foreign_weights: Any
    rest: Any = eqx.field(static=True)

    def __init__(self, module: Any) -> None:
        self.foreign_weights, rest = eqx.partition(module, eqx.is_inexact_array)
        leaves, structure = jax.tree.flatten(rest)
        if any(eqx.is_array(leaf) for leaf in leaves):
            raise InputError("Every array in your network must be a float. Make the others static fields.")
        self.rest = (structure, tuple(leaves))

    def whole(self) -> Any:
        """Puts the user's module back together."""
        structure, leaves = self.rest
        return eqx.combine(self.foreign_weights, jax.tree.unflatten(structure, leaves))
