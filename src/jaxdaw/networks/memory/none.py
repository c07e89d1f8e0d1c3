"""The control in a test of memory: the same network, with nothing carried from step to step."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxdaw.networks.memory.protocol import Firsts, Inputs, Outputs
from jaxdaw.settings.memory import NoMemory


class Stateless(eqx.Module):
    """A memory that passes its inputs on unchanged."""

    def __init__(self, settings: NoMemory, width: int, key: PRNGKeyArray) -> None:
        """There are no weights to draw."""

    def blank(self, batch: int) -> Float[Array, "batch 1"]:
        """Returns one unused number, because replay and exports need a state to hold."""
        return jnp.zeros((batch, 1))

    def __call__(self, state: Any, inputs: Inputs, first: Firsts, key: PRNGKeyArray | None) -> tuple[Any, Outputs]:
        return state, inputs
