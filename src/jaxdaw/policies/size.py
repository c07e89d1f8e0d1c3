"""Counts the parameters that a policy acts with."""

from typing import Any

import equinox as eqx
import jax

from jaxdaw.core.normalisation import Normaliser
from jaxdaw.core.optimiser import unfrozen_leaves
from jaxdaw.core.spaces import Spaces
from jaxdaw.policies.law import LawPolicy
from jaxdaw.policies.protocol import forest_in
from jaxdaw.policies.stateful import without_state


def parameter_count(policy: Any, spaces: Spaces) -> int:
    """Counts the trained weights of a network, or the numbers that are left in a pruned tree or in a law."""
    if (forest := forest_in(policy, spaces)) is not None:
        return forest.numbers
    policy = without_state(policy)
    if isinstance(policy, LawPolicy):
        return jax.device_get(policy.law).numbers
    without_statistics = jax.tree.map(
        lambda node: None if _is_normaliser(node) else node, policy, is_leaf=_is_normaliser
    )
    return sum(leaf.size for name, leaf in unfrozen_leaves(without_statistics).items() if _is_weight(name, leaf))


def _is_normaliser(node: Any) -> bool:
    return isinstance(node, Normaliser)


def _is_weight(name: str, leaf: Any) -> bool:
    if not eqx.is_inexact_array(leaf) or name == "epsilon":
        return False
    # Outside a user's own module, a single number is a setting or a unit.
    return leaf.ndim > 0 or "foreign_weights" in name
