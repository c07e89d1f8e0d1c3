"""Keeps a network from explaining a few rare losses by the observations at which they happened to fall."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxdaw.agents.common.mode import RunMode
from jaxdaw.core.clock import Clock
from jaxdaw.core.packing import named_leaves

# A loss is rare and large if it is this many times the typical size of a reward.
_LARGE = 30
# This is one over the prior's variance. Much more drowns a weak signal, and much less leaves the noise in.
_PRECISION = 60


class WeightPrior(NamedTuple):
    """A Gaussian prior on weights, which counts for as much as the rare losses that the network fails to predict.

    Biases are free, so a loss keeps its whole size in the values, and is only spread over more observations.
    """

    samples: Any
    """The most steps that there are to learn from. With `None`, there is no prior."""
    offline: bool = False
    typical_reward: float = 1.0
    """The typical size of a reward, in the units of the learner."""

    @staticmethod
    def of(mode: RunMode, capacity: int, *, enabled: bool, typical_reward: float = 1.0) -> "WeightPrior":
        if not enabled:
            return WeightPrior(None)
        return WeightPrior(mode.dataset_steps if mode.offline else capacity, mode.offline, typical_reward)

    def added_to(
        self, losses: Float[Array, "*batch"], rewards: Float[Array, "*#batch"], network: Any, clock: Clock
    ) -> Float[Array, "*batch"]:
        """Returns the `losses` of steps with these normalised `rewards`, each with its share of the penalty."""
        if self.samples is None:
            return losses
        samples = jnp.float32(self.samples)
        if not self.offline:
            samples = jnp.minimum(samples, clock.horizon_steps)
        is_rare = rewards < -_LARGE * self.typical_reward
        # A user's loss may be negative, and would then reward large weights.
        noise = jnp.where(is_rare & (losses > 0), jax.lax.stop_gradient(losses), 0)
        # Smaller values need smaller weights.
        precision = _PRECISION / self.typical_reward**0.5
        return losses + noise * (precision * _squared_weights(network) / samples)


def _squared_weights(network: Any) -> Float[Array, ""]:
    leaves = named_leaves(network)
    matrices = [leaf for name, leaf in leaves.items() if leaf.ndim > 1 and not name.endswith("bias")]
    return sum((jnp.vdot(matrix, matrix) for matrix in matrices), start=jnp.float32(0))
