"""What the search for a law remembers from one stage to the next. It is all arrays, as part of the checkpoint."""

from enum import IntEnum
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxdaw.agents.pid.frame import Frame
from jaxdaw.agents.tree_search.race import Race
from jaxdaw.core.cma import CMA
from jaxdaw.core.spaces import Spaces
from jaxdaw.policies.branches import Branches
from jaxdaw.policies.law import Law
from jaxdaw.settings.pid import PID

SAMPLE_ROWS = 1024
_LEAST_SLOTS = 32


class Phase(IntEnum):
    """What the candidates are playing for. `phases.py` says how the phases follow one another."""

    STARTING = 0
    SURVEYING = 1
    IMITATING = 2
    EXPLORING = 3
    COMPARING = 4
    BRANCHING = 5
    PROBING = 6
    REFITTING = 7
    CONFIRMING = 8
    POLISHING = 9
    ROUNDING = 10
    FINAL = 11
    FINISHED = 12


class Descent(NamedTuple):
    """A run of CMA-ES, and the frame that makes laws of its points."""

    cma: CMA
    frame: Frame

    @property
    def law(self) -> Law:
        return self.frame.law(self.cma.mean)


class SearchState(NamedTuple):
    seed: Any
    """With the tick, it seeds the host's randomness."""
    phase: Any
    race: Race
    race_start: Any
    """The stage at which the race began."""
    episodes: Any
    """How many each candidate must play before the race is read."""
    points: Any
    """What the current descent drew for this generation."""
    current: Descent
    best: Descent
    rival: Law
    """What the current descent must beat: its own earlier mean, or, once terms are dropped, the best law so far."""
    given: Law
    """The teacher as a law, or the law that the run was fine-tuned from, if it `has_given`."""
    has_given: Any
    policy: Law
    generations: Any
    next_comparison: Any
    """The current descent's count of generations at which it is compared."""
    rounds: Any
    """Those of imitation, or of branching."""
    restarts: Any
    step_factor: Any
    """The step size that the current descent began with, over the setting."""
    repeats: Any
    """A generation plays so many times the episodes of the setting. It grows where they are too few to go by."""
    tests_tried: Any
    most_dropped: Any
    """How many terms may be dropped at once."""
    needed: Any
    """Flags the coordinates that the return did not hold without."""
    finished_searches: Any
    final_episodes: Any
    """How many the finalists played in the latest search."""
    leader_return: Any
    """The best mean return in the latest generation."""
    sample: Any
    """Recent observations from all parts of an episode."""

    @staticmethod
    def initial(settings: PID, spaces: Spaces, seed: Any) -> "SearchState":
        sample = np.zeros((SAMPLE_ROWS, spaces.size))
        frame = Frame.of(sample, spaces, episode_steps=1, branches=Branches.blank(settings.max_tests, spaces.size))
        descent = Descent(CMA.start(np.zeros(len(frame.free)), step_size=1), frame)
        state = SearchState(
            seed=None,
            phase=Phase.STARTING.value,
            race=Race.empty(slots_of(settings)),
            race_start=0,
            episodes=0,
            points=np.zeros((settings.population, len(frame.free))),
            current=descent,
            best=descent,
            rival=descent.law,
            given=descent.law,
            has_given=False,
            policy=descent.law,
            generations=0,
            next_comparison=0,
            rounds=0,
            restarts=0,
            step_factor=1.0,
            repeats=1,
            tests_tried=0,
            most_dropped=0,
            needed=np.zeros_like(frame.free),
            finished_searches=0,
            final_episodes=0,
            leader_return=np.nan,
            sample=sample,
        )
        return in_32_bits(state)._replace(seed=seed)


def slots_of(settings: PID) -> int:
    """Counts the laws in the largest race."""
    return max(settings.population, _LEAST_SLOTS)


def in_32_bits(tree: Any) -> Any:
    """Gives every leaf the type that it has in the compiled program."""
    return jax.tree.map(lambda leaf: np.asarray(leaf, jax.dtypes.canonicalize_dtype(np.result_type(leaf))), tree)
