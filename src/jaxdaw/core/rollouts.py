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
    """The tick at which a rollout starts, and its length in blocks."""

    start: Any
    blocks: Any


def phase_at(clock: Clock, doublings: int) -> Any:
    """Returns which of `doublings + 1` equal parts of the horizon the clock is in, counting from 0."""
    return sum(clock.tick >= start for start in _phase_starts(clock, doublings))


def _phase_starts(clock: Clock, doublings: int) -> list[Any]:
    """Returns the first tick of each phase after the first."""
    phases = doublings + 1
    # The quotient and the remainder are scaled apart, since the horizon times k may not fit in an int32.
    return [clock.horizon // phases * k + ticks_in(clock.horizon % phases * k, phases) for k in range(1, phases)]


def rollout_at(clock: Clock, block_ticks: int, doublings: int) -> Span:
    """Returns the rollout that the tick after `clock` belongs to. One that starts in phase k has 2^k blocks."""
    origin = 0  # The tick at which rollouts of the current length began.
    blocks = 1
    boundary = 0  # The end of the last rollout that starts in the phase.
    for phase, next_phase_start in enumerate(_phase_starts(clock, doublings)):
        length = block_ticks << phase
        # Products with flags stand for branches, so that this serves both ints and traced arrays.
        ticks_left = (next_phase_start - boundary) * (next_phase_start > boundary)
        boundary += ticks_in(ticks_left, length) * length
        reached = clock.tick >= boundary
        origin = origin + reached * (boundary - origin)
        blocks = blocks + reached * blocks
    ticks_into_rollout = (clock.tick - origin) % (blocks * block_ticks)
    return Span(start=clock.tick - ticks_into_rollout, blocks=blocks)


class Shuffle(NamedTuple):
    """A shuffle holds, for each epoch, a permutation of the rows of any number of blocks."""

    places: Int[Array, "epochs block_rows"]
    """The order in which the places within a block are visited."""
    turns: Int[Array, "epochs block_rows"] | None
    """For each place, how far its rows are rotated through the blocks."""
    blocks: Any

    @staticmethod
    def sample(key: PRNGKeyArray, epochs: int, block_rows: int, blocks: Any) -> "Shuffle":
        places = permutations(key, epochs, block_rows)
        if isinstance(blocks, int) and blocks == 1:
            return Shuffle(places, turns=None, blocks=1)
        turns = jax.random.randint(jax.random.fold_in(key, 1), places.shape, 0, blocks)
        return Shuffle(places, turns, blocks)

    def minibatches(self, size: int) -> Any:
        """Returns the number of minibatches in each epoch. Rows that do not fill one are left out of that epoch."""
        return self.blocks * self.places.shape[1] // size

    def rows(self, index: Int[Array, ""], size: int) -> Int[Array, " size"]:
        """Returns the rows of minibatch `index`, which counts on across epochs."""
        count = self.minibatches(size)
        block_rows = self.places.shape[1]
        if self.turns is None:
            return self.places[:, : count * size].reshape(-1, size)[index]
        epoch = index // count
        lap, place = jnp.divmod(index % count * size + jnp.arange(size), block_rows)
        block = (lap + self.turns[epoch, place]) % self.blocks
        return block * block_rows + self.places[epoch, place]
