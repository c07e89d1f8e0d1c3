"""A network that meets its features in the order of their names, so that a log's order of columns changes nothing."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxdaw.core.optimiser import parameter
from jaxdaw.core.spaces import Box, Observation, Spaces
from jaxdaw.networks.models import Model


class ByName(eqx.Module):
    model: Model
    order: Float[Array, " features"] = parameter(frozen=True)
    """It stays with the weights, which may go on where the names differ. Optimisers want floats."""

    def __call__(self, observation: Observation) -> Float[Array, "batch outputs"]:
        order = jnp.round(jax.lax.stop_gradient(self.order)).astype(jnp.int32)
        return self.model((observation[0][:, order], *observation[1:]))


def by_name(model: Model, spaces: Spaces) -> Model:
    """Only an observation that is one vector can have come from columns in any order."""
    space, *others = spaces.observation
    if others or not isinstance(space, Box) or len(space.shape) != 1:
        return model
    names = [name.casefold() for name in spaces.feature_names]
    return ByName(model, jnp.float32(np.argsort(names) if len(names) == spaces.size else np.arange(spaces.size)))
