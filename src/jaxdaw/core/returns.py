"""Sums of rewards over time. Time is the first axis, and no sum crosses the start of an episode."""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxdaw.core.scans import linear_scan

Series = Float[Array, "time *batch"]
Values = Float[Array, "*batch"]
Starts = Bool[Array, "time *batch"]


def n_step_return(
    *, rewards: Float[Array, "n batch"], continues: Bool[Array, "n batch"], gamma: float
) -> tuple[Float[Array, " batch"], Int[Array, " batch"]]:
    """Returns the discounted sum of each column's rewards up to its first break, and how many steps that is.

    `continues[k]` says that step k follows from step k - 1. The first step always counts.
    """
    offsets = jnp.arange(len(rewards))[:, None]
    length = jnp.where(continues | (offsets == 0), len(rewards), offsets).min(axis=0)
    total = jnp.where(offsets < length, gamma**offsets * rewards, 0).sum(axis=0)
    return total, length


def td_errors(
    *, rewards: Values, values: Values, next_values: Values, terminated: Bool[Array, "*batch"], gamma: float
) -> Values:
    """Returns one-step TD errors. `next_values` are of the true next observations, so time limits bootstrap."""
    return rewards + gamma * jnp.where(terminated, 0, next_values) - values


def generalised_advantages(*, errors: Series, first: Starts, decay: ArrayLike, later: Values) -> tuple[Values, Series]:
    """Computes GAE (Schulman et al. 2016) over one block of steps, where `decay` is gamma times lambda.

    Blocks are taken from last to first. `later` is the advantage that the following block carries back, or zero.
    Returns what this block carries back in turn, and its own advantages.
    """
    cuts = jnp.concatenate([first[1:], jnp.zeros_like(first[:1])])
    advantages = linear_scan(decay=decay, inputs=errors, resets=cuts, start=later, reverse=True)
    return jnp.where(first[0], 0, advantages[0]), advantages


def lambda_returns(
    *, rewards: Series, next_values: Series, terminated: Starts, first: Starts, gamma: float, lambda_: float
) -> Series:
    """Returns Q(lambda) targets, which blend the next value with the next step's return (Peng and Williams 1996).

    A step with no next step in its episode, as at a time limit or the last row, takes the value alone.
    """
    cuts = terminated | jnp.concatenate([first[1:], jnp.ones_like(first[:1])])
    value_weights = jnp.where(cuts, 1, 1 - lambda_)
    inputs = rewards + gamma * jnp.where(terminated, 0, value_weights * next_values)
    return linear_scan(
        decay=gamma * lambda_, inputs=inputs, resets=cuts, start=jnp.zeros_like(rewards[0]), reverse=True
    )


def returns_so_far(*, carried: Values, rewards: Series, first: Starts, gamma: float) -> Series:
    """Returns the sum of each episode's rewards up to each step, with the older ones discounted."""
    return linear_scan(decay=gamma, inputs=rewards, resets=first, start=carried)
