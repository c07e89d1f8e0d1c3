"""Weights beside their optimiser's state, for agents that train several sets."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import optax
from jaxtyping import Array, Float

from jaxdaw.core.clock import Clock
from jaxdaw.core.optimiser import OptimiserState, ScheduledOptimiser


class TrainState(NamedTuple):
    """One set of weights, and the state of the optimiser that trains them."""

    weights: Any
    optimiser: OptimiserState

    @staticmethod
    def of(weights: Any, optimiser: ScheduledOptimiser) -> "TrainState":
        return TrainState(weights, optimiser.init(weights))

    def gradient_step(
        self, loss_of: Callable[[Any], tuple[Array, Any]], optimiser: ScheduledOptimiser, clock: Clock
    ) -> tuple["TrainState", Float[Array, ""], Any]:
        """Returns the state after one step down `loss_of`, then the loss and whatever else that returned with it."""
        (loss, auxiliary), gradients = jax.value_and_grad(loss_of, has_aux=True)(self.weights)
        weights, optimiser_state = optimiser.step(self.weights, self.optimiser, gradients, clock)
        return TrainState(weights, optimiser_state), loss, auxiliary

    def starting_from(self, source: "TrainState") -> "TrainState":
        """Takes the source's weights, and keeps the fresh optimiser."""
        return self._replace(weights=source.weights)


def polyak_average(target: Any, online: Any, share: float) -> Any:
    """Moves a target network that share of the way to the online one."""
    return optax.incremental_update(online, target, share)
