"""Weights beside their optimiser's state, for agents that train several sets."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import optax
from jaxtyping import Array, Float

from jaxdaw.core.clock import Clock
from jaxdaw.core.optimiser import OptimiserState, ScheduledOptimiser


class Trained(NamedTuple):
    weights: Any
    optimiser: OptimiserState

    @staticmethod
    def of(weights: Any, optimiser: ScheduledOptimiser) -> "Trained":
        return Trained(weights, optimiser.init(weights))

    def descending(
        self, loss_of: Callable[[Any], tuple[Array, Any]], optimiser: ScheduledOptimiser, clock: Clock
    ) -> tuple["Trained", Float[Array, ""], Any]:
        """The weights after one step, and what `loss_of` gave before it: the loss, and anything else."""
        (loss, found), gradients = jax.value_and_grad(loss_of, has_aux=True)(self.weights)
        return Trained(*optimiser.step(self.weights, self.optimiser, gradients, clock)), loss, found

    def starting_from(self, source: "Trained") -> "Trained":
        return self._replace(weights=source.weights)


def blended(target: Any, online: Any, share: float) -> Any:
    return optax.incremental_update(online, target, share)
