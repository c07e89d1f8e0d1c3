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
    """A notice is left alone if it is ignored, as under `nohup`, or handled, perhaps by a simulator's runtime."""
    # `signal.getsignal` does not see the handlers of native code.
    handler_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
    return [*INSISTING, *(number for number in _NOTICES if not handler_of(number))]


@contextlib.contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """An event that the first signal sets. A later Ctrl-C or SIGTERM interrupts at once. Old handlers come back."""
    requested, first_at = threading.Event(), 0.0

    def handle(number: int, _frame: object) -> None:
        nonlocal first_at
        if not first_at:
            first_at = time.monotonic()
            requested.set()
        elif number in INSISTING and time.monotonic() - first_at > ECHO_SECONDS:
            raise KeyboardInterrupt

    previous = {number: signal.signal(number, handle) for number in (stopping_signals() if in_main_thread() else ())}
    try:
        yield requested
    finally:
        for number, handler in previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
