"""Turns Ctrl-C and SIGTERM into a request that the loop answers between chunks."""

import contextlib
import signal
import threading
import time
from collections.abc import Iterator

# `timeout` and package runners pass one signal on twice, which must not count as a user who insists.
_ECHO_SECONDS = 1.0


@contextlib.contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """An event that the first signal sets. Another Ctrl-C interrupts at once. Old handlers come back."""
    requested, first_at = threading.Event(), 0.0

    def handle(number: int, _frame: object) -> None:
        nonlocal first_at
        if not requested.is_set():
            first_at = time.monotonic()
            requested.set()
        elif number == signal.SIGINT and time.monotonic() - first_at > _ECHO_SECONDS:
            raise KeyboardInterrupt

    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if in_main_thread else ()
    previous = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield requested
    finally:
        for number, handler in previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
