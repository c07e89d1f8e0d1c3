"""The first phases of a search, which find the best law that has every term."""

import numpy as np

from jaxdaw.agents.common.choosing import is_stuck, next_comparison, restart_after
from jaxdaw.agents.pid.fitting import poorest_region
from jaxdaw.agents.pid.search import Search
from jaxdaw.agents.pid.state import Descent, Phase
from jaxdaw.agents.pid.thinning import start_thinning
from jaxdaw.core.cma import CMA
from jaxdaw.policies.law import Law

# Exploring ends at this share of a search, and a test is tried from the share before it.
_END = 0.6
_TEST_START = 0.4
# A law that is already good is searched around with this share of the first step size.
_NEAR = 0.5
# A descent that ends this share of the return behind its own start took steps that were too large.
_LOST_SHARE = 0.03
_SHRINKING = 0.2
_LEAST_STEP_FACTOR = 0.05
# Restarts draw their constant actions from this part of the range, since a clipped action hides a gain's effect.
_RESTART_RANGE = 0.6
# A law with a test must lead by so many tolerances, since it is that much harder to read.
_TEST_TOLERANCES = 3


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
    search.change(best=search.state.current, has_tried_test=not search.settings.schedule)


def explore(search: Search) -> None:
    state = search.state
    is_test_due = search.progress >= _TEST_START and not state.has_tried_test
    if state.current.cma.generations >= state.next_comparison or is_test_due or search.progress >= _END:
        search.start_race(Phase.COMPARING, [state.current.law, state.best.law, state.rival])
    else:
        search.start_generation(Phase.EXPLORING)


def compare(search: Search) -> None:
    current, best, earlier = search.scores
    law = search.state.current.law
    adds_test = law.is_scheduled and not search.state.best.law.is_scheduled
    if current >= best + adds_test * _TEST_TOLERANCES * search.allowance(best):
        search.change(best=search.state.current)
    search.publish(search.state.best.law)
    if search.progress >= _END:
        start_thinning(search)
    elif search.progress >= _TEST_START and not search.state.has_tried_test:
        _try_test(search)
    elif current < earlier - _LOST_SHARE * abs(earlier) and search.state.step_factor > _LEAST_STEP_FACTOR:
        _start_descent(search, search.state.best.law, _SHRINKING * float(search.state.step_factor))
    elif is_stuck(current, earlier):
        _restart(search)
    else:
        _go_on(search)


def _try_test(search: Search) -> None:
    """Gives the best law a second set of gains, which starts at zero, for the steps on which it earns least."""
    search.change(has_tried_test=True)
    law = search.state.best.law
    region = poorest_region(search.x, search.state.sample[:, -1], search.spaces.own.size)
    if region is not None and not law.is_scheduled:
        test, limit = region
        law = law._replace(test=test, limit=np.array(limit))
    _start_descent(search, law, _NEAR)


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


def _start_descent(search: Search, law: Law, step_factor: float) -> None:
    frame = search.frame(like=law)
    step_size = step_factor * search.settings.step_size
    cma = CMA.start(frame.point(law), step_size, frame.covariance(search.x), frame.free)
    search.change(current=Descent(cma, frame), step_factor=float(step_factor))
    _go_on(search)


def _go_on(search: Search) -> None:
    current = search.state.current
    search.change(rival=current.law, next_comparison=next_comparison(current.cma))
    search.start_generation(Phase.EXPLORING)
