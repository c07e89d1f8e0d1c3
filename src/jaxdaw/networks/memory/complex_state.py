"""The diagonal complex recurrence that FFM, LRU and S5 share."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Complex, Float

from jaxdaw.core.scans import linear_scan
from jaxdaw.networks.memory.protocol import Firsts


def complex_scan(
    decay: Complex[Array, " size"],
    inputs: Float[Array, "time batch 2*size"],
    first: Firsts,
    state: Float[Array, "batch 2*size"],
) -> Float[Array, "time batch 2*size"]:
    """Returns every step's `state = decay * state + input`. The arrays hold real parts, then imaginary ones."""
    states = linear_scan(decay=decay, inputs=_as_complex(inputs), resets=first, start=_as_complex(state))
    return jnp.concatenate([states.real, states.imag], axis=-1)


def _as_complex(parts: Float[Array, "*batch parts"]) -> Complex[Array, "*batch size"]:
    real, imaginary = jnp.split(parts, 2, axis=-1)
    return jax.lax.complex(real, imaginary)
