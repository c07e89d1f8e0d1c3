"""Shares the one copy of a simulator that allows no second between training and evaluation."""

import zlib
from collections.abc import Callable, Sequence

import jax
import numpy as np
from jaxtyping import Bool, Float, Shaped

from jaxdaw.core.steps import Percept, Step
from jaxdaw.envs.protocol import VectorEnv


class ReopeningCopy:
    """A `VectorEnv` of one copy that can be closed, and later brought back to where it was.

    Each episode has a seed of its own, so that replaying its actions restores it. Evaluations then change nothing.
    """

    def __init__(self, open_copy: Callable[[], VectorEnv]) -> None:
        self._open_copy = open_copy
        self._copy = open_copy()
        self.is_open = True

    def reset(self, seeds: Sequence[int]) -> Percept:
        percept = self._copy.reset(seeds)
        self._seed = seeds[0]
        self._actions = []
        self._checksums = [_checksum(percept)]
        return percept

    def move(self, actions: Shaped[np.ndarray, "1 *action"], active: Bool[np.ndarray, "1"]) -> Step:
        step = self._copy.move(actions, active)
        self._actions.append(actions.copy())
        self._checksums.append(_checksum(step.reached))
        return step

    def step(self, actions: Shaped[np.ndarray, "1 *action"], cut: bool, out: Step | None = None) -> Step:
        step = self.move(actions, np.ones(1, bool))
        step = step._replace(truncated=step.truncated | cut)
        if step.terminated[0] or step.truncated[0]:
            return step._replace(following=self._next_episode())
        return step

    def restart(self, reached: Percept, ended: Bool[np.ndarray, "1"], seeds: np.ndarray) -> Percept:
        return self.reset(seeds.tolist()) if ended[0] else reached

    def scores(self) -> Float[np.ndarray, "1"]:
        return self._copy.scores()

    def close(self) -> None:
        self.is_open = False
        self._copy.close()

    def reopen(self) -> Percept | None:
        """Replays the episode in flight in a new copy. If that goes otherwise, it returns a new episode's start."""
        self._copy = self._open_copy()
        self.is_open = True
        actions = self._actions
        checksums = self._checksums
        self.reset([self._seed])
        for action, expected in zip(actions, checksums, strict=False):
            if self._checksums[-1] != expected:
                return self._next_episode()
            step = self.move(action, np.ones(1, bool))
            if step.terminated[0] or step.truncated[0]:
                return self._next_episode()
        if self._checksums != checksums:
            return self._next_episode()
        return None

    def _next_episode(self) -> Percept:
        return self.reset(np.random.SeedSequence(self._seed).generate_state(1).tolist())


def _checksum(percept: Percept) -> int:
    return zlib.crc32(b"".join(leaf.tobytes() for leaf in jax.tree.leaves(percept)))
