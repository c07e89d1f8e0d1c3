"""Sums of rewards over time. Time is the first axis, and no sum crosses the start of an episode."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int


def n_step_return(
    *, rewards: Float[Array, "n batch"], continues: Bool[Array, "n batch"], gamma: float
) -> tuple[Float[Array, " batch"], Int[Array, " batch"]]:
    """The discounted sum over each column's unbroken start, and how many steps that is.

    `continues[k]` says that step k follows from step k - 1. The first step always counts.
    """
    offsets = jnp.arange(len(rewards))[:, None]
    length = jnp.where(continues | (offsets == 0), len(rewards), offsets).min(axis=0)
    return jnp.where(offsets < length, gamma**offsets * rewards, 0).sum(axis=0), length


def td_errors(
    *,
    rewards: Float[Array, "*batch"],
    values: Float[Array, "*batch"],
    next_values: Float[Array, "*batch"],
    terminated: Bool[Array, "*batch"],
    gamma: float,
) -> Float[Array, "*batch"]:
    """`next_values` are of the true next observations, so time limits bootstrap."""
    return rewards + gamma * jnp.where(terminated, 0, next_values) - values


def generalised_advantages(
    *,
    errors: Float[Array, "time *batch"],
    first: Bool[Array, "time *batch"],
    decay: float,
    later: Float[Array, "*batch"],
) -> tuple[Float[Array, "*batch"], Float[Array, "time *batch"]]:
    """GAE (Schulman et al. 2016), where `decay` is gamma times lambda.

    `later` comes from the call for the steps that follow, or is zero. The first result is that for earlier steps.
    """

    def back(later: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        error, starts_episode = step
        advantage = error + decay * later
        return jnp.where(starts_episode, 0, advantage), advantage

    return jax.lax.scan(back, later, (errors, first), reverse=True)


def returns_so_far(
    *,
    carried: Float[Array, "*batch"],
    rewards: Float[Array, "time *batch"],
    first: Bool[Array, "time *batch"],
    gamma: float,
) -> Float[Array, "time *batch"]:
    """Each episode's rewards up to each step, the older ones discounted."""

    def forward(earlier: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        reward, starts_episode = step
        total = reward + gamma * jnp.where(starts_episode, 0, earlier)
        return total, total

    return jax.lax.scan(forward, carried, (rewards, first))[1]
