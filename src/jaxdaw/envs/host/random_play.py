"""Random play of a host environment, by which it is probed, timed and checked. The actions are the same every time."""

import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np
from jaxtyping import Bool, Float

from jaxdaw.core.spaces import Spaces
from jaxdaw.core.steps import Percept, Step
from jaxdaw.envs.host.sync import SyncVectorEnv, random_action

T = TypeVar("T")
Mask = Bool[np.ndarray, " choices"] | None


class RandomStep(NamedTuple):
    """One step of a single copy. Each array has one row."""

    before: Percept
    step: Step
    score: Float[np.ndarray, "1"]
    """The reward from beneath any wrapper that scales it."""
    seconds: float
    busy_seconds: float
    """The processor time among `seconds`."""


def play_randomly(spaces: Spaces, mask: Mask, take: Callable[[np.ndarray], tuple[T, Mask]]) -> Iterator[T]:
    """Gives `take` one allowed action after another, for as long as the results are read.

    `mask` limits the first action. `take` returns its result, and the mask for the next one.
    """
    rng = np.random.default_rng(0)
    while True:
        result, mask = take(random_action(spaces, mask, rng))
        yield result


def play_copy(copy: SyncVectorEnv, *, restart: bool = True) -> Iterator[RandomStep]:
    """Resets a single copy with seed 0 and plays it at random. Without `restart`, play stops when the episode ends."""
    percept = copy.reset([0])

    def take(action: np.ndarray) -> tuple[RandomStep, Mask]:
        nonlocal percept
        started = time.perf_counter()
        busy_before = time.process_time()
        step = copy.step(action[None], cut=False) if restart else copy.move(action[None], copy.everyone)
        seconds = time.perf_counter() - started
        busy_seconds = time.process_time() - busy_before
        played = RandomStep(percept, step, copy.scores().copy(), seconds, busy_seconds)
        percept = step.following
        return played, _mask_of(percept)

    for played in play_randomly(copy.spaces, _mask_of(percept), take):
        yield played
        ended = played.step.terminated[0] or played.step.truncated[0]
        if ended and not restart:
            return


def _mask_of(percept: Any) -> Mask:
    return None if percept.action_mask is None else percept.action_mask[0]
