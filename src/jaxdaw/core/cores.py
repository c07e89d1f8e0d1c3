"""How many cores to use."""

import os
from typing import Any

_threads: dict[Any, int] = {}


def core_count() -> int:
    """Returns the number of cores that this process may use. PJRT_NPROC limits XLA's threads, and so ours too."""
    limit = os.environ.get("PJRT_NPROC", "")
    if limit.isdecimal() and int(limit) > 0:
        return int(limit)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def with_threads(device: Any, threads: int) -> Any:
    """Returns `device`, having noted that its pool was made with that many threads. XLA does not say."""
    _threads[device] = threads
    return device


def threads_of(device: Any) -> int:
    return _threads.get(device) or core_count()
