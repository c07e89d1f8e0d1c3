"""Ends a process that is stuck in native code, once a second signal insists.

Python's handlers do not run there, and no thread does if that code holds the GIL. But each signal's number is still
written to the wakeup descriptor, so another process can listen to it.
"""

import contextlib
import functools
import os
import signal
import subprocess
import sys
from collections.abc import Iterator

from jaxdaw.runs.signals import ECHO_SECONDS, INSISTING, in_main_thread, stopping_signals

GRACE_SECONDS = 5.0
# These bytes share the pipe with the numbers of signals, which are all lower.
_PAUSE = 254
_GO_ON = 255
# The listener is a bare interpreter, so that it starts at once. It leaves its loop only when the grace has run out.
_LISTENER = f"""
import os, select, signal, sys, time
parent = int(sys.argv[1])
grace = float(sys.argv[2])
stopping = bytes.fromhex(sys.argv[3])
insisting = bytes.fromhex(sys.argv[4])
first_at = None
insisted = False
paused = False
while True:
    timeout = grace if insisted and not paused else None
    readable, _, _ = select.select([0], [], [], timeout)
    if not readable:
        break
    byte = os.read(0, 1)
    if not byte:
        sys.exit()
    if byte[0] in ({_PAUSE}, {_GO_ON}):
        paused = byte[0] == {_PAUSE}
    elif byte in stopping and first_at is None:
        first_at = time.monotonic()
    elif byte in insisting and time.monotonic() - first_at > {ECHO_SECONDS}:
        insisted = True
if os.getppid() == parent:
    try:
        os.write(2, b"The run does not answer, so it is killed. `jaxdaw resume` continues from its last checkpoint.\\n")
    finally:
        os.kill(parent, signal.SIGKILL)
"""

_pipes: list[int] = []


class Watchdog:
    """A watchdog keeps a listening process until `cleanup` closes. Unless it is `needed`, it does nothing."""

    def __init__(self, cleanup: contextlib.ExitStack, *, needed: bool) -> None:
        """Make it before entering `stop_requests`, whose handlers hide which signals are free."""
        self.pipe = None
        if not needed or not in_main_thread():
            return
        pipe = _start_listener(cleanup)
        earlier = signal.set_wakeup_fd(pipe, warn_on_full_buffer=False)
        if earlier != -1:
            signal.set_wakeup_fd(earlier)  # An event loop needs it.
            return
        self.pipe = pipe
        _silence_forks()
        _pipes.append(pipe)
        cleanup.callback(_stop_reporting)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Holds off the kill during a block that may take longer than the grace, such as writing a checkpoint."""
        self._tell(_PAUSE)
        try:
            yield
        finally:
            self._tell(_GO_ON)

    def _tell(self, word: int) -> None:
        if self.pipe is not None:
            with contextlib.suppress(OSError):
                os.write(self.pipe, bytes([word]))


def _start_listener(cleanup: contextlib.ExitStack) -> int:
    """Starts the listening process, and returns the descriptor of the pipe that it reads."""
    # Ctrl-C must not cost a notebook or a prompt its variables.
    is_interactive = hasattr(sys, "ps1")
    insisting = [signal.SIGTERM] if is_interactive else INSISTING
    arguments = [str(os.getpid()), str(GRACE_SECONDS), bytes(stopping_signals()).hex(), bytes(insisting).hex()]
    command = [sys.executable, "-I", "-S", "-c", _LISTENER, *arguments]
    listener = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True)
    cleanup.enter_context(listener)
    cleanup.callback(listener.kill)
    assert listener.stdin is not None
    pipe = listener.stdin.fileno()
    os.set_blocking(pipe, False)
    return pipe


def _stop_reporting() -> None:
    if _pipes:
        _pipes.clear()
        signal.set_wakeup_fd(-1)


@functools.cache
def _silence_forks() -> None:
    """Keeps the signals of a process that an environment has forked from counting as ours."""
    os.register_at_fork(after_in_child=_stop_reporting)
