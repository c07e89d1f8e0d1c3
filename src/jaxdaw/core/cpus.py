"""CPU devices of jaxdaw's own, beside JAX's.

JAX's CPU devices share one pool, and XLA hands a program's operations from thread to thread in it. For a small network
that costs more than the operations do.
"""

import functools
import os
import threading
from typing import Any

from jaxlib.xla_client import make_cpu_client

from jaxdaw.core.cores import with_threads

_POOL_SIZE = "PJRT_NPROC"
_lock = threading.Lock()


def one_thread_cpu(*, asynchronous: bool) -> Any:
    """A new device whose pool has one thread."""
    # XLA reads the size of a new client's pool from the environment alone, so the variable is set for a moment.
    with _lock:
        before = os.environ.get(_POOL_SIZE)
        os.environ[_POOL_SIZE] = "1"
        try:
            return with_threads(make_cpu_client(asynchronous=asynchronous, num_devices=1).devices()[0], 1)
        finally:
            if before is None:
                del os.environ[_POOL_SIZE]
            else:
                os.environ[_POOL_SIZE] = before


@functools.cache
def inline_cpu() -> Any:
    """A device that runs a small program on the caller's thread. A program that calls `ask_host` belongs on it."""
    return one_thread_cpu(asynchronous=False)


@functools.cache
def inline_cores() -> Any:
    """A device whose calls start on the caller's thread, and may spread over every core."""
    with _lock:
        return make_cpu_client(asynchronous=False, num_devices=1).devices()[0]
