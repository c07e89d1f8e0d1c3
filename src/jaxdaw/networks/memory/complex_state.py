"""The diagonal complex recurrence that FFM, LRU and S5 share."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Complex, Float

from jaxdaw.core.scans import linear_scan
from jaxdaw.networks.memory.protocol import Firsts


def spiral(
    decay: Complex[Array, " size"],
    inputs: Float[Array, "time batch 2*size"],
    first: Firsts,
    state: Float[Array, "batch 2*size"],
) -> Float[Array, "time batch 2*size"]:
    """Every step's state. The arrays hold real parts, then imaginary ones."""
    inputs, state = (jax.lax.complex(*jnp.split(array, 2, axis=-1)) for array in (inputs, state))
    states = linear_scan(decay=decay, inputs=inputs, resets=first, start=state)
    return jnp.concatenate([states.real, states.imag], axis=-1)
