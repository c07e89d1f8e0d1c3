"""Gradient accumulation for PPO's actor, which then steps on the mean gradient of several minibatches."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

from jaxdaw.core.clock import Clock, shared, when
from jaxdaw.core.normalisation import Mean
from jaxdaw.core.rollouts import phase_at
from jaxdaw.policies.actor import Actor
from jaxdaw.settings.ppo import PPO

T = TypeVar("T")


def init(actor: Actor, settings: PPO) -> Mean | None:
    """Returns an empty mean of gradients, or `None` if the actor steps on every minibatch."""
    if settings.accumulate > 1 or settings.batch_doublings > 0:
        return Mean(jax.tree.map(jnp.zeros_like, actor), jnp.int32(0))
    return None


def step_if_due(step: Callable[[T, Any], T], current: T, pending: Mean, settings: PPO, clock: Clock) -> tuple[T, Mean]:
    """Applies `step` to the mean of the `pending` gradients and empties it, if it holds enough of them.

    Enough is `accumulate` at first, and doubles `batch_doublings` times during the run.
    """
    held = shared(pending.size)
    enough = settings.accumulate << phase_at(clock, settings.batch_doublings)
    due = held >= enough
    current = when(due, lambda current: step(current, pending.value), current)
    return current, pending._replace(size=jnp.where(due, 0, pending.size))
