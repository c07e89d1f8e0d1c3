"""The middle phases of a search, which drop terms while the return holds."""

import functools

import numpy as np

from jaxdaw.agents.pid.closing import start_rounding
from jaxdaw.agents.pid.search import Search
from jaxdaw.agents.pid.state import Descent, Phase
from jaxdaw.core.cma import CMA

# Thinning ends at this share of a search, or once so many terms have each proved to be needed.
_END = 0.93
_MOST_NEEDED = 4
_REFITTING_GENERATIONS = 6
# Terms are dropped together while they cost at most so many tolerances, since refitting wins some of that back.
_DROPPED_TOLERANCES = 2
# A refit's step size grows to this share of the distance that dropping has moved the mean, but at most tenfold.
_REFITTING_STEP = 0.1
_MOST_STEP_GROWTH = 10


def start_thinning(search: Search) -> None:
    best = search.state.best
    search.change(rival=best.law, needed=np.zeros_like(best.cma.free), most_dropped=best.law.numbers)
    _probe_or_polish(search)


def drop(search: Search) -> None:
    """Drops the terms that the probes missed least, and at least one."""
    state = search.state
    whole, *without = search.scores
    costs = np.maximum(whole - np.array(without), 0)
    order = np.argsort(whole - np.array(without), kind="stable")
    affordable = int(np.sum(np.cumsum(costs[order]) <= _DROPPED_TOLERANCES * search.allowance(whole)))
    count = max(min(affordable, int(state.most_dropped), len(order) // 2), _excess(search), 1)
    search.change(current=_without(state.best, _probed(search)[order[:count]]))
    search.change(next_comparison=state.best.cma.generations + _REFITTING_GENERATIONS)
    search.start_generation(Phase.REFITTING)


def refit(search: Search) -> None:
    state = search.state
    if state.current.cma.generations >= state.next_comparison:
        search.start_race(Phase.CONFIRMING, [state.current.law, state.rival])
    else:
        search.start_generation(Phase.REFITTING)


def confirm(search: Search) -> None:
    state = search.state
    thinner, rival = search.scores
    dropped = state.best.cma.free & ~state.current.cma.free
    is_forced = _excess(search) > 0
    if is_forced or thinner >= rival:
        search.change(rival=state.current.law)
    if is_forced or thinner >= rival - search.allowance(rival):
        search.change(best=state.current)
        search.publish(state.current.law)
    elif dropped.sum() > 1:
        search.change(most_dropped=dropped.sum() // 2)
    else:
        search.change(needed=state.needed | dropped)
    _probe_or_polish(search)


def polish(search: Search) -> None:
    if search.progress >= 1:
        start_rounding(search)
    else:
        search.start_generation(Phase.POLISHING)


def _probe_or_polish(search: Search) -> None:
    """A probe is the best law without one of its terms."""
    best = search.state.best
    probed = _probed(search)
    is_done = search.progress >= _END or search.state.needed.sum() >= _MOST_NEEDED
    if len(probed) and (_excess(search) > 0 or not is_done):
        probes = [best._replace(cma=best.cma.without(index)).law for index in probed]
        search.start_race(Phase.PROBING, [best.law, *probes])
    else:
        search.change(current=best)
        polish(search)


def _probed(search: Search) -> np.ndarray:
    """The coordinates that may be dropped, from the one that is nearest to zero. A race must have room for them."""
    cma, frame = search.state.best
    order = np.argsort(cma.distances_to_zero(), kind="stable")
    may_go = cma.free & frame.droppable & ~search.state.needed
    return order[may_go[order]][: len(search.state.race.group) - 1]


def _excess(search: Search) -> int:
    return search.state.best.law.numbers - search.settings.max_numbers


def _without(descent: Descent, indices: np.ndarray) -> Descent:
    cma = functools.reduce(CMA.without, indices, descent.cma)
    distance = np.linalg.norm(descent.cma.distances_to_zero()[indices])
    step_size = np.clip(_REFITTING_STEP * distance, cma.step_size, _MOST_STEP_GROWTH * cma.step_size)
    return descent._replace(cma=cma._replace(step_size=np.array(step_size)))
