"""Choices for the whole process, which the command may make and the library may not. The user's own win."""

import atexit
import ctypes
import gc
import os
import sys

from jaxdaw.core.cores import core_count

# The parameters of glibc's mallopt.
_M_TRIM_THRESHOLD = -1
_M_TOP_PAD = -2
_M_MMAP_THRESHOLD = -3
_M_ARENA_MAX = -8


def prepare_jax(device: str | None = None) -> None:
    """Sets up the device and memory. It does nothing once JAX has been imported."""
    if "jax" in sys.modules:
        return
    if device == "cpu":
        os.environ.setdefault("JAX_PLATFORMS", "cpu")
    _keep_freed_memory()
    # Importing and tracing make millions of objects that stay, and the collector would go over them again and again.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")


def _keep_freed_memory() -> None:
    """Stops glibc returning large blocks to the system, after which each update on images would fault them in anew."""
    is_tuned = any(name.startswith("MALLOC_") for name in os.environ)
    if sys.platform != "linux" or is_tuned:
        return
    library = ctypes.CDLL(None)
    if not hasattr(library, "mallopt"):
        return
    library.mallopt(_M_TRIM_THRESHOLD, 2**28)
    library.mallopt(_M_MMAP_THRESHOLD, 2**27)
    # A thread's own arena keeps no block over 64 MB, but a shared one makes the compiler's threads take turns.
    if core_count() == 1:
        library.mallopt(_M_ARENA_MAX, 1)
    else:
        library.mallopt(_M_TOP_PAD, 2**26)
