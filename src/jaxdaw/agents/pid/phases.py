"""How the phases of a search follow one another.

1. A survey shows the scale of each feature. With a teacher, rounds of imitation follow it.
2. CMA-ES explores laws that have every term. Now and then its mean is compared with the best so far, and a descent
   that is stuck restarts at another step size. Or it tries a new branch, with other gains where a test
   holds, which stays if it clearly wins.
3. Probes find the terms that are missed least. Those are dropped, the rest are refitted, and a race confirms that the
   return has held. What is left is polished.
4. The law is rounded, and the finalists play many new episodes.
"""

from collections.abc import Callable

from jaxdaw.agents.common.choosing import FINAL_EPISODES
from jaxdaw.agents.pid import closing, exploring, thinning
from jaxdaw.agents.pid.search import Search
from jaxdaw.agents.pid.state import Phase
from jaxdaw.policies.law import Law

_AFTER_GENERATION = {
    Phase.EXPLORING: exploring.explore,
    Phase.REFITTING: thinning.refit,
    Phase.POLISHING: thinning.polish,
}
_AFTER_RACE = {
    Phase.SURVEYING: exploring.end_survey,
    Phase.COMPARING: exploring.compare,
    Phase.BRANCHING: exploring.branch,
    Phase.PROBING: thinning.drop,
    Phase.CONFIRMING: thinning.confirm,
    Phase.ROUNDING: closing.start_final,
    Phase.FINAL: closing.finish,
}


def end_stage(search: Search, imitation: Callable[[], Law] | None) -> None:
    """`imitation` fits a law to the teacher's labels for this stage, if there is a teacher."""
    phase = search.phase
    if phase == Phase.FINISHED:
        if search.stage == search.stages.start + 1:
            exploring.start_exploring(search, search.state.policy)
    elif search.is_last_stage:
        _stop(search)
    elif phase == Phase.STARTING:
        exploring.start_survey(search)
    elif imitation is not None and phase in (Phase.SURVEYING, Phase.IMITATING):
        _imitate(search, imitation)
    elif search.has_played(int(search.state.episodes)):
        if phase in _AFTER_RACE:
            _AFTER_RACE[phase](search)
        elif search.end_heat():
            _AFTER_GENERATION[phase](search)
    search.rollouts = search.rollouts.queueing(search.state.race.racing)


def _imitate(search: Search, imitation: Callable[[], Law]) -> None:
    """Each round fits the first stage of the last fit's play. The new fit then races the best one so far."""
    if search.stage == search.state.race_start + 1:
        search.change(rival=imitation())
    fitted = search.state.rival
    if not search.has_played(int(search.state.episodes)):
        return
    if search.phase == Phase.IMITATING:
        search.change(given=search.candidate(search.state.race.ranking()[0]), has_given=True)
    if search.state.rounds < search.settings.rounds:
        search.change(rounds=search.state.rounds + 1)
        search.start_race(Phase.IMITATING, [fitted, search.state.given] if search.state.has_given else [fitted])
    else:
        search.publish(search.state.given)
        exploring.start_exploring(search, search.state.given)


def _stop(search: Search) -> None:
    """A search that the budget cuts short ends with the best law that it has confirmed."""
    least_episodes = FINAL_EPISODES if search.state.finished_searches else 1
    if search.phase == Phase.FINAL and search.has_played(least_episodes):
        closing.finish(search)
    else:
        closing.close(search, search.state.policy, final_episodes=0)
