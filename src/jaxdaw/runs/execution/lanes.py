"""A lane is a CPU device with one thread of its own.

JAX's CPU devices share one pool, and XLA hands a program's operations from thread to thread in it. For a small network
that costs more than the operations do. A process for each core would avoid it too, but would import JAX and trace
again, and could not take every Python object.
"""

import contextlib
import os
import threading
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
from jaxlib.xla_client import make_cpu_client

from jaxdaw.core.cores import with_threads
from jaxdaw.runs.execution.program import Program
from jaxdaw.runs.execution.seed_batch import advance_at, state_shapes

# Operations in one tick with one update. Above this, the pool's threads repay their hand-offs.
_MOST_OPERATIONS = 250e6
# A seed that changes lanes is copied.
_MOST_BYTES = 2**28
_POOL_SIZE = "PJRT_NPROC"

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
            _lanes.append(_new_lane())
        lane = next(lane for lane in _lanes if lane not in _taken)
        _taken.add(lane)
    try:
        yield lane
    finally:
        _taken.remove(lane)


def _new_lane() -> Any:
    """XLA reads the size of a new client's pool from the environment alone, so the variable is set for a moment."""
    before = os.environ.get(_POOL_SIZE)
    os.environ[_POOL_SIZE] = "1"
    try:
        return with_threads(make_cpu_client(num_devices=1).devices()[0], 1)
    finally:
        if before is None:
            del os.environ[_POOL_SIZE]
        else:
            os.environ[_POOL_SIZE] = before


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
    if advance_at(program, 1, lane).operations > _MOST_OPERATIONS:
        return None
    return FirstLane(lane, time.monotonic() - started)
