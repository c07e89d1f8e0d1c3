"""Networks that value one given action, of any kind."""

import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, Shaped

from jaxdaw.core.spaces import Box, Choices, Observation, Space, Spaces
from jaxdaw.networks.by_name import by_name
from jaxdaw.networks.encoder import flat_width
from jaxdaw.networks.models import Feedforward, Model
from jaxdaw.settings.groups import Network


class Critics(eqx.Module):
    """Several networks, each of which reads an observation and an action and gives one value."""

    members: list[Model]

    def __init__(self, spaces: Spaces, count: int, settings: Network, key: PRNGKeyArray) -> None:
        with_action = dataclasses.replace(spaces, observation=(*spaces.observation, _as_input(spaces.action)))
        self.members = [
            by_name(Feedforward(with_action, 1, settings, member_key), spaces)
            for member_key in jax.random.split(key, count)
        ]

    def __call__(self, observation: Observation, action: Shaped[Array, "batch size"]) -> Float[Array, "count batch"]:
        return jnp.stack([member((*observation, action))[:, 0] for member in self.members])


def _as_input(action: Space) -> Space:
    """Returns the space of actions as an agent holds them: choices counted from 0, or a vector between -1 and 1."""
    if isinstance(action, Choices):
        count = len(action.sizes)
        return Choices((count,), "int32", sizes=action.sizes, starts=(0,) * count)
    return Box((flat_width(action),), "float32", low=(-1.0,), high=(1.0,))
