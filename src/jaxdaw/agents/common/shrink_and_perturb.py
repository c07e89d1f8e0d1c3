"""Shrink and perturb (Ash and Adams 2020) moves inherited weights part of the way to fresh ones.

A confident policy seldom tries the actions that a changed task rewards, so it can learn more slowly than a fresh one.
The output layer holds that confidence and is mostly replaced. The hidden layers hold what transfers, and mostly stay.
"""

from typing import Any, TypeVar

import equinox as eqx
import jax

from jaxdaw.networks.layers import Dense
from jaxdaw.networks.models import UserModel

T = TypeVar("T")

# The shares of the inherited weights that are kept.
_HIDDEN_SHARE = 0.8
_OUTPUT_SHARE = 0.1
# Nothing says which layer of a user's network is the last, so all of them get one share.
_USER_SHARE = 0.4


def shrunk_and_perturbed(inherited: T, fresh: T) -> T:
    """Blends two models of one shape. A tree keeps its tests, and a memory whatever is not in a dense layer."""
    if isinstance(inherited, UserModel):
        return _blend(inherited, fresh, _USER_SHARE)

    def blend_if_dense(old: Any, new: Any) -> Any:
        return _blend(old, new, _HIDDEN_SHARE) if _is_dense(old) else old

    blended = jax.tree.map(blend_if_dense, inherited, fresh, is_leaf=_is_dense)
    output = _blend(_output_layer(inherited), _output_layer(fresh), _OUTPUT_SHARE)
    return eqx.tree_at(_output_layer, blended, output)


def _blend(old: T, new: T, share: float) -> T:
    return jax.tree.map(lambda kept, added: share * kept + (1 - share) * added, old, new)


def _is_dense(node: Any) -> bool:
    return isinstance(node, Dense)


def _output_layer(model: Any) -> Any:
    """Returns a tree's leaves and what its branches add to them, or a network's last dense layer."""
    if getattr(model, "branches", None) is not None:
        return model.leaves, model.branches
    if hasattr(model, "leaves"):
        return model.leaves
    return [node for node in jax.tree.leaves(model, is_leaf=_is_dense) if _is_dense(node)][-1]
