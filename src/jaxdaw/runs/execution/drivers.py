"""Drivers advance batches of seeds. This one runs compiled environments, and `host_driver` the others."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from jaxdaw.runs.execution.seed_batch import SeedBatch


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
