"""The recipe by which CART turns labelled observations into an actor."""

import dataclasses

import equinox as eqx
import numpy as np
from jaxtyping import Array, Float

from jaxdaw.core.normalisation import Normaliser
from jaxdaw.core.spaces import Choices, Observation, Spaces
from jaxdaw.errors import InputError
from jaxdaw.networks.trees.cart import CartTrees
from jaxdaw.networks.trees.features import signed_features
from jaxdaw.policies.actor import Actor
from jaxdaw.settings.trees import Cart

# This keeps an action that no sample in a leaf took within reach of refinement.
_LEAST_CHANCE = 1e-2


def check_tree_fits_actions(settings: Cart, spaces: Spaces) -> None:
    if settings.per_action and isinstance(spaces.action, Choices):
        raise InputError("agent.tree.per_action needs continuous actions. Turn it off.")


def tree_features(spaces: Spaces, normaliser: Normaliser, observation: Observation) -> Float[Array, "rows features"]:
    """Returns the features that a tree sees when it acts behind `normaliser`."""
    return signed_features(spaces.observation, normaliser(observation))


def with_fitted_tree(
    actor: Actor,
    shape: CartTrees,
    features: Float[np.ndarray, "rows features"],
    labels: Float[np.ndarray, "rows outputs"],
) -> Actor:
    """Returns `actor` with a tree for its model, which is as large as `shape` allows and is fitted to the labels."""
    tree = shape.fitted(features, labels)
    if isinstance(actor.space, Choices):
        # CART's leaves hold chances, and an actor's model gives logits.
        tree = dataclasses.replace(tree, leaves=np.log(tree.leaves + _LEAST_CHANCE))
    return eqx.tree_at(lambda actor: actor.model, actor, tree)
