"""A pace says at which ticks an agent learns. It depends on the clock alone, so that all seeds keep step."""

from dataclasses import dataclass
from typing import Any, Protocol

import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from jaxdaw.core.clock import Clock, ticks_in
from jaxdaw.core.rollouts import Span, rollout_at
from jaxdaw.settings.ppo import PPO


class Pace(Protocol):
    """What the run loop asks about an agent's timing."""

    @property
    def warmup_ticks(self) -> Any:
        """The ticks to collect before the agent can learn."""
        ...

    def learns_at(self, clock: Clock) -> Bool[Array, ""]:
        """Says whether a round of learning follows this tick."""
        ...

    def restarts_at(self, clock: Clock) -> Bool[Array, ""] | bool:
        """Says whether to truncate the episodes in flight at this tick."""
        ...

    def budget(self, clock: Clock) -> tuple[Any, Any]:
        """Returns the clock's ticks rounded up to whole rounds of learning, and the most updates that they can hold."""
        ...


@dataclass(frozen=True, kw_only=True)
class RegularPace:
    """After a warm-up, this pace has a round of `round_updates` updates every `round_ticks` ticks."""

    warmup_ticks: Any = 0
    round_ticks: Any = 1
    round_updates: int = 1

    @staticmethod
    def of(settings: Any, round_updates: int) -> "RegularPace":
        """Returns the pace of any settings that have `envs`, `prefill_steps` and `update_ticks`."""
        warmup_ticks = ticks_in(settings.prefill_steps, settings.envs)
        return RegularPace(warmup_ticks=warmup_ticks, round_ticks=settings.update_ticks, round_updates=round_updates)

    def learns_at(self, clock: Clock) -> Bool[Array, ""]:
        return (clock.tick > self.warmup_ticks) & (clock.tick % self.round_ticks == 0)

    def restarts_at(self, clock: Clock) -> bool:
        return False

    def budget(self, clock: Clock) -> tuple[Any, Any]:
        rounds = ticks_in(clock.tick, self.round_ticks)
        return rounds * self.round_ticks, rounds * self.round_updates


@dataclass(frozen=True)
class GreedyBreaks:
    """This is a regular pace that pauses, if `greedy_ticks` is set, to collect fresh episodes greedily."""

    regular: RegularPace
    exploring_ticks: Any
    greedy_ticks: Any

    @property
    def warmup_ticks(self) -> Any:
        return self.regular.warmup_ticks

    def is_greedy(self, tick: Int[Array, ""]) -> Bool[Array, ""]:
        if self.greedy_ticks is None:
            return jnp.array(False)
        since_warmup = tick - self.warmup_ticks
        cycle = self.exploring_ticks + self.greedy_ticks
        return (since_warmup >= 0) & (since_warmup % cycle >= self.exploring_ticks)

    def learns_at(self, clock: Clock) -> Bool[Array, ""]:
        return self.regular.learns_at(clock) & ~self.is_greedy(clock.tick - 1)

    def restarts_at(self, clock: Clock) -> Bool[Array, ""]:
        return self.is_greedy(clock.tick) != self.is_greedy(clock.tick - 1)

    def budget(self, clock: Clock) -> tuple[Any, Any]:
        return self.regular.budget(clock)


@dataclass(frozen=True)
class RolloutPace:
    """This pace has a round of updates at the end of each rollout."""

    settings: PPO
    warmup_ticks = 0

    def rollout_at(self, clock: Clock) -> Span:
        """Returns the start and the blocks of the rollout that the next tick belongs to."""
        return rollout_at(clock, self.settings.rollout_ticks, self.settings.rollout_doublings)

    def learns_at(self, clock: Clock) -> Bool[Array, ""]:
        return self.rollout_at(clock).start == clock.tick

    def restarts_at(self, clock: Clock) -> bool:
        return False

    def budget(self, clock: Clock) -> tuple[Any, Any]:
        settings = self.settings
        start, blocks = self.rollout_at(clock.back(1))
        ticks = start + blocks * settings.rollout_ticks
        minibatches = ticks * settings.envs // settings.minibatch_steps
        return ticks, minibatches * settings.epochs
