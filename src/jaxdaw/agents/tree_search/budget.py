"""Refuses a budget that is too small for any search, and works out one that would do."""

import math

from jaxdaw.agents.tree_search.schedule import LONG_EPISODE, Schedule
from jaxdaw.core.clock import Clock, ticks_in
from jaxdaw.errors import InputError

# The first generation is random, so it takes a second to search at all.
_LEAST_GENERATIONS = 2
# The first generation has not seen how a long episode ends, and each later race takes as long as a generation.
_LEAST_LONG_GENERATIONS = 8
_ADVISED_GENERATIONS = 30
# A run always finishes its imitation, and may go this far past its budget to do so.
_MOST_ADDED_STEPS = 20_000


def require_enough_steps(schedule: Schedule, clock: Clock, episode: int, *, has_ended: bool) -> None:
    """`episode` is the steps of an episode, or those that it has had so far."""
    lacking_stages = _least_stages(schedule, episode) - _spare_stages(schedule, clock)
    may_round_up = schedule.has_given_teacher and episode < LONG_EPISODE
    if lacking_stages * schedule.settings.stage_ticks * clock.envs <= (_MOST_ADDED_STEPS if may_round_up else 0):
        return
    if has_ended:
        raise InputError(
            f"The budget is too small for a tree search on episodes of {episode:,} steps. "
            f"Start it with --steps {_advised_steps(schedule, clock, episode)}."
        )
    raise InputError(
        f"An episode was still going after {episode:,} steps, and the budget is too small for a tree search on "
        "episodes so long. If it never ends, say on how many of its steps to judge a tree, with --agent.episode-steps. "
        f"Otherwise start the search with --steps {_advised_steps(schedule, clock, episode)} or more."
    )


def _spare_stages(schedule: Schedule, clock: Clock) -> int:
    return schedule.stages(clock.horizon) - int(schedule.teacher_stages(clock)) - schedule.initial_stages


def _least_stages(schedule: Schedule, episode: int) -> int:
    if schedule.has_given_teacher:
        # Its imitations are trees already, so it is enough that they are compared.
        return schedule.race_stages(schedule.settings.rounds + 1, episode)
    generations = _LEAST_LONG_GENERATIONS if episode >= LONG_EPISODE else _LEAST_GENERATIONS
    return generations * schedule.generation_stages(episode)


def _advised_steps(schedule: Schedule, clock: Clock, episode: int) -> int:
    """Gives a budget of two digits. A teacher takes a share of it, so it is raised until enough is left."""
    wanted = max(_ADVISED_GENERATIONS * schedule.generation_stages(episode), _least_stages(schedule, episode))
    steps = wanted * schedule.settings.stage_ticks * clock.envs
    while True:
        unit = 10 ** max(int(math.log10(steps)) - 1, 0)
        steps = (steps // unit + 1) * unit
        if _spare_stages(schedule, clock._replace(horizon=ticks_in(steps, clock.envs))) >= wanted:
            return steps
