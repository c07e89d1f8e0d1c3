"""A tree with no simulator: CART is fitted once, to a teacher's answers at a log's observations or to its actions."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxdaw.agents.common.hooks import DATASET
from jaxdaw.agents.common.protocol import Metrics
from jaxdaw.agents.diagnostics.trees import forest_outputs
from jaxdaw.core.clock import Clock
from jaxdaw.core.normalisation import Normaliser
from jaxdaw.core.outputs import MAIN_POLICY, EvalContext, Outputs
from jaxdaw.core.spaces import Choices, Spaces
from jaxdaw.core.steps import Percept, Transition
from jaxdaw.datasets.dataset import Dataset
from jaxdaw.errors import InputError
from jaxdaw.networks.encoder import flat_width
from jaxdaw.networks.trees.cart import CartTrees, require_cart
from jaxdaw.networks.trees.features import signed_features
from jaxdaw.policies.actor import Actor, ActorPolicy, hardened
from jaxdaw.policies.protocol import Policy
from jaxdaw.settings.distil import Distil
from jaxdaw.settings.tree_search import TreeSearch
from jaxdaw.settings.trees import Cart

_LEAST_CHANCE, _STD = 1e-2, 0.1


@dataclass(frozen=True)
class OneTick:
    warmup_ticks = 0

    def learns_at(self, clock: Clock) -> Any:
        return False

    restarts_at = learns_at

    def budget(self, clock: Clock) -> tuple[int, int]:
        return 1, 0


class LoggedTreeAgent:
    metrics, pace = ("loss",), OneTick()

    def __init__(self, settings: Distil | TreeSearch, spaces: Spaces, parts: Mapping[str, Any]) -> None:
        self.settings, self.spaces, self.parts = settings, spaces, parts
        self.shape = (
            settings.tree
            if isinstance(settings, Distil)
            else Cart(max_nodes=max(settings.max_nodes, 3), max_depth=settings.max_depth)
        )
        if self.shape.per_action and isinstance(spaces.action, Choices):
            raise InputError("agent.tree.per_action needs continuous actions. Turn it off.")

    def init(self, key: PRNGKeyArray) -> ActorPolicy:
        spaces = self.spaces
        tree = CartTrees.blank(spaces.observation, flat_width(spaces.action), self.shape)
        return ActorPolicy(Actor(tree, spaces.action, _STD), Normaliser.of(spaces, True))

    def learn_from(self, state: Any, steps: Transition, clock: Clock, key: PRNGKeyArray) -> tuple[Any, Metrics]:
        """All its work is done on the host, at the end of the stage."""
        return state, {"loss": jnp.float32(0), "ready": jnp.float32(0)}

    def stage_ends(self, clock: Clock) -> list[int]:
        return [1]

    def on_stage_end(self, state: ActorPolicy, clock: Clock) -> ActorPolicy:
        dataset: Dataset = self.parts[DATASET]()
        rows = dataset.spread(dataset.acted & ~dataset.held_out, self.settings.samples)
        percepts, blank = dataset.percepts(rows), state.actor.model
        normaliser = state.normaliser.including(percepts.observation)
        features = np.asarray(signed_features(self.spaces.observation, normaliser(percepts.observation)))
        assert isinstance(blank, CartTrees)
        tree = blank.fitted(features, self._labels(dataset, rows, percepts))
        if isinstance(self.spaces.action, Choices):
            tree = eqx.tree_at(lambda each: each.leaves, tree, np.log(tree.leaves + _LEAST_CHANCE))
        return ActorPolicy(eqx.tree_at(lambda actor: actor.model, state.actor, tree), normaliser)

    def _labels(
        self, dataset: Dataset, rows: Int[np.ndarray, " rows"], percepts: Percept
    ) -> Float[np.ndarray, "rows outputs"]:
        if "teacher" in self.parts:
            return self.parts["teacher"].labels(jax.tree.map(lambda leaf: leaf[:, None], percepts))[:, 0]
        if isinstance(space := self.spaces.action, Choices):
            flags = [dataset.action[rows, index, None] == np.arange(size) for index, size in enumerate(space.sizes)]
            return np.concatenate(flags, axis=1, dtype=np.float32)
        return dataset.action[rows]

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
