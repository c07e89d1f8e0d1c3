"""A lane is a CPU device with one thread of its own.

A process for each core would do as well, but would import JAX and trace again, and could not take every Python object.
"""

import contextlib
import threading
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax

from jaxdaw.core.cpus import one_thread_cpu
from jaxdaw.runs.execution.program import Program
from jaxdaw.runs.execution.seed_batch import advance_at, state_shapes

# Operations in one tick with one update. Above this, the pool's threads repay their hand-offs.
MOST_OPERATIONS = 250e6
# A seed that changes lanes is copied.
_MOST_BYTES = 2**28

_lanes: list[Any] = []
_taken: set[Any] = set()
_lock = threading.Lock()


class FirstLane(NamedTuple):
    device: Any
    tracing_seconds: float


@contextlib.contextmanager
def borrowed_lane() -> Iterator[Any]:
    """Lends the first free lane. JAX's caches never let a device go, so lanes are used again."""
    with _lock:
        if len(_taken) == len(_lanes):
            _lanes.append(one_thread_cpu(asynchronous=True))
        lane = next(lane for lane in _lanes if lane not in _taken)
        _taken.add(lane)
    try:
        yield lane
    finally:
        _taken.remove(lane)


def lane_for(program: Program, cleanup: contextlib.ExitStack) -> FirstLane | None:
    """A lane for the program, or `None` if the shared pool suits it better.

    The pool may split a large sum, and so round differently. Hence this looks at the program alone, and never at the
    clock or the number of seeds.
    """
    started = time.monotonic()
    lane = cleanup.enter_context(borrowed_lane())
    size = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(state_shapes(program, 1, lane)))
    if size > _MOST_BYTES:
        return None
    if advance_at(program, 1, lane).operations > MOST_OPERATIONS:
        return None
    return FirstLane(lane, time.monotonic() - started)
