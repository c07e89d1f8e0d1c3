"""Losses and the targets that they aim at."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int


def pick(values: Float[Array, "*batch n"], index: Int[Array, "*batch"]) -> Float[Array, "*batch"]:
    """One entry of each row. Unlike indexing, its gradient needs no scatter."""
    return jnp.where(index[..., None] == jnp.arange(values.shape[-1]), values, 0).sum(-1)


def best_action(
    values: Float[Array, "*batch n"], allowed: Bool[Array, "*batch n"] | None = None
) -> Int[Array, "*batch"]:
    """The first allowed action of the highest value."""
    return jnp.argmax(values if allowed is None else jnp.where(allowed, values, -jnp.inf), axis=-1)


def q_target(
    *,
    reward: Float[Array, " batch"],
    discount: Float[Array, " batch"],
    next_values: Float[Array, "batch n"],
    next_preferences: Float[Array, "batch n"],
    allowed: Bool[Array, "batch n"] | None = None,
) -> Float[Array, " batch"]:
    """The Q-learning target. Preferences from the online network make it double (van Hasselt 2016)."""
    return reward + discount * pick(next_values, best_action(next_preferences, allowed))


def error_loss(kind: str, error: Float[Array, " batch"]) -> Float[Array, " batch"]:
    size = jnp.abs(error)
    if kind == "huber":
        return jnp.where(size < 1, error**2 / 2, size - 0.5)
    return {"squared": error**2 / 2, "l1": size}[kind]


def clipped_policy_loss(
    *, ratio: Float[Array, " batch"], advantage: Float[Array, " batch"], clip: float
) -> Float[Array, ""]:
    """PPO's surrogate (Schulman et al. 2017), negated."""
    return -jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - clip, 1 + clip) * advantage).mean()


def value_loss(
    *,
    value: Float[Array, " batch"],
    old_value: Float[Array, " batch"],
    target: Float[Array, " batch"],
    clip: float | None,
) -> Float[Array, ""]:
    """Half the mean squared error. With `clip`, moving further than that from `old_value` gains nothing."""
    error = (value - target) ** 2
    if clip is not None:
        error = jnp.maximum(error, (old_value + jnp.clip(value - old_value, -clip, clip) - target) ** 2)
    return error.mean() / 2
