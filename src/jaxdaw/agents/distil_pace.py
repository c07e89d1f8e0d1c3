"""The stages of distilling: teaching, rounds of imitation, and refinement."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from jaxtyping import Array, Bool

from jaxdaw.agents.pace import Pace
from jaxdaw.core.clock import Clock, ticks_in
from jaxdaw.settings.distil import Distil


class Stages(NamedTuple):
    """In ticks. The tree is fitted at the end of each round of imitation."""

    taught: Any
    round_ticks: Any
    imitated: Any


@dataclass(frozen=True)
class DistilPace:
    settings: Distil
    teacher: Pace
    student: Pace
    warmup_ticks = 0

    def stages(self, clock: Clock) -> Stages:
        settings, teaching = self.settings, self.teacher_clock(clock)
        taught = self.teacher.budget(teaching._replace(tick=teaching.horizon))[0]
        # Rounding the teacher up to whole rollouts must not eat into imitation, which may be far shorter.
        spare = clock.horizon - teaching.horizon - clock.ticks_of(settings.refine_share)
        round_ticks = _at_least(1, ticks_in(spare, settings.rounds))
        return Stages(taught, round_ticks, taught + settings.rounds * round_ticks)

    def teacher_clock(self, clock: Clock) -> Clock:
        return clock._replace(horizon=_at_least(1, clock.ticks_of(self.settings.teacher_share)))

    def student_clock(self, clock: Clock) -> Clock:
        start = self.stages(clock).imitated + 1
        return Clock(_at_least(0, clock.tick - start), clock.envs, _at_least(1, clock.horizon - start))

    def learns_at(self, clock: Clock) -> Bool[Array, ""]:
        teaching = (clock.tick <= self.stages(clock).taught) & self.teacher.learns_at(self.teacher_clock(clock))
        refining = self.student_clock(clock)
        return teaching | ((refining.tick > 0) & self.student.learns_at(refining))

    def restarts_at(self, clock: Clock) -> Bool[Array, ""]:
        """Each round of imitation starts whole episodes, so that a tree meets the states that it leads to."""
        taught, round_ticks, imitated = self.stages(clock)
        return (taught <= clock.tick) & (clock.tick <= imitated) & ((clock.tick - taught) % round_ticks == 0)

    def budget(self, clock: Clock) -> tuple[int, int]:
        taught, _, imitated = map(int, self.stages(clock))
        ticks, updates = self.teacher.budget(self.teacher_clock(clock)._replace(tick=min(clock.tick, taught)))
        if clock.tick <= imitated + 1:
            return int(max(ticks, clock.tick)), int(updates)
        ticks, more = self.student.budget(self.student_clock(clock))
        return imitated + 1 + int(ticks), int(updates + more)


def _at_least(floor: int, value: Any) -> Any:
    """`max` for Python's ints and traced ones alike."""
    return floor + (value - floor) * (value > floor)
