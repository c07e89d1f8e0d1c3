"""The first phases of a search, which find the best law that has every term."""

import numpy as np

from jaxdaw.agents.common.choosing import is_stuck, next_comparison, restart_after
from jaxdaw.agents.pid.branching import leading_law, start_branching
from jaxdaw.agents.pid.search import Search
from jaxdaw.agents.pid.state import Descent, Phase
from jaxdaw.agents.pid.thinning import start_thinning
from jaxdaw.core.cma import CMA
from jaxdaw.policies.law import Law

# These are shares of a search. From the first on, a stuck descent may try a test, and at the second one must.
_TEST_START = 0.2
_TEST_DUE = 0.4
_END = 0.6
# Each test that wins puts the end off by this share, to leave time for the next.
_TEST_SHARE = 0.08
_LATEST_END = 0.8
# A law that is already good is searched around with this share of the first step size.
_NEAR = 0.5
# A descent that ends this share of the return behind its own start took steps that were too large.
_LOST_SHARE = 0.03
_SHRINKING = 0.2
_LEAST_STEP_FACTOR = 0.05
_MOST_REPEATS = 4
# Restarts draw their constant actions from this part of the range, since a clipped action hides a gain's effect.
_RESTART_RANGE = 0.6
# A law with a test must lead by so many tolerances, since it is harder to read, and so many standard errors.
_TEST_TOLERANCES = 3
_TEST_STANDARD_ERRORS = 2
# The places in a comparison: of the current descent, the best one, and the current one's earlier self.
_CURRENT, _BEST, _EARLIER = range(3)


def start_survey(search: Search) -> None:
    """Random constant actions show the scale of each feature."""
    laws = [_constant_law(search, 1) for _ in range(search.settings.population)]
    search.start_race(Phase.SURVEYING, [search.state.given] if search.state.has_given else laws)


def end_survey(search: Search) -> None:
    if search.state.has_given:
        start_exploring(search, search.state.given)
    else:
        start_exploring(search, _constant_law(search, 0), step_factor=1)


def start_exploring(search: Search, law: Law, step_factor: float = _NEAR) -> None:
    _start_descent(search, law, step_factor)
    search.change(best=search.state.current, tests_tried=law.branches.size)


def explore(search: Search) -> None:
    state = search.state
    if state.current.cma.generations >= state.next_comparison or _is_test_due(search) or _is_over(search):
        search.start_race(Phase.COMPARING, [state.current.law, state.best.law, state.rival])
    else:
        search.start_generation(Phase.EXPLORING)


def compare(search: Search) -> None:
    current, _, earlier = search.scores
    # A new branch may be good as it was found, even if its descent has strayed.
    if earlier > current and _added_tests(search, _EARLIER) > 0 and _leads(search, _EARLIER):
        search.change(best=_descent_from(search, search.state.rival, _SHRINKING))
    elif _leads(search, _CURRENT):
        search.change(best=search.state.current)
    is_lost = current < earlier - _LOST_SHARE * abs(earlier)
    if is_lost and search.state.step_factor <= _NEAR:
        # Steps this small went astray only because a generation's few episodes misled them.
        search.change(repeats=min(2 * search.state.repeats, _MOST_REPEATS))
    search.publish(search.state.best.law)
    if _is_over(search):
        start_thinning(search)
    elif _is_test_due(search):
        _try_test(search)
    elif is_lost and search.state.step_factor > _LEAST_STEP_FACTOR:
        _start_descent(search, search.state.best.law, _SHRINKING * float(search.state.step_factor))
    elif not is_stuck(current, earlier):
        _go_on(search)
    elif _is_turn_of_test(search):
        _try_test(search)
    else:
        _restart(search)


def branch(search: Search) -> None:
    if law := leading_law(search):
        _start_descent(search, law, _NEAR)


def _leads(search: Search, place: int) -> bool:
    """Whether that law of a comparison should take the best one's place."""
    lead = search.scores[place] - search.scores[_BEST]
    added_tests = _added_tests(search, place)
    if added_tests <= 0:
        return lead >= 0
    differences = search.results[place] - search.results[_BEST]
    noise = _TEST_STANDARD_ERRORS * differences.std() / np.sqrt(len(differences))
    return lead > max(added_tests * _TEST_TOLERANCES * search.allowance(search.scores[_BEST]), noise)


def _added_tests(search: Search, place: int) -> int:
    return search.candidate(place).branches.size - search.candidate(_BEST).branches.size


def _is_over(search: Search) -> bool:
    return search.progress >= min(_END + _TEST_SHARE * search.state.best.law.branches.size, _LATEST_END)


def _is_test_due(search: Search) -> bool:
    branches = search.state.best.law.branches
    return search.progress >= _TEST_DUE and search.state.tests_tried <= branches.size and not branches.is_full


def _is_turn_of_test(search: Search) -> bool:
    """Descents that are stuck take turns to restart and to try a test."""
    state = search.state
    has_room = not state.best.law.branches.is_full
    return has_room and search.progress >= _TEST_START and state.tests_tried < state.restarts


def _try_test(search: Search) -> None:
    search.change(tests_tried=search.state.tests_tried + 1)
    start_branching(search)


def _restart(search: Search) -> None:
    restart = restart_after(int(search.state.restarts))
    search.change(restarts=search.state.restarts + 1)
    law = search.state.best.law if restart.from_best else _constant_law(search, _RESTART_RANGE)
    _start_descent(search, law, restart.step_factor)


def _constant_law(search: Search, reach: float) -> Law:
    """Its actions are random, and within `reach` half-ranges of the middle."""
    frame = search.frame()
    is_constant = frame.free & ~frame.droppable
    return frame.law(is_constant * search.rng.uniform(-reach, reach, len(is_constant)))


def _descent_from(search: Search, law: Law, step_factor: float) -> Descent:
    frame = search.frame(like=law)
    step_size = step_factor * search.settings.step_size
    return Descent(CMA.start(frame.point(law), step_size, frame.covariance(search.x), frame.free), frame)


def _start_descent(search: Search, law: Law, step_factor: float) -> None:
    search.change(current=_descent_from(search, law, step_factor), step_factor=float(step_factor))
    _go_on(search)


def _go_on(search: Search) -> None:
    current = search.state.current
    search.change(rival=current.law, next_comparison=next_comparison(current.cma))
    search.start_generation(Phase.EXPLORING)
