"""1.5-entmax (Peters et al. 2019): a softmax whose smaller entries are exactly zero."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


@jax.custom_vjp
def entmax(logits: Float[Array, "*batch n"]) -> Float[Array, "*batch n"]:
    """max(0, logits / 2 - tau)^2, with the tau that makes it sum to 1."""
    halves = jnp.maximum((logits - logits.max(axis=-1, keepdims=True)) / 2, -1)
    # An entry is kept if a tau at its own level would leave the sum short. This finds them with no sort.
    above = jnp.maximum(halves[..., None, :] - halves[..., :, None], 0)
    kept = (above**2).sum(axis=-1) < 1
    count = kept.sum(axis=-1, keepdims=True)
    mean = (kept * halves).sum(axis=-1, keepdims=True) / count
    spread = (kept * (halves - mean) ** 2).sum(axis=-1, keepdims=True)
    return kept * jnp.maximum(halves - mean + jnp.sqrt(jnp.maximum(1 - spread, 0) / count), 0) ** 2


def entmax_gradient(output: Float[Array, "*batch n"], gradient: Float[Array, "*batch n"]) -> Float[Array, "*batch n"]:
    """Carries a gradient with respect to `output` back to the logits."""
    root = jnp.sqrt(output)
    return root * (gradient - (root * gradient).sum(axis=-1, keepdims=True) / root.sum(axis=-1, keepdims=True))


entmax.defvjp(lambda logits: (entmax(logits),) * 2, lambda output, gradient: (entmax_gradient(output, gradient),))
