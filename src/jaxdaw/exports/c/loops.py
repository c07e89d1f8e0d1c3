"""Finds nested loops in whose counters lists of places are linear."""

import itertools
import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from jaxdaw.exports.c.program import Cells


class Loops(NamedTuple):
    counters: list[str]
    sizes: list[int]
    """From the outermost loop to the innermost."""

    @property
    def turns(self) -> int:
        return math.prod(self.sizes)

    def terms(self, places: Cells) -> list[str] | None:
        """Returns the multiples of the counters that add up to `places - places[0]`, if there are such."""
        offsets = (places - places[0]).reshape(self.sizes)
        strides = [int(offsets[tuple(unit)]) for unit in np.eye(len(self.sizes), dtype=int)]
        grids = np.indices(self.sizes, sparse=True)
        if (offsets != sum(stride * grid for stride, grid in zip(strides, grids, strict=True))).any():
            return None
        pairs = zip(strides, self.counters, strict=True)
        return [counter if stride == 1 else f"{stride} * {counter}" for stride, counter in pairs if stride]

    def turn(self) -> str:
        """Writes the number of turns that the innermost loop has made so far."""
        return " + ".join(self.terms(np.arange(self.turns)) or ["0"])

    def around(self, body: list[str]) -> list[str]:
        for counter, size in zip(self.counters[::-1], self.sizes[::-1], strict=True):
            opening = f"for (int {counter} = 0; {counter} < {size}; {counter}++) {{"
            body = [opening, *(f"    {line}" for line in body), "}"]
        return body


def loops_over(lists: Iterable[Cells], letter: str) -> Loops:
    """Returns the fewest loops that suit lists of one length. A list that does not fit in with the rest is left out."""
    periods = {1}
    for places in lists:
        joined = periods | _periods(places)
        if all(longer % shorter == 0 for shorter, longer in itertools.pairwise(sorted(joined))):
            periods = joined
    sizes = [longer // shorter for shorter, longer in itertools.pairwise(sorted(periods))][::-1]
    counters = [letter] if len(sizes) == 1 else [f"{letter}{depth}" for depth in range(len(sizes))]
    return Loops(counters, sizes)


def _periods(places: Cells) -> set[int]:
    """Returns after how many entries each of a list's own loops ends."""
    periods = {places.size}
    period = 1
    while places.size > 1:
        steps = np.diff(places)
        changes = np.flatnonzero(steps != steps[0])
        run = int(changes[0]) + 1 if changes.size else places.size
        if places.size % run:
            return {max(periods)}
        period *= run
        periods.add(period)
        places = places[::run]
    return periods
