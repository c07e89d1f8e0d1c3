"""Q-learning targets along sequences, and R2D2's value rescaling (Pohlen et al. 2018)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

_SLOPE = 1e-3
# XLA fuses this many turns of a loop into one kernel.
_UNROLLED = 8

Series = Float[Array, "time batch"]
Columns = Float[Array, "time batch columns"]


def value_rescale(values: Float[Array, "*batch"]) -> Float[Array, "*batch"]:
    """Returns sign(x) (sqrt(|x| + 1) - 1) + x / 1000, in a form that loses no digits near zero."""
    return values / (jnp.sqrt(jnp.abs(values) + 1) + 1) + _SLOPE * values


def inverse_value_rescale(values: Float[Array, "*batch"]) -> Float[Array, "*batch"]:
    """Undoes `value_rescale`, also without losing digits near zero."""
    linear = 1 + 2 * _SLOPE
    root_less_one = 2 * values / (linear + jnp.sqrt(linear**2 + 4 * _SLOPE * jnp.abs(values)))
    return root_less_one * (jnp.abs(root_less_one) + 2)


class NStepReturns(NamedTuple):
    """The n-step return from each step of some sequences, as a function of the values that it bootstraps from."""

    rewards: Series
    discounts: Series
    lengths: Int[Array, "time batch"]
    """The steps that each return sums."""
    n: int

    @staticmethod
    def of(*, rewards: Series, discounts: Series, real: Bool[Array, "time batch"], n: int) -> "NStepReturns":
        """A return is shorter where the `real` steps end, and bootstraps there."""
        goes_on = jnp.concatenate([real[1:], jnp.zeros_like(real[:1])])

        def lengthen(_: Array, lengths: Array) -> Array:
            return 1 + jnp.where(goes_on, jnp.roll(lengths, -1, axis=0), 0)

        lengths = jax.lax.fori_loop(1, n, lengthen, jnp.ones(real.shape, jnp.int32), unroll=_UNROLLED)
        return NStepReturns(rewards, discounts, lengths, n)

    def __call__(self, last_values: Columns) -> Columns:
        """`last_values` are those of the states at which the returns end."""

        def prepend(turn: Array, returns: Columns) -> Columns:
            ahead = self.n - 1 - turn
            rewards = jnp.roll(self.rewards, -ahead, axis=0)[..., None]
            discounts = jnp.roll(self.discounts, -ahead, axis=0)[..., None]
            return jnp.where(ahead < self.lengths[..., None], rewards + discounts * returns, returns)

        return jax.lax.fori_loop(0, self.n, prepend, last_values, unroll=_UNROLLED)

    @property
    def reward(self) -> Series:
        """The part of each return that its rewards make up."""
        return self(jnp.zeros_like(self.rewards)[..., None])[..., 0]

    @property
    def discount(self) -> Series:
        """The weight of the last value in each return."""
        unrewarded = self._replace(rewards=jnp.zeros_like(self.rewards))
        return unrewarded(jnp.ones_like(self.rewards)[..., None])[..., 0]
