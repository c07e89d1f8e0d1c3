"""Where trees play. A job is one tree from one start, and each copy of the environment takes the next in a queue.

All trees meet the same starts, so that their differences are not luck. The host fills the queue between stages.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt32

from jaxdaw.agents.common.hooks import Restarts
from jaxdaw.core.steps import Transition
from jaxdaw.networks.trees.plain import Node
from jaxdaw.networks.trees.sparse import SparseTrees

STARTS = 256
"""The most episodes that a tree plays in one race."""
_IDLE = -1


class Track(NamedTuple):
    trees: SparseTrees
    returns: Float[Array, "trees starts"]
    """NaN until that episode has been played."""
    queue: Int[Array, " jobs"]
    """Each job is its place in the flattened `returns`."""
    taken: Int[Array, ""]
    queued: Int[Array, ""]
    seeds: UInt32[Array, " starts"]
    jobs: Int[Array, " envs"]
    """A copy with no job plays the first tree."""
    gained: Float[Array, " envs"]
    elapsed: Int[Array, " envs"]

    @staticmethod
    def empty(trees: SparseTrees, envs: int, seeds: UInt32[Array, " starts"]) -> "Track":
        returns, zero = jnp.full((len(trees.no), STARTS), jnp.nan), jnp.int32(0)
        copies = jnp.full(envs, _IDLE), jnp.zeros(envs), jnp.zeros(envs, jnp.int32)
        return Track(trees, returns, jnp.zeros(returns.size, jnp.int32), zero, zero, seeds, *copies)

    def play(
        self, x: Float[Array, "envs columns"], first: Bool[Array, " envs"], depth: int
    ) -> tuple["Track", Float[Array, "envs outputs"]]:
        # A resumed host environment starts new episodes. The host will queue those jobs again.
        jobs = jnp.where(first & (self.elapsed > 0), _IDLE, self.jobs)
        trees = jnp.maximum(jobs, 0) // STARTS
        leaves = self.trees.leaves(trees, x, depth)
        visits = self.trees.visits.at[trees, leaves].add(jobs != _IDLE, mode="promise_in_bounds")
        track = self._replace(trees=self.trees._replace(visits=visits), jobs=jobs)
        return track, self.trees.outputs(trees, leaves, x)

    def restarts(self, tick: Int[Array, ""], limit: int) -> Restarts:
        places = jnp.arange(len(self.jobs))
        upcoming = self._upcoming(places)
        unused = self.seeds[-1] + (1 + tick * len(places) + places).astype(jnp.uint32)
        seeds = jnp.where(upcoming == _IDLE, unused, self.seeds[upcoming % STARTS])
        needed = (self.jobs == _IDLE) & (self.taken < self.queued)
        return Restarts(needed | (self.elapsed + 1 >= limit), seeds)

    def after(self, steps: Transition) -> "Track":
        ended, gained = steps.terminated | steps.truncated, self.gained + steps.after.reward
        finished = jnp.where(ended & (self.jobs != _IDLE), self.jobs, self.returns.size)
        return self._replace(
            returns=self.returns.at[finished // STARTS, finished % STARTS].set(gained, mode="drop"),
            taken=jnp.minimum(self.taken + ended.sum(), self.queued),
            jobs=jnp.where(ended, self._upcoming(jnp.cumsum(ended) - 1), self.jobs),
            gained=jnp.where(ended, 0, gained),
            elapsed=jnp.where(ended, 0, self.elapsed + 1),
        )

    def _upcoming(self, places: Int[Array, " envs"]) -> Int[Array, " envs"]:
        places = self.taken + places
        return jnp.where(places < self.queued, jnp.take(self.queue, places, mode="clip"), _IDLE)

    # The rest runs on the host.

    def entering(self, roots: Sequence[Node], seeds: UInt32[np.ndarray, " starts"]) -> "Track":
        """New trees and new starts, with nothing queued."""
        trees = self.trees.holding(roots)
        fresh: Any = {"returns": np.full_like(self.returns, np.nan), "jobs": np.full_like(self.jobs, _IDLE)}
        track = self._replace(trees=trees._replace(visits=0 * trees.visits), seeds=seeds, **fresh)
        return track.queueing(np.zeros(len(self.returns), bool))

    def queueing(self, racing: Bool[np.ndarray, " trees"]) -> "Track":
        """Queues all that the `racing` trees have yet to play, start by start, and stops the others."""
        jobs = np.where((self.jobs != _IDLE) & racing[self.jobs // STARTS], self.jobs, _IDLE).astype(np.int32)
        waiting = np.isnan(self.returns) & racing[:, None]
        waiting.flat[jobs[jobs != _IDLE]] = False
        starts, trees = waiting.T.nonzero()
        queue = np.zeros_like(self.queue)
        queue[: len(trees)] = trees * STARTS + starts
        return self._replace(queue=queue, taken=np.int32(0), queued=np.int32(len(trees)), jobs=jobs)

    def results(self, racing: Bool[np.ndarray, " trees"]) -> Float[np.ndarray, "trees played"]:
        """Up to the first start that some racing tree has not finished. Later ones would favour short episodes."""
        returns = np.asarray(self.returns, float)
        return returns[:, : np.append(np.isnan(returns[racing]).any(axis=0), True).argmax()]
