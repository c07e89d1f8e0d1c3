"""The last two phases of a search, which round the law and then try the finalists on many new starts."""

import numpy as np

from jaxdaw.agents.common.choosing import ROUNDING_SHARE, SLACKS, digits_in, simplest_that_holds
from jaxdaw.agents.pid.search import Search
from jaxdaw.agents.pid.state import Phase
from jaxdaw.agents.tree_search.rollouts import STARTS
from jaxdaw.policies.law import Law


def start_rounding(search: Search) -> None:
    """Polishing is noisy, so the law from before it is rounded too."""
    laws = [frame.law(cma.mean, slack) for cma, frame in (search.state.current, search.state.best) for slack in SLACKS]
    search.start_race(Phase.ROUNDING, laws, episodes=max(3 * search.generation_episodes // len(laws), 1))


def start_final(search: Search) -> None:
    """The roundest law meets the best rounding, the best that thinning saw, and last any law that the run had."""
    state = search.state
    roundings = [search.candidate(index) for index in range(len(search.scores))]
    tolerance = ROUNDING_SHARE * search.settings.tolerance
    roundest = simplest_that_holds(search.scores, list(map(_size, roundings)), tolerance)
    finalists = [roundings[roundest], roundings[search.scores.argmax()]]
    if state.rival.numbers <= search.settings.max_numbers:
        frame = state.current.frame
        finalists.append(frame.law(frame.point(state.rival), SLACKS[-2]))
    if _has_floor(search):
        finalists.append(state.policy if state.finished_searches else state.given)
    search.start_race(Phase.FINAL, finalists, episodes=STARTS)


def finish(search: Search) -> None:
    scores = search.scores
    laws = [search.candidate(index) for index in range(len(scores))]
    floor = scores[-1] if _has_floor(search) else -np.inf
    winner = simplest_that_holds(scores, list(map(_size, laws)), search.settings.tolerance, floor)
    close(search, laws[winner], search.results.shape[1])


def close(search: Search, law: Law, final_episodes: int) -> None:
    search.change(policy=law, finished_searches=search.state.finished_searches + 1, final_episodes=final_episodes)
    search.start_race(Phase.FINISHED, [law])


def _has_floor(search: Search) -> bool:
    state = search.state
    return bool(state.finished_searches or (state.has_given and state.given.numbers <= search.settings.max_numbers))


def _size(law: Law) -> tuple[int, int]:
    return law.numbers, digits_in(np.append(law.gains, law.branches.limits))
