"""Turns the signals that would end the process into a request that the loop answers between chunks."""

import contextlib
import ctypes
import signal
import threading
import time
from collections.abc import Iterator

# `timeout` and package runners pass one signal on twice, which must not count as a user who insists.
ECHO_SECONDS = 1.0
INSISTING = (signal.SIGINT, signal.SIGTERM)
# A closed terminal, and the notices of batch schedulers, which may repeat. Windows has none of them.
_NOTICES = [number for number in signal.Signals if number.name in ("SIGHUP", "SIGUSR1", "SIGUSR2", "SIGXCPU")]


def in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def stopping_signals() -> list[int]:
    """Returns the signals that ask a run to stop.

    A notice is left out if it is ignored, as under `nohup`, or handled, perhaps by a simulator's runtime.
    """
    # `signal.getsignal` does not see the handlers of native code.
    handler_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
    free_notices = [number for number in _NOTICES if not handler_of(number)]
    return [*INSISTING, *free_notices]


@contextlib.contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """Yields an event that the first signal sets. A later Ctrl-C or SIGTERM interrupts at once.

    The earlier handlers come back afterwards. Outside the main thread, Python allows none to be set.
    """
    requested = threading.Event()
    first_at: float | None = None

    def handle(number: int, _frame: object) -> None:
        nonlocal first_at
        if first_at is None:
            first_at = time.monotonic()
            requested.set()
        elif number in INSISTING and time.monotonic() - first_at > ECHO_SECONDS:
            raise KeyboardInterrupt

    previous = {}
    if in_main_thread():
        for number in stopping_signals():
            previous[number] = signal.signal(number, handle)
    try:
        yield requested
    finally:
        for number, handler in previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
