"""Finds a new branch for a law's tree, by racing laws that each differ from it only where some test holds."""

import numpy as np
from jaxtyping import Int

from jaxdaw.agents.pid.search import Search
from jaxdaw.agents.pid.state import Phase
from jaxdaw.policies.branches import ROOT, limits_between
from jaxdaw.policies.law import Law, error_columns

_ROUNDS = 3
# A branch may hold in few episodes, so these races are so many times as long as a generation.
_GENERATIONS = 4
# A new test holds on a share between these of the rows that reach it.
_SHARES = (0.05, 0.5)
# A change to a branch's gain lies between these multiples of the first step size.
_STEPS = (1, 10)
# The spread of a change to a limit, in spreads of its feature.
_LIMIT_STEP = 0.2


def start_branching(search: Search) -> None:
    search.change(rounds=0)
    _start_round(search, [])


def leading_law(search: Search) -> Law | None:
    """Ends a round. Gives its winner if it was the last, and otherwise starts one with the winner's variants."""
    leader = search.candidate(int(search.scores.argmax()))
    search.change(rounds=search.state.rounds + 1)
    if search.state.rounds == _ROUNDS:
        return leader
    variants = [_varied(search, leader) for _ in range(search.settings.population // 2)]
    _start_round(search, [leader, *variants])
    return None


def _start_round(search: Search, laws: list[Law]) -> None:
    settings = search.settings
    best = search.state.best.law.packed()
    fresh = [_varied(search, _with_random_branch(search, best)) for _ in range(settings.population - len(laws))]
    search.start_race(Phase.BRANCHING, laws + fresh, _GENERATIONS * settings.episodes)


def _with_random_branch(search: Search, law: Law) -> Law:
    """The new branch tests an observed feature or an error. It has no gains yet."""
    rng = search.rng
    x = search.x
    parent = int(rng.integers(ROOT, law.branches.size))
    reaching = x if parent == ROOT else x[law.branches.hold(x)[:, parent]]
    for column in rng.permutation([*range(search.spaces.own.size), *error_columns(search.spaces)]):
        test = rng.choice([-1, 1]) * np.eye(x.shape[1])[column]
        for limit in limits_between(reaching @ test, rng.uniform(*_SHARES, size=1)):
            return law._replace(branches=law.branches.with_branch(test, limit, parent))
    return law


def _varied(search: Search, law: Law) -> Law:
    """Moves the limit of the newest branch, and one of its gains."""
    branch = law.branches.size - 1
    if branch < 0:
        return law
    rng = search.rng
    frame = search.frame(like=law)
    gains = np.zeros(law.gains.shape)
    step = search.settings.step_size * np.exp(rng.uniform(*np.log(_STEPS)))
    gains[1 + branch, rng.integers(law.gains.shape[1]), rng.choice(_scheduled_terms(search))] = rng.choice(
        [-step, step]
    )
    limits = np.zeros(law.branches.limits.shape)
    limits[branch] = rng.normal(0, _LIMIT_STEP)
    return frame.law(frame.point(law) + frame.free * np.append(gains, limits))


def _scheduled_terms(search: Search) -> Int[np.ndarray, " terms"]:
    """The constant and the proportional gains, which are what an engineer would schedule first."""
    spaces = search.spaces
    return np.append(0, 1 + np.array(error_columns(spaces) or range(spaces.size)))
