"""A log as arrays with a row for each observation, episode after episode."""

import dataclasses
import functools
import hashlib
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, Shaped

from jaxdaw.core.spaces import Observation, Spaces
from jaxdaw.core.steps import Percept, Transition

# With fewer, holding one out would cost too much and tell too little.
_LEAST_EPISODES = 5


class Steps(NamedTuple):
    """A dataset on a device, where all seeds share it."""

    observation: Observation
    action: Shaped[Array, "rows size"]
    reward: Float[Array, " rows"]
    terminated: Bool[Array, " rows"]
    drawable: Int[Array, " steps"]

    def sample(self, key: PRNGKeyArray, count: int) -> tuple[Int[Array, " count"], Transition]:
        rows = self.drawable[jax.random.randint(key, (count,), 0, len(self.drawable))]
        no, reward, terminated = jnp.zeros(count, bool), self.reward[rows], self.terminated[rows]
        # Nothing after a termination counts, and the log need not show it.
        before, after = (tuple(x[at] for x in self.observation) for at in (rows, rows + ~terminated))
        percepts = Percept(before, None, 0 * reward, no), Percept(after, None, reward, no)
        return rows, Transition(percepts[0], self.action[rows], percepts[1], terminated, no)


@dataclass(frozen=True, eq=False)
class Dataset:
    name: str
    spaces: Spaces
    observation: tuple[np.ndarray, ...]
    action: Shaped[np.ndarray, "rows size"]
    """As an agent gives it."""
    reward: Float[np.ndarray, " rows"]
    terminated: Bool[np.ndarray, " rows"]
    first: Bool[np.ndarray, " rows"]
    acted: Bool[np.ndarray, " rows"]
    """False for an episode's final observation, if the log has it."""
    whole: Bool[np.ndarray, " rows"]
    """Whether the step terminated, or the next row shows where it led."""
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    held_out_share: float = 0.0

    @functools.cached_property
    def starts(self) -> Int[np.ndarray, " episodes"]:
        return np.flatnonzero(self.first)

    @functools.cached_property
    def held_out(self) -> Bool[np.ndarray, " rows"]:
        """Whole episodes, the same for every seed."""
        episodes = len(self.starts)
        enough = self.held_out_share > 0 and episodes >= _LEAST_EPISODES
        count = np.clip(round(self.held_out_share * episodes), 1, episodes - 1) if enough else 0
        return self._by_row(np.random.default_rng(0).permutation(episodes) < count)

    @functools.cached_property
    def fingerprint(self) -> str:
        """Of what was understood, so saving the same log another way does not change it."""
        digest = hashlib.sha256()
        for array in (*self.observation, self.action, self.reward, self.terminated, self.first, self.whole):
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()

    @property
    def lengths(self) -> Int[np.ndarray, " episodes"]:
        return np.add.reduceat(self.acted, self.starts, dtype=int)

    def returns(self, gamma: float = 1.0) -> Float[np.ndarray, " episodes"]:
        weights = 1.0 if gamma == 1 else gamma ** (np.arange(len(self.first)) - self._by_row(self.starts))
        return np.add.reduceat(self.reward * weights, self.starts, dtype=float)

    def steps(self, chosen: Bool[np.ndarray, " rows"]) -> Steps:
        drawable = np.flatnonzero(chosen & self.whole).astype(np.int32)
        return Steps(*jax.device_put((self.observation, self.action, self.reward, self.terminated, drawable)))

    def percepts(self, rows: Int[np.ndarray, " chosen"]) -> Percept:
        reward = np.where(self.first[rows], 0, self.reward[rows - 1])
        return Percept._make((tuple(array[rows] for array in self.observation), None, reward, self.first[rows]))

    def spread(self, chosen: Bool[np.ndarray, " rows"], most: int) -> Int[np.ndarray, " kept"]:
        """At most so many of the chosen rows, in order, as whole episodes from all over the log."""
        ranks = self._by_row(np.random.default_rng(0).permutation(len(self.starts)))[rows := np.flatnonzero(chosen)]
        return np.sort(rows[np.argsort(ranks, kind="stable")[:most]])

    def only(self, rows: Int[np.ndarray, " kept"]) -> "Dataset":
        """Those rows, which are whole episodes but for the tail of one."""
        names = ("action", "reward", "terminated", "first", "acted", "whole")
        arrays = {name: getattr(self, name)[rows] for name in names}
        arrays["whole"] &= arrays["terminated"] | (np.diff(rows, append=-1) == 1)
        return dataclasses.replace(self, observation=tuple(array[rows] for array in self.observation), **arrays)

    def _by_row(self, by_episode: np.ndarray) -> np.ndarray:
        return np.repeat(by_episode, np.diff(self.starts, append=len(self.first)))
