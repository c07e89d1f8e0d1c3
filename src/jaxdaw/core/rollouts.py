"""Where on-policy rollouts begin and end as they grow, and how their rows are shuffled.

A rollout is a number of blocks of one fixed size. Loops count the blocks, so their cost follows the live length
and one compiled program serves every length. The arithmetic suits both Python's ints and traced ones.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray

from jaxdaw.core.clock import Clock, ticks_in
from jaxdaw.core.keys import permutations


class Span(NamedTuple):
    start: Any
    blocks: Any


def phase_at(clock: Clock, doublings: int) -> Any:
    """Which of `doublings + 1` equal parts of the horizon the clock is in, from 0."""
    return sum(clock.tick >= start for start in _phase_starts(clock, doublings))


def _phase_starts(clock: Clock, doublings: int) -> list[Any]:
    phases = doublings + 1
    return [clock.horizon // phases * k + ticks_in(clock.horizon % phases * k, phases) for k in range(1, phases)]


def rollout_at(clock: Clock, block_ticks: int, doublings: int) -> Span:
    """The rollout that the tick after `clock` belongs to. One that starts in phase k has 2^k blocks."""
    origin, blocks, boundary = 0, 1, 0
    for phase, due in enumerate(_phase_starts(clock, doublings)):
        length = block_ticks << phase
        boundary += ticks_in((due - boundary) * (due > boundary), length) * length
        reached = clock.tick >= boundary
        origin, blocks = origin + reached * (boundary - origin), blocks + reached * blocks
    return Span(clock.tick - (clock.tick - origin) % (blocks * block_ticks), blocks)


class Shuffle(NamedTuple):
    """For each epoch, a permutation of the rows of any number of blocks."""

    places: Int[Array, "epochs block_rows"]
    turns: Int[Array, "epochs block_rows"] | None
    """For each place, how far its rows are rotated through the blocks."""
    blocks: Any

    @staticmethod
    def sample(key: PRNGKeyArray, epochs: int, block_rows: int, blocks: Any) -> "Shuffle":
        places = permutations(key, epochs, block_rows)
        if isinstance(blocks, int) and blocks == 1:
            return Shuffle(places, None, 1)
        return Shuffle(places, jax.random.randint(jax.random.fold_in(key, 1), places.shape, 0, blocks), blocks)

    def minibatches(self, size: int) -> Any:
        """How many there are in each epoch. Rows that do not fill one are left out of that epoch."""
        return self.blocks * self.places.shape[1] // size

    def rows(self, index: Int[Array, ""], size: int) -> Int[Array, " size"]:
        """The rows of minibatch `index`, which counts on across epochs."""
        count, block_rows = self.minibatches(size), self.places.shape[1]
        if self.turns is None:
            return self.places[:, : count * size].reshape(-1, size)[index]
        epoch = index // count
        lap, place = jnp.divmod(index % count * size + jnp.arange(size), block_rows)
        return (lap + self.turns[epoch, place]) % self.blocks * block_rows + self.places[epoch, place]
