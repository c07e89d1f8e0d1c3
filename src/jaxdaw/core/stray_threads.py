"""Keeps the threads to which XLA moves a loop on the core of the thread that called it.

XLA hands a thread of its own some operations whenever many are ready, as at the start of every call. Whichever thread
finishes last goes on with the program. On an idle core, XLA's thread is slow to wake, so that is nearly always the one,
and a loop that must stay with its caller would end at every turn. On the caller's core, it runs at once and hands back.
"""

import contextlib
import ctypes
import os
import threading

_libc = ctypes.PyDLL(None)
_cores: dict[int, int | None] = {}
"""The core that each of XLA's threads was last put on, by its id."""


def note_this_thread() -> None:
    """Notes the current thread, unless it is one of Python's."""
    own_id = threading.get_native_id()
    if own_id not in _cores and all(thread.native_id != own_id for thread in threading.enumerate()):
        _cores[own_id] = None


def gather_on_this_core() -> None:
    """Only Linux lets a thread be put on a core."""
    if not _cores or not hasattr(os, "sched_setaffinity"):
        return
    core = _libc.sched_getcpu()
    for thread, last_core in list(_cores.items()):
        if last_core != core:
            _cores[thread] = core
            with contextlib.suppress(OSError):
                os.sched_setaffinity(thread, {core})


# A child has none of its parent's threads.
os.register_at_fork(after_in_child=_cores.clear)
