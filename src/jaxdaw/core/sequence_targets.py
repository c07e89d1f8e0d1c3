"""Q-learning targets along sequences, and R2D2's value rescaling (Pohlen et al. 2018)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

_SLOPE = 1e-3
Series = Float[Array, "time *#batch"]


def value_rescale(values: Float[Array, "*batch"]) -> Float[Array, "*batch"]:
    """Returns sign(x) (sqrt(|x| + 1) - 1) + x / 1000, in a form that loses no digits near zero."""
    return values / (jnp.sqrt(jnp.abs(values) + 1) + 1) + _SLOPE * values


def inverse_value_rescale(values: Float[Array, "*batch"]) -> Float[Array, "*batch"]:
    """Undoes `value_rescale`, also without losing digits near zero."""
    linear = 1 + 2 * _SLOPE
    root_less_one = 2 * values / (linear + jnp.sqrt(linear**2 + 4 * _SLOPE * jnp.abs(values)))
    return root_less_one * (jnp.abs(root_less_one) + 2)


def n_step_targets(
    *, rewards: Series, discounts: Series, next_values: Series, real: Bool[Array, "time *#batch"], n: int
) -> Series:
    """Returns each step's n-step return, which is shorter where the `real` steps end, and bootstraps there."""
    goes_on = jnp.concatenate([real[1:], jnp.zeros_like(real[:1])])

    def lengthen(_: Array, targets: Array) -> Array:
        return rewards + discounts * jnp.where(goes_on, jnp.roll(targets, -1, axis=0), next_values)

    return jax.lax.fori_loop(1, n, lengthen, rewards + discounts * next_values)
