"""Networks that value one given action, of any kind."""

import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, Shaped

from jaxdaw.core.spaces import Box, Choices, Observation, Spaces
from jaxdaw.networks.by_name import by_name
from jaxdaw.networks.encoder import flat_width
from jaxdaw.networks.models import Feedforward, Model
from jaxdaw.settings.groups import Network


class Critics(eqx.Module):
    members: list[Model]

    def __init__(self, spaces: Spaces, count: int, settings: Network, key: PRNGKeyArray) -> None:
        if isinstance(action := spaces.action, Choices):
            action = Choices((len(action.sizes),), "int32", action.sizes, (0,) * len(action.sizes))
        else:
            action = Box((flat_width(action),), "float32", (-1.0,), (1.0,))
        both = dataclasses.replace(spaces, observation=(*spaces.observation, action))
        self.members = [by_name(Feedforward(both, 1, settings, own), spaces) for own in jax.random.split(key, count)]

    def __call__(self, observation: Observation, action: Shaped[Array, "batch size"]) -> Float[Array, "count batch"]:
        return jnp.stack([member((*observation, action))[:, 0] for member in self.members])
