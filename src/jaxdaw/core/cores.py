"""How many cores to use."""

import os


def core_count() -> int:
    """PJRT_NPROC limits XLA's threads, and so ours too."""
    if (limit := os.environ.get("PJRT_NPROC", "")).isdecimal() and int(limit):
        return int(limit)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
