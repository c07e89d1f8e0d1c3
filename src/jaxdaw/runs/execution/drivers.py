"""Drivers advance batches of seeds. These run compiled environments, and `host_driver` the others."""

import contextlib
import math
import time
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from jaxdaw.core.cores import core_count
from jaxdaw.runs.execution.lanes import borrowed_lane
from jaxdaw.runs.execution.seed_batch import SeedBatch

_ENOUGH_TO_TIME_SECONDS = 0.1


class Driver(Protocol):
    tick: int
    """The last that every seed completed."""

    def advance(self, ticks: int) -> None:
        """Leaves each batch's `states` whole and at `tick`, even when an environment raises."""

    def make_way(self) -> None:
        """Closes an environment that allows only one copy, until the next `advance`."""

    def close(self) -> None: ...


class CompiledDriver:
    """A chunk is one compiled call for each batch. `each` maps a function over them, on threads."""

    def __init__(self, batches: Sequence[SeedBatch], tick: int, each: Callable[..., Any]) -> None:
        self.batches, self.tick, self.each = batches, tick, each
        self.advance(0)

    def advance(self, ticks: int) -> None:
        self.each(lambda batch: batch.advance(ticks), self.batches)
        self.tick += ticks

    def make_way(self) -> None:
        """Any number of copies can be played beside these."""

    def close(self) -> None:
        """It holds nothing open."""


class CoreDriver:
    """Gives each core its own seeds, in a lane. All start in one, since each lane must load the program anew."""

    def __init__(self, batches: Sequence[SeedBatch], tick: int, each: Callable[..., Any], lane_seconds: float) -> None:
        self.batches, self.tick, self.each, self.lane_seconds = batches, tick, each, lane_seconds
        self.lanes, self.groups, self.borrowed = [batches[0].device], [batches], contextlib.ExitStack()
        self.advance(0)
        self.timed_since, self.seconds = tick, 0.0

    def advance(self, ticks: int) -> None:
        def advance_lane(group: Sequence[SeedBatch]) -> None:
            for batch in group:
                batch.advance(ticks)
                batch.reports()  # The batch keeps these. Later, the other cores would wait for them.

        started = time.monotonic()
        self.each(advance_lane, self.groups)
        self.tick += ticks
        if ticks:
            self.seconds += time.monotonic() - started

    def widen(self, ticks_left: int) -> None:
        """Opens as many lanes as the rest of the run will repay. Their number changes no result."""
        if self.seconds < _ENOUGH_TO_TIME_SECONDS:
            return
        in_one_lane = self.seconds / (self.tick - self.timed_since) * ticks_left * len(self.lanes)
        self.timed_since, self.seconds = self.tick, 0.0
        # With n lanes the rest takes in_one_lane / n + n * lane_seconds.
        repaid = max(1, round(math.sqrt(in_one_lane / self.lane_seconds)))
        groups = grouped(self.batches, min(repaid, core_count()))
        if len(groups) > len(self.groups):
            self.lanes += [self.borrowed.enter_context(borrowed_lane()) for _ in groups[len(self.lanes) :]]
            for group, lane in zip(groups, self.lanes, strict=True):
                for batch in group:
                    batch.move_to(lane)
            self.groups = groups
            self.advance(0)

    def make_way(self) -> None:
        """Any number of copies can be played beside these."""

    def close(self) -> None:
        self.borrowed.close()


def grouped(items: Sequence[Any], cores: int) -> list[Sequence[Any]]:
    """What does not divide evenly makes further groups, which share the cores, so that none idles at the end."""
    size = max(1, len(items) // cores)
    return [items[start : start + size] for start in range(0, len(items), size)]
