"""Drivers advance batches of seeds. These run compiled programs and fits, and `host_driver` steps host environments."""

import contextlib
import copy
import functools
import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from typing import Any, Protocol

import jax

from jaxdaw.agents.common.hooks import FitsDataset
from jaxdaw.core.cores import core_count
from jaxdaw.datasets.dataset import Dataset
from jaxdaw.runs.execution.lanes import borrowed_lane
from jaxdaw.runs.execution.seed_batch import SeedBatch

_ENOUGH_TO_TIME_SECONDS = 0.1
# Looking ahead copies the states, which must not add much to a run's memory.
_MOST_BYTES_AHEAD = 2**25


class Driver(Protocol):
    tick: int
    """The last tick that every seed completed."""

    def advance(self, ticks: int) -> None:
        """Leaves each batch's `states` whole and at `tick`, even when an environment raises."""

    def make_way(self) -> None:
        """Closes an environment that allows only one copy, until the next `advance`."""

    def close(self) -> None: ...


class CompiledDriver:
    """A chunk is one compiled call for each batch. `each` maps a function over them, on threads."""

    def __init__(self, batches: Sequence[SeedBatch], tick: int, each: Callable[..., Any]) -> None:
        self.batches = batches
        self.tick = tick
        self.each = each
        self.advance(0)

    def advance(self, ticks: int) -> None:
        self.each(lambda batch: batch.advance(ticks), self.batches)
        self.tick += ticks

    def make_way(self) -> None:
        """Any number of copies can be played beside these."""

    def close(self) -> None:
        """It holds nothing open."""


class FitDriver:
    """Fits each seed to a dataset on the host. That is the whole of the run, and counts as its one tick."""

    def __init__(
        self, batches: Sequence[SeedBatch], tick: int, each: Callable[..., Any], agent: FitsDataset, dataset: Dataset
    ) -> None:
        self.batches = batches
        self.tick = tick
        self.each = each
        self.fit = functools.partial(agent.fit_dataset, dataset=dataset)

    def advance(self, ticks: int) -> None:
        def fit_batch(batch: SeedBatch) -> None:
            batch.change_agents(self.fit, batch.seeds)
            batch.set_tick(self.tick + ticks)

        if ticks:
            self.each(fit_batch, self.batches)
            self.tick += ticks

    def make_way(self) -> None:
        """It holds no environment open."""

    def close(self) -> None:
        """It holds nothing open."""


class _Ahead:
    """A copy of a batch that advances on another thread."""

    def __init__(self, batch: SeedBatch, ticks: int, threads: Executor) -> None:
        self.start = batch.states
        self.ticks = ticks
        self.twin = copy.copy(batch)
        self.twin.states = jax.device_put(batch.states, batch.device, may_alias=False)
        self.job = threads.submit(self.twin.advance, ticks)

    def is_taken_by(self, batch: SeedBatch, ticks: int) -> bool:
        """Gives `batch` the copy's states, if they are what it would reach in so many ticks."""
        self.job.result()
        fits = batch.states is self.start and ticks == self.ticks
        if fits:
            batch.states = self.twin.states
        return fits


class CoreDriver:
    """Gives each core its own seeds, in a lane. All start in one, since each lane must load the program anew."""

    def __init__(self, batches: Sequence[SeedBatch], tick: int, each: Callable[..., Any], lane_seconds: float) -> None:
        """`lane_seconds` is what opening another lane costs."""
        self.batches = batches
        self.tick = tick
        self.each = each
        self.lane_seconds = lane_seconds
        self.lanes = [batches[0].device]
        self.groups = [batches]
        self.borrowed = contextlib.ExitStack()
        self.timed_since = tick
        self.seconds = 0.0
        self.ahead: dict[SeedBatch, _Ahead] = {}
        self.advance(0)

    def advance(self, ticks: int) -> None:
        def advance_lane(group: Sequence[SeedBatch]) -> None:
            for batch in group:
                ahead = self.ahead.pop(batch, None)
                if ahead is None or not ahead.is_taken_by(batch, ticks):
                    batch.advance(ticks)
                batch.reports()  # The batch keeps these. Later, the other cores would wait for them.

        started = time.monotonic()
        self.each(advance_lane, self.groups)
        self.tick += ticks
        if ticks:
            self.seconds += time.monotonic() - started

    def look_ahead(self, ticks: int, threads: Executor) -> bool:
        """Advances copies of the seeds in the background, if a core is spare, and says whether it does.

        The next `advance` takes those copies. A run that stops or is saved before then knows nothing of them.
        """
        size = sum(leaf.nbytes for batch in self.batches for leaf in jax.tree.leaves(batch.states))
        if len(self.batches) >= core_count() or size > _MOST_BYTES_AHEAD:
            return False
        self.ahead = {batch: _Ahead(batch, ticks, threads) for batch in self.batches}
        return True

    def widen(self, ticks_left: int) -> None:
        """Opens as many lanes as the rest of the run will repay. Their number changes no result."""
        if self.seconds < _ENOUGH_TO_TIME_SECONDS:
            return
        in_one_lane = self.seconds / (self.tick - self.timed_since) * ticks_left * len(self.lanes)
        self.timed_since = self.tick
        self.seconds = 0.0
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
