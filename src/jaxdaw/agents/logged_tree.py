"""A tree that learns from a dataset, with no simulator.

CART is fitted once, to the dataset's actions or, if there is a teacher, to its labels for the dataset's observations.
"""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxdaw.agents.common.teacher import Teacher
from jaxdaw.agents.common.tree_fitting import check_tree_fits_actions, tree_features, with_fitted_tree
from jaxdaw.agents.diagnostics.trees import forest_outputs
from jaxdaw.core.clock import Clock
from jaxdaw.core.normalisation import Normaliser
from jaxdaw.core.outputs import MAIN_POLICY, EvalContext, Outputs
from jaxdaw.core.spaces import Choices, Spaces
from jaxdaw.core.steps import Percept
from jaxdaw.datasets.dataset import Dataset
from jaxdaw.networks.encoder import flat_width
from jaxdaw.networks.trees.cart import CartTrees, require_cart
from jaxdaw.policies.actor import Actor, ActorPolicy, hardened
from jaxdaw.policies.protocol import Policy
from jaxdaw.settings.distil import Distil
from jaxdaw.settings.tree_search import TreeSearch
from jaxdaw.settings.trees import Cart

# The spread of a continuous action when the policy is sampled.
_ACTION_STD = 0.1


class LoggedTreeAgent:
    """What `distil` and `tree-search` both do when a run has a dataset. Its state is its policy."""

    metrics = ()

    def __init__(self, settings: Distil | TreeSearch, spaces: Spaces, parts: Mapping[str, Any]) -> None:
        self.settings = settings
        self.spaces = spaces
        self.teacher: Teacher | None = parts.get("teacher")
        if isinstance(settings, Distil):
            self.tree_settings = settings.tree
        else:
            self.tree_settings = Cart(max_nodes=max(settings.max_nodes, 3), max_depth=settings.max_depth)
        check_tree_fits_actions(self.tree_settings, spaces)

    def init(self, key: PRNGKeyArray) -> ActorPolicy:
        spaces = self.spaces
        tree = CartTrees.blank(spaces.observation, flat_width(spaces.action), self.tree_settings)
        return ActorPolicy(Actor(tree, spaces.action, _ACTION_STD), Normaliser.of(spaces, enabled=True))

    def fit_dataset(self, state: ActorPolicy, dataset: Dataset) -> ActorPolicy:
        """Fits the tree, on the host, to at most `samples` of the dataset's steps that are not held out."""
        rows = dataset.spread(dataset.acted & ~dataset.held_out, self.settings.samples)
        percepts = dataset.percepts(rows)
        normaliser = state.normaliser.including(percepts.observation)
        features = np.asarray(tree_features(self.spaces, normaliser, percepts.observation))
        labels = self._labels(percepts, dataset.action[rows])
        shape = state.actor.model
        assert isinstance(shape, CartTrees)
        return ActorPolicy(with_fitted_tree(state.actor, shape, features, labels), normaliser)

    def _labels(self, percepts: Percept, logged_actions: np.ndarray) -> Float[np.ndarray, "rows outputs"]:
        if self.teacher is not None:
            # The rows are whole episodes in order, so they are one environment's stretch of play.
            stretch = jax.tree.map(lambda leaf: leaf[:, None], percepts)
            return self.teacher.labels(stretch)[:, 0]
        if isinstance(self.spaces.action, Choices):
            return self.spaces.action.one_hot(logged_actions)
        return logged_actions

    def check(self, clock: Clock) -> None:
        require_cart()

    def untrained_until(self, clock: Clock) -> dict[str, int]:
        return {MAIN_POLICY: 1}

    def updates(self, state: ActorPolicy) -> Int[Array, ""]:
        return jnp.int32(0)

    def policies(self, state: ActorPolicy) -> dict[str, Policy]:
        return {MAIN_POLICY: hardened(state)}

    def outputs(self, context: EvalContext) -> Outputs:
        return forest_outputs(context.policies[MAIN_POLICY].forest(self.spaces))
