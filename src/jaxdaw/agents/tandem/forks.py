"""The forked experiments of Tandem DQN, in which the two learners are one until a given tick."""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from jaxdaw.agents.common.q_learning import QTrainState
from jaxdaw.core.clock import Clock, ticks_in
from jaxdaw.core.steps import select
from jaxdaw.settings.tandem import Fork


class Pair(NamedTuple):
    active: QTrainState
    passive: QTrainState


class Groundhog(NamedTuple):
    """The state of the groundhog-day experiment, which puts the active learner back at the start of each "day"."""

    morning: QTrainState
    """The active learner as it was at the fork."""
    day: Int[Array, ""]


@dataclass(frozen=True)
class Forking:
    """Applies a fork's rules around each update. The tick says which side of the fork a run is on."""

    settings: Fork

    def init(self, pair: Pair) -> tuple[Pair, Groundhog | None]:
        """Starts the passive learner as a copy of the active one, if there is a fork."""
        if self.settings.kind == "none":
            return pair, None
        groundhog = Groundhog(pair.active, jnp.int32(0)) if self.settings.kind == "groundhog_day" else None
        return Pair(pair.active, pair.active), groundhog

    def passed(self, clock: Clock) -> Bool[Array, ""]:
        """Says whether the latest tick came after the fork."""
        if self.settings.kind == "none":
            return jnp.array(False)
        return self._ticks_since(clock) > 0

    def before_update(self, pair: Pair, groundhog: Groundhog | None, clock: Clock) -> tuple[Pair, Groundhog | None]:
        """The first update of a groundhog day puts the active learner back."""
        if groundhog is None:
            return pair, None
        day = jnp.maximum(self._ticks_since(clock) - 1, 0) // ticks_in(self.settings.day_steps, clock.envs)
        active = select(day > groundhog.day, groundhog.morning, pair.active)
        return pair._replace(active=active), groundhog._replace(day=day)

    def after_update(self, old: Pair, new: Pair, clock: Clock) -> Pair:
        """Until the fork, the passive learner takes the active one's weights, target and optimiser state."""
        if self.settings.kind == "none":
            return new
        # After the fork the active learner is frozen, except on a groundhog day.
        forked = new if self.settings.kind == "groundhog_day" else Pair(old.active, new.passive)
        return select(self.passed(clock), forked, Pair(new.active, new.active))

    def remember(self, pair: Pair, groundhog: Groundhog | None, clock: Clock) -> Groundhog | None:
        """Keeps a copy of the active learner up to date until the fork."""
        if groundhog is None:
            return None
        return groundhog._replace(morning=select(self.passed(clock), groundhog.morning, pair.active))

    def _ticks_since(self, clock: Clock) -> Int[Array, ""]:
        return clock.tick - clock.ticks_of(self.settings.share)
