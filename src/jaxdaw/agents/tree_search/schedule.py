"""What each part of the budget is for. A stage is `stage_ticks` ticks, after which the host looks at the results."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Bool

from jaxdaw.agents.common.pace import Pace
from jaxdaw.core.clock import Clock, ticks_in
from jaxdaw.settings.tree_search import TreeSearch

# Observations are recorded from this many copies.
_WATCHED = 8
# Steps past the horizon go to further searches, each this many times shorter than the first.
_REPEATS = 4


@dataclass(frozen=True)
class Schedule:
    """It is also the agent's `Pace`: only a teacher learns inside the compiled program."""

    settings: TreeSearch
    teacher: Pace | None
    """Of the PPO that the run trains, if it does."""
    imitates: bool
    warmup_ticks = 0

    @property
    def watched(self) -> int:
        return min(self.settings.envs, _WATCHED)

    @property
    def round_stages(self) -> int:
        settings = self.settings
        return ticks_in(settings.samples, settings.rounds * settings.stage_ticks * self.watched) if self.imitates else 1

    @property
    def opening_stages(self) -> int:
        """They imitate a teacher. Without one, a stage of random play finds the scale of each feature."""
        return self.round_stages * (self.settings.rounds if self.imitates else 1)

    def teacher_clock(self, clock: Clock) -> Clock:
        return clock._replace(horizon=clock.ticks_of(self.settings.teacher_share) + 1)

    def teacher_end(self, clock: Clock) -> Any:
        if self.teacher is None:
            return 0
        teaching = self.teacher_clock(clock)
        return self.teacher.budget(teaching._replace(tick=teaching.horizon))[0]

    def opening(self, clock: Clock) -> Any:
        """The stages that pass before the opening."""
        return self.stages(self.teacher_end(clock))

    def search(self, clock: Clock, stage: int) -> range:
        """The stages of the search that `stage` is in, or that it comes before."""
        start = int(self.opening(clock)) + self.opening_stages
        end = max(self.stages(clock.horizon), start + 1)
        length = ticks_in(end, _REPEATS)
        later = end + (stage - end) // length * length
        return range(start, end) if stage < end else range(later, later + length)

    def stages(self, ticks: Any) -> Any:
        return ticks_in(ticks, self.settings.stage_ticks)

    def learns_at(self, clock: Clock) -> Bool[Array, ""]:
        if self.teacher is None:
            return jnp.array(False)
        return (clock.tick <= self.teacher_end(clock)) & self.teacher.learns_at(self.teacher_clock(clock))

    def restarts_at(self, clock: Clock) -> bool:
        return False

    def budget(self, clock: Clock) -> tuple[int, int]:
        stages, taught = self.stages(clock.tick), self.teacher_clock(clock) if self.teacher else clock
        updates = self.teacher.budget(taught._replace(tick=taught.horizon))[1] if self.teacher else 0
        return stages * self.settings.stage_ticks, int(updates) + stages
