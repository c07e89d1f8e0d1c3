"""The queue of episodes that candidate trees have yet to play, and the returns of those that they have played.

A job is one tree's episode from one start. Each copy of the environment takes the next job when its episode ends.
All trees meet the same starts, so that their differences are not luck. The host fills the queue between stages.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt32

from jaxdaw.agents.common.hooks import Restarts
from jaxdaw.agents.tree_search.schedule import LONG_EPISODE
from jaxdaw.core.spaces import RULES
from jaxdaw.core.steps import Transition
from jaxdaw.networks.trees.plain import Node

STARTS = 256
"""The most episodes that a tree plays in one race."""
_NO_JOB = -1


class LongEpisodes(NamedTuple):
    longest: Int[Array, ""]
    """The most steps that any episode has had."""
    banked_returns: Float[Array, " envs"]
    """A long episode's return is summed in blocks, or else float32 would lose small rewards beside their total."""


class Rollouts(NamedTuple):
    trees: Any
    """The candidates, with a row for each. They are `SparseTrees`, or a `Law` in a search for one."""
    returns: Float[Array, "trees starts"]
    """An entry is NaN until that episode has been played."""
    queue: Int[Array, " jobs"]
    """Each job is its index in the flattened `returns`."""
    taken: Int[Array, ""]
    """How many of the queue's jobs have been handed out."""
    queued: Int[Array, ""]
    """How many of the queue's entries are jobs."""
    seeds: UInt32[Array, " starts"]
    jobs: Int[Array, " envs"]
    """Each copy's job. A copy with none plays the first tree."""
    running_returns: Float[Array, " envs"]
    elapsed: Int[Array, " envs"]
    """The steps of each copy's episode so far."""
    long: LongEpisodes | None = None
    """A run under rules before the third has none."""
    excess: Float[Array, "trees starts limits"] | None = None
    """That of each episode which has a return, if the run has limits."""

    @staticmethod
    def empty(
        trees: Any, envs: int, seeds: UInt32[Array, " starts"], rules: int = RULES, limits: int = 0
    ) -> "Rollouts":
        returns = jnp.full((len(jax.tree.leaves(trees)[0]), STARTS), jnp.nan)
        return Rollouts(
            trees=trees,
            returns=returns,
            queue=jnp.zeros(returns.size, jnp.int32),
            taken=jnp.int32(0),
            queued=jnp.int32(0),
            seeds=seeds,
            jobs=jnp.full(envs, _NO_JOB),
            running_returns=jnp.zeros(envs),
            elapsed=jnp.zeros(envs, jnp.int32),
            long=LongEpisodes(jnp.int32(0), jnp.zeros(envs)) if rules >= 3 else None,
            excess=jnp.zeros((*returns.shape, limits)) if limits else None,
        )

    # These run in the compiled program.

    def play(
        self, x: Float[Array, "envs columns"], first: Bool[Array, " envs"], depth: int
    ) -> tuple["Rollouts", Float[Array, "envs outputs"]]:
        """Gives the outputs of each copy's tree, and counts the visits to its leaves."""
        rollouts, trees = self.playing(first)
        leaves = self.trees.leaves(trees, x, depth)
        visits = self.trees.visits.at[trees, leaves].add(rollouts.jobs != _NO_JOB, mode="promise_in_bounds")
        return rollouts._replace(trees=self.trees._replace(visits=visits)), self.trees.outputs(trees, leaves, x)

    def playing(self, first: Bool[Array, " envs"]) -> tuple["Rollouts", Int[Array, " envs"]]:
        """Gives the candidate that each copy plays."""
        # A resumed host environment starts new episodes. The host will queue those jobs again.
        jobs = jnp.where(first & (self.elapsed > 0), _NO_JOB, self.jobs)
        return self._replace(jobs=jobs), jnp.maximum(jobs, 0) // STARTS

    def restarts(self, tick: Int[Array, ""], limit: int) -> Restarts:
        """A copy abandons its episode after `limit` steps, or if it has no job while some are waiting."""
        envs = len(self.jobs)
        offsets = jnp.arange(envs)
        upcoming = self._upcoming(offsets)
        spare_seeds = self.seeds[-1] + (1 + tick * envs + offsets).astype(jnp.uint32)
        seeds = jnp.where(upcoming == _NO_JOB, spare_seeds, self.seeds[upcoming % STARTS])
        is_needed = (self.jobs == _NO_JOB) & (self.taken < self.queued)
        return Restarts(abandoned=is_needed | (self.elapsed + 1 >= limit), seeds=seeds)

    def after(self, steps: Transition) -> "Rollouts":
        """Records the returns of the episodes that these steps end, and gives their copies the next jobs."""
        ended = steps.terminated | steps.truncated
        running_returns = self.running_returns + steps.own_reward
        totals = running_returns
        long = self.long
        if long is not None:
            totals = long.banked_returns + running_returns
            ends_block = (self.elapsed + 1) % LONG_EPISODE == 0
            banked_returns = jnp.where(ended, 0, jnp.where(ends_block, totals, long.banked_returns))
            long = LongEpisodes(jnp.maximum(long.longest, self.elapsed.max() + 1), banked_returns)
            running_returns = jnp.where(ends_block, 0, running_returns)
        # The copies that finish no job write past the end, which is dropped.
        finished = jnp.where(ended & (self.jobs != _NO_JOB), self.jobs, self.returns.size)
        entries = (finished // STARTS, finished % STARTS)
        excess = self.excess
        if excess is not None and steps.judged is not None:
            excess = excess.at[entries].set(steps.judged.excess, mode="drop")
        return self._replace(
            returns=self.returns.at[entries].set(totals, mode="drop"),
            excess=excess,
            taken=jnp.minimum(self.taken + ended.sum(), self.queued),
            jobs=jnp.where(ended, self._upcoming(jnp.cumsum(ended) - 1), self.jobs),
            running_returns=jnp.where(ended, 0, running_returns),
            elapsed=jnp.where(ended, 0, self.elapsed + 1),
            long=long,
        )

    def _upcoming(self, offsets: Int[Array, " envs"]) -> Int[Array, " envs"]:
        positions = self.taken + offsets
        return jnp.where(positions < self.queued, jnp.take(self.queue, positions, mode="clip"), _NO_JOB)

    # These run on the host.

    @property
    def longest(self) -> int:
        return 0 if self.long is None else int(self.long.longest)

    def with_candidates(self, roots: Sequence[Node], seeds: UInt32[np.ndarray, " starts"]) -> "Rollouts":
        trees = self.trees.holding(roots)
        return self.restarted(trees._replace(visits=np.zeros_like(trees.visits)), seeds)

    def restarted(self, candidates: Any, seeds: UInt32[np.ndarray, " starts"]) -> "Rollouts":
        """Starts afresh with new candidates and new starts, and with nothing queued."""
        fresh = self._replace(
            trees=candidates,
            returns=np.full_like(self.returns, np.nan),
            seeds=seeds,
            jobs=np.full_like(self.jobs, _NO_JOB),
        )
        return fresh.queueing(np.zeros(len(self.returns), bool))

    def queueing(self, racing: Bool[np.ndarray, " trees"]) -> "Rollouts":
        """Queues all that the `racing` trees have yet to play, start by start, and stops the other trees."""
        goes_on = (self.jobs != _NO_JOB) & racing[self.jobs // STARTS]
        jobs = np.where(goes_on, self.jobs, _NO_JOB).astype(np.int32)
        waiting = np.isnan(self.returns) & racing[:, None]
        waiting.flat[jobs[goes_on]] = False
        starts, trees = waiting.T.nonzero()
        queue = np.zeros_like(self.queue)
        queue[: len(trees)] = trees * STARTS + starts
        return self._replace(queue=queue, taken=np.int32(0), queued=np.int32(len(trees)), jobs=jobs)

    def results(self, racing: Bool[np.ndarray, " trees"]) -> Float[np.ndarray, "trees played"]:
        """Gives the returns up to the first start that some racing tree has not finished.

        Later ones would favour short episodes.
        """
        returns = np.asarray(self.returns, float)
        unfinished = np.isnan(returns[racing]).any(axis=0)
        played = unfinished.argmax() if unfinished.any() else STARTS
        return returns[:, :played]

    def excess_of(self, starts: int) -> Float[np.ndarray, "trees starts limits"] | None:
        return None if self.excess is None else np.asarray(self.excess)[:, :starts]
