"""A dataset as arrays with a row for each observation, episode after episode."""

import dataclasses
import functools
import hashlib
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, Shaped

from jaxdaw.core.spaces import Observation, Spaces
from jaxdaw.core.steps import Percept, Transition
from jaxdaw.datasets.plants.row_sample import RowSample

# With fewer, holding one out would cost too much and tell too little.
_LEAST_EPISODES = 5


class Steps(NamedTuple):
    """A dataset on a device, where all seeds share it."""

    observation: Observation
    action: Shaped[Array, "rows size"]
    reward: Float[Array, " rows"]
    terminated: Bool[Array, " rows"]
    leads_on: Bool[Array, " rows"]
    """Whether the step led to the next row. Any other bootstraps from its own observation, unless it terminated."""
    drawable: Int[Array, " steps"]

    def sample(self, key: PRNGKeyArray, count: int) -> tuple[Int[Array, " count"], Transition]:
        """Draws `count` steps evenly, and returns their rows and their transitions."""
        rows = self.drawable[jax.random.randint(key, (count,), 0, len(self.drawable))]
        never = jnp.zeros(count, bool)
        reward = self.reward[rows]
        terminated = self.terminated[rows]
        next_rows = self.next_rows(rows)
        observation = tuple(array[rows] for array in self.observation)
        next_observation = tuple(array[next_rows] for array in self.observation)
        before = Percept(observation, action_mask=None, reward=0 * reward, first=never)
        after = Percept(next_observation, action_mask=None, reward=reward, first=never)
        return rows, Transition(before, self.action[rows], after, terminated=terminated, truncated=never)

    def next_rows(self, rows: Int[Array, " count"]) -> Int[Array, " count"]:
        """Where each step led."""
        following = rows + self.leads_on[rows]
        return jnp.where(following < len(self.reward), following, 0)


@dataclass(frozen=True, eq=False)
class Dataset:
    """Recorded episodes on the host, with what reading them had to say to the user."""

    name: str
    spaces: Spaces
    observation: tuple[np.ndarray, ...]
    action: Shaped[np.ndarray, "rows size"]
    """The action, in the form in which an agent gives it."""
    reward: Float[np.ndarray, " rows"]
    terminated: Bool[np.ndarray, " rows"]
    first: Bool[np.ndarray, " rows"]
    acted: Bool[np.ndarray, " rows"]
    """False for an episode's final observation, if the dataset has it."""
    whole: Bool[np.ndarray, " rows"]
    """Whether the row is a step to learn from."""
    restarts: bool = False
    """Whether a cut episode's last step leads to the next episode's start, and not to its own observation."""
    notes: tuple[str, ...] = ()
    held_out_share: float = 0.0
    given_held_out: Bool[np.ndarray, " rows"] | None = None
    """The rows to hold out, if that is not left to `held_out_share`."""
    penalty: Float[np.ndarray, " rows"] | None = None
    """What a step that breaks a limit costs an agent that learns. It is no part of a return."""
    row_sample: RowSample | None = None
    """Of a plant's log, some of the rows that are not held out."""

    @functools.cached_property
    def starts(self) -> Int[np.ndarray, " episodes"]:
        return np.flatnonzero(self.first)

    @functools.cached_property
    def last(self) -> Bool[np.ndarray, " rows"]:
        return np.roll(self.first, -1)

    @functools.cached_property
    def held_out(self) -> Bool[np.ndarray, " rows"]:
        """Whether each row is kept from training. Whole episodes are held out, the same ones for every seed."""
        if self.given_held_out is not None:
            return self.given_held_out
        episodes = len(self.starts)
        count = 0
        if self.held_out_share > 0 and episodes >= _LEAST_EPISODES:
            count = np.clip(round(self.held_out_share * episodes), 1, episodes - 1)
        return self._by_row(np.random.default_rng(0).permutation(episodes) < count)

    @functools.cached_property
    def fingerprint(self) -> str:
        """A hash of the arrays, so saving the same dataset another way does not change it."""
        digest = hashlib.sha256()
        for array in (*self.observation, self.action, self.reward, self.terminated, self.first, self.whole):
            digest.update(np.ascontiguousarray(array).data)
        if self.penalty is not None:
            digest.update(self.penalty.data)
        return digest.hexdigest()

    @property
    def lengths(self) -> Int[np.ndarray, " episodes"]:
        return np.add.reduceat(self.acted, self.starts, dtype=int)

    @property
    def has_fixed_length(self) -> bool:
        """Whether no episode goes on past a step at which another terminated."""
        steps_into_episode = np.arange(len(self.first)) - self._by_row(self.starts)
        longest_survived = steps_into_episode[self.acted & ~self.terminated].max(initial=-1)
        return bool((steps_into_episode[self.terminated] > longest_survived).all())

    def returns(self, gamma: float = 1.0) -> Float[np.ndarray, " episodes"]:
        weights = 1.0
        if gamma != 1:
            steps_into_episode = np.arange(len(self.first)) - self._by_row(self.starts)
            weights = gamma**steps_into_episode
        return np.add.reduceat(self.reward * weights, self.starts, dtype=float)

    def steps(self, chosen: Bool[np.ndarray, " rows"]) -> Steps:
        """Puts the dataset on a device, where only whole steps among the `chosen` rows can be drawn."""
        drawable = np.flatnonzero(chosen & self.whole).astype(np.int32)
        leads_on = ~self.terminated & (~self.last | self.restarts)
        on_host = Steps._make((self.observation, self.action, self.reward, self.terminated, leads_on, drawable))
        return jax.device_put(on_host)

    def training_steps(self) -> Steps:
        reward = self.reward if self.penalty is None else self.reward - self.penalty
        return dataclasses.replace(self, reward=reward).steps(~self.held_out)

    def percepts(self, rows: Int[np.ndarray, " chosen"]) -> Percept:
        observation: Any = tuple(array[rows] for array in self.observation)
        first: Any = self.first[rows]
        reward: Any = np.where(first, 0, self.reward[rows - 1])
        return Percept(observation, action_mask=None, reward=reward, first=first)

    def spread(self, chosen: Bool[np.ndarray, " rows"], most: int) -> Int[np.ndarray, " kept"]:
        """At most so many of the chosen rows, in order, as whole episodes from all over the dataset."""
        rows = np.flatnonzero(chosen)
        episode_ranks = np.random.default_rng(0).permutation(len(self.starts))
        ranks = self._by_row(episode_ranks)[rows]
        return np.sort(rows[np.argsort(ranks, kind="stable")[:most]])

    def only(self, rows: Int[np.ndarray, " kept"]) -> "Dataset":
        """A dataset of those rows, which must be whole episodes but for the tail of one."""
        terminated = self.terminated[rows]
        next_row_is_kept = np.diff(rows, append=-1) == 1
        return dataclasses.replace(
            self,
            observation=tuple(array[rows] for array in self.observation),
            action=self.action[rows],
            reward=self.reward[rows],
            terminated=terminated,
            first=self.first[rows],
            acted=self.acted[rows],
            whole=self.whole[rows] & (terminated | next_row_is_kept | self.last[rows]),
            given_held_out=None,
            penalty=None,
        )

    def _by_row(self, by_episode: Shaped[np.ndarray, " episodes"]) -> Shaped[np.ndarray, " rows"]:
        """Repeats each episode's value for each of its rows."""
        return np.repeat(by_episode, np.diff(self.starts, append=len(self.first)))
