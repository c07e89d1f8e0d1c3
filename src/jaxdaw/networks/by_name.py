"""A network that reads its features in the order of their names, so that the order of columns changes nothing."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxdaw.core.optimiser import parameter
from jaxdaw.core.spaces import Box, Observation, Spaces
from jaxdaw.networks.models import Model


class ByName(eqx.Module):
    """Reorders the features of an observation before `model` reads them."""

    model: Model
    order: Float[Array, " features"] = parameter(frozen=True)
    """The order stays with the weights, which may go on where the names differ. It is floats for the optimiser."""

    def __call__(self, observation: Observation) -> Float[Array, "batch outputs"]:
        order = jnp.round(jax.lax.stop_gradient(self.order)).astype(jnp.int32)
        return self.model((observation[0][:, order], *observation[1:]))


def by_name(model: Model, spaces: Spaces) -> Model:
    """Wraps `model` in `ByName` if the observation is one vector, since only that can have come from columns."""
    space, *others = spaces.observation
    if others or not isinstance(space, Box) or len(space.shape) != 1:
        return model
    names = [name.casefold() for name in spaces.feature_names]
    order = np.argsort(names) if len(names) == spaces.size else np.arange(spaces.size)
    return ByName(model, jnp.float32(order))
