"""How many cores to use."""

import os


def core_count() -> int:
    """Returns the number of cores that this process may use. PJRT_NPROC limits XLA's threads, and so ours too."""
    limit = os.environ.get("PJRT_NPROC", "")
    if limit.isdecimal() and int(limit) > 0:
        return int(limit)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
