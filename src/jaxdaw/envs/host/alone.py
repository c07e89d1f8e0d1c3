"""The one copy of a simulator that allows no second, shared between training and evaluation."""

import zlib
from collections.abc import Callable, Sequence

import jax
import numpy as np

from jaxdaw.core.steps import Percept, Step
from jaxdaw.envs.protocol import VectorEnv


class ReopeningCopy:
    """A `VectorEnv` of one copy that can be closed, and later brought back to where it was.

    Each episode has a seed of its own, so that replaying its actions restores it. Evaluations then change nothing.
    """

    def __init__(self, open_copy: Callable[[], VectorEnv]) -> None:
        self._open, self._copy, self.is_open = open_copy, open_copy(), True

    def reset(self, seeds: Sequence[int]) -> Percept:
        percept = self._copy.reset(seeds)
        self._seed, self._actions, self._trail = seeds[0], [], [_checksum(percept)]
        return percept

    def move(self, actions: np.ndarray, active: np.ndarray) -> Step:
        step = self._copy.move(actions, active)
        self._actions.append(actions.copy())
        self._trail.append(_checksum(step.reached))
        return step

    def step(self, actions: np.ndarray, cut: bool) -> Step:
        step = self.move(actions, np.ones(1, bool))
        step = step._replace(truncated=step.truncated | cut)
        return step._replace(following=self._next_episode()) if step.terminated[0] or step.truncated[0] else step

    def restart(self, reached: Percept, ended: np.ndarray, seeds: np.ndarray) -> Percept:
        return self.reset(seeds.tolist()) if ended[0] else reached

    def scores(self) -> np.ndarray:
        return self._copy.scores()

    def close(self) -> None:
        self.is_open = False
        self._copy.close()

    def reopen(self) -> Percept | None:
        """Returns the start of a new episode, if the simulator did not repeat the one in flight."""
        self._copy, self.is_open = self._open(), True
        actions, trail = self._actions, self._trail
        self.reset([self._seed])
        for action, expected in zip(actions, trail, strict=False):
            if self._trail[-1] != expected:
                return self._next_episode()
            step = self.move(action, np.ones(1, bool))
            if step.terminated[0] or step.truncated[0]:
                return self._next_episode()
        return None if self._trail == trail else self._next_episode()

    def _next_episode(self) -> Percept:
        return self.reset(np.random.SeedSequence(self._seed).generate_state(1).tolist())


def _checksum(percept: Percept) -> int:
    return zlib.crc32(b"".join(leaf.tobytes() for leaf in jax.tree.leaves(percept)))
