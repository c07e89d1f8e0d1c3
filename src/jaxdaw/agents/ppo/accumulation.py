"""Gradient accumulation for PPO's actor, which then steps on the mean gradient of several minibatches."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

from jaxdaw.agents.common.pace import RolloutPace
from jaxdaw.core.clock import Clock, shared, ticks_in, when
from jaxdaw.core.normalisation import Mean
from jaxdaw.core.rollouts import phase_at
from jaxdaw.errors import InputError
from jaxdaw.policies.actor import Actor
from jaxdaw.settings.ppo import PPO

T = TypeVar("T")


def init(actor: Actor, settings: PPO) -> Mean | None:
    """Returns an empty mean of gradients, or `None` if the actor steps on every minibatch."""
    if settings.accumulate > 1 or settings.batch_doublings > 0:
        return Mean(jax.tree.map(jnp.zeros_like, actor), jnp.int32(0))
    return None


def require_a_step(settings: PPO, end: Clock, group: str) -> None:
    """Refuses settings, whose dotted name is `group`, under which the actor makes no step before the clock's `end`."""
    phases = settings.batch_doublings + 1
    held = []
    for phase in range(phases):
        phase_end = end.tick if phase == phases - 1 else min(end.tick, ticks_in(end.horizon * (phase + 1), phases))
        _, minibatches = RolloutPace(settings).budget(end._replace(tick=phase_end))
        held.append(minibatches >> phase)
    if settings.accumulate > max(held):
        raise InputError(
            f"{group}.accumulate is {settings.accumulate:,}, so the actor would never have enough minibatches for a "
            f"step. With these steps it can be at most {max(held):,}. Lower --{group}.accumulate, or raise --steps."
        )


def step_if_due(step: Callable[[T, Any], T], current: T, pending: Mean, settings: PPO, clock: Clock) -> tuple[T, Mean]:
    """Applies `step` to the mean of the `pending` gradients and empties it, if it holds enough of them.

    Enough is `accumulate` at first, and doubles `batch_doublings` times during the run.
    """
    held = shared(pending.size)
    enough = settings.accumulate << phase_at(clock, settings.batch_doublings)
    due = held >= enough
    current = when(due, lambda current: step(current, pending.value), current)
    return current, pending._replace(size=jnp.where(due, 0, pending.size))
