"""The schedule says what each part of a tree search's budget is for.

The budget is cut into stages of `stage_ticks` ticks, and the host looks at the results after each. First come the
stages in which PPO trains a teacher, if it does. Then come the initial stages, and then one search or more.
"""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Bool

from jaxdaw.agents.common.pace import Pace
from jaxdaw.core.clock import Clock, ticks_in
from jaxdaw.settings.tree_search import TreeSearch

LONG_EPISODE = 1024
"""From this many steps, one stage shows only a part of an episode, and a search has room for few races."""
_MOST_RECORDED_ENVS = 8
# Steps past the horizon go to further searches, each this many times shorter than the first.
_SHORTENING = 4


@dataclass(frozen=True)
class Schedule:
    """The schedule is also the agent's `Pace`, since only a teacher learns inside the compiled program."""

    settings: TreeSearch
    teacher: Pace | None
    """The pace of the PPO that the run trains, if it does."""
    imitates: bool
    """Whether there is a teacher, be it trained or given."""
    warmup_ticks = 0

    @property
    def has_given_teacher(self) -> bool:
        return self.imitates and self.teacher is None

    @property
    def recorded_envs(self) -> int:
        """How many copies of the environment have their observations recorded."""
        return min(self.settings.envs, _MOST_RECORDED_ENVS)

    @property
    def stage_rows(self) -> int:
        """How many observations are recorded in a stage."""
        return self.settings.stage_ticks * self.recorded_envs

    @property
    def round_stages(self) -> int:
        """The stages in a round of imitation."""
        if not self.imitates:
            return 1
        return ticks_in(self.settings.samples, self.settings.rounds * self.stage_rows)

    @property
    def initial_stages(self) -> int:
        """The stages that imitate a teacher. Without one, a stage of random play finds the scale of each feature."""
        if not self.imitates:
            return 1
        return self.round_stages * self.settings.rounds

    def stages(self, ticks: Any) -> Any:
        """Counts the fewest stages that hold `ticks`."""
        return ticks_in(ticks, self.settings.stage_ticks)

    def race_stages(self, episodes: int, steps: int) -> int:
        """Counts the stages in which the copies play so many episodes, of so many steps each."""
        return self.stages(ticks_in(episodes, self.settings.envs) * steps)

    def generation_stages(self, steps: int) -> int:
        """Counts the stages of a generation, in which each heat after the first plays half as much as that did."""
        settings = self.settings
        first_heat = settings.islands * settings.population * settings.episodes
        return self.race_stages(first_heat * (settings.heats + 1) // 2, steps)

    def teacher_clock(self, clock: Clock) -> Clock:
        return clock._replace(horizon=clock.ticks_of(self.settings.teacher_share) + 1)

    def teacher_end(self, clock: Clock) -> Any:
        """Gives the tick at which the teacher stops training."""
        ticks, _ = self._teacher_budget(clock)
        return ticks

    def teacher_stages(self, clock: Clock) -> Any:
        return self.stages(self.teacher_end(clock))

    def stages_since_teaching(self, clock: Clock) -> int:
        return self.stages(clock.tick) - int(self.teacher_stages(clock))

    def search_stages(self, clock: Clock, stage: int) -> range:
        """Gives the stages of the search that `stage` is in, or that it comes before."""
        start = int(self.teacher_stages(clock)) + self.initial_stages
        return search_at(stage, first=range(start, max(self.stages(clock.horizon), start + 1)))

    def learns_at(self, clock: Clock) -> Bool[Array, ""]:
        if self.teacher is None:
            return jnp.array(False)
        return (clock.tick <= self.teacher_end(clock)) & self.teacher.learns_at(self.teacher_clock(clock))

    def restarts_at(self, clock: Clock) -> bool:
        return False

    def budget(self, clock: Clock) -> tuple[int, int]:
        """A stage holds at most one generation, which counts as an update."""
        stages = self.stages(clock.tick)
        _, teacher_updates = self._teacher_budget(clock)
        return stages * self.settings.stage_ticks, int(teacher_updates) + stages

    def _teacher_budget(self, clock: Clock) -> tuple[Any, Any]:
        if self.teacher is None:
            return 0, 0
        teaching = self.teacher_clock(clock)
        return self.teacher.budget(teaching._replace(tick=teaching.horizon))


def search_at(stage: int, first: range) -> range:
    """Gives the stages of the search that `stage` is in, or that it comes before."""
    if stage < first.stop:
        return first
    length = ticks_in(first.stop, _SHORTENING)
    start = first.stop + (stage - first.stop) // length * length
    return range(start, start + length)
