"""1.5-entmax (Peters et al. 2019): a softmax whose smaller entries are exactly zero."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

_HALVINGS = 24  # As many as a float32 has bits.


@jax.custom_vjp
def entmax(logits: Float[Array, "*batch n"]) -> Float[Array, "*batch n"]:
    """Gives max(0, logits / 2 - tau)^2, with the tau that makes it sum to 1."""
    halves = jnp.maximum((logits - logits.max(axis=-1, keepdims=True)) / 2, -1)
    kept = _above_tau(halves)
    count = kept.sum(axis=-1, keepdims=True)
    mean = (kept * halves).sum(axis=-1, keepdims=True) / count
    spread = (kept * (halves - mean) ** 2).sum(axis=-1, keepdims=True)
    return kept * jnp.maximum(halves - mean + jnp.sqrt(jnp.maximum(1 - spread, 0) / count), 0) ** 2


def _above_tau(halves: Float[Array, "*batch n"]) -> Bool[Array, "*batch n"]:
    """Tells which entries lie above tau.

    Sorting is slow. So a few entries are each tried as tau, and for many it is found by bisection.
    """

    def leave_the_sum_short(taus: Float[Array, "*batch tries"]) -> Bool[Array, "*batch tries"]:
        return (jnp.maximum(halves[..., None, :] - taus[..., :, None], 0) ** 2).sum(axis=-1) < 1

    def lower(halving: Array, ceiling: Array) -> Array:
        middle = ceiling - 0.5 ** (halving + 1)
        return jnp.where(leave_the_sum_short(middle), middle, ceiling)

    if halves.shape[-1] <= 2 * _HALVINGS:
        return leave_the_sum_short(halves)
    return halves >= jax.lax.fori_loop(0, _HALVINGS, lower, jnp.zeros_like(halves[..., :1]))


def entmax_gradient(output: Float[Array, "*batch n"], gradient: Float[Array, "*batch n"]) -> Float[Array, "*batch n"]:
    """Carries a gradient with respect to `output` back to the logits."""
    root = jnp.sqrt(output)
    return root * (gradient - (root * gradient).sum(axis=-1, keepdims=True) / root.sum(axis=-1, keepdims=True))


def _forward(logits: Float[Array, "*batch n"]) -> tuple[Float[Array, "*batch n"], Float[Array, "*batch n"]]:
    output = entmax(logits)
    return output, output


def _backward(output: Float[Array, "*batch n"], gradient: Float[Array, "*batch n"]) -> tuple[Float[Array, "*batch n"]]:
    return (entmax_gradient(output, gradient),)


entmax.defvjp(_forward, _backward)
