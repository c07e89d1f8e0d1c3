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
_PAUSE, _GO_ON = 254, 255
_LISTENER = f"""
import os, select, signal, sys, time
parent, grace = int(sys.argv[1]), float(sys.argv[2])
stopping, insisting = map(bytes.fromhex, sys.argv[3:])
first, insisted, paused = None, False, False
while select.select([0], [], [], grace if insisted and not paused else None)[0]:
    if not (byte := os.read(0, 1)):
        sys.exit()
    if byte[0] in ({_PAUSE}, {_GO_ON}):
        paused = byte[0] == {_PAUSE}
    elif byte in stopping and first is None:
        first = time.monotonic()
    elif byte in insisting and time.monotonic() - first > {ECHO_SECONDS}:
        insisted = True
if os.getppid() == parent:
    try:
        os.write(2, b"The run does not answer, so it is killed. `jaxdaw resume` continues from its last checkpoint.\\n")
    finally:
        os.kill(parent, signal.SIGKILL)
"""

_pipes: list[int] = []


class Watchdog:
    def __init__(self, cleanup: contextlib.ExitStack, *, needed: bool) -> None:
        """It must start before `stop_requests`, whose handlers hide which signals are free."""
        self.pipe = None
        if not needed or not in_main_thread():
            return
        # Ctrl-C must not cost a notebook or a prompt its variables.
        insisting = [signal.SIGTERM] if hasattr(sys, "ps1") else INSISTING
        arguments = [str(os.getpid()), str(GRACE_SECONDS), bytes(stopping_signals()).hex(), bytes(insisting).hex()]
        command = [sys.executable, "-I", "-S", "-c", _LISTENER, *arguments]
        listener = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True)
        cleanup.enter_context(listener)
        cleanup.callback(listener.kill)
        assert listener.stdin is not None
        os.set_blocking(pipe := listener.stdin.fileno(), False)
        if (earlier := signal.set_wakeup_fd(pipe, warn_on_full_buffer=False)) != -1:
            signal.set_wakeup_fd(earlier)  # An event loop needs it.
            return
        self.pipe = pipe
        _silence_forks()
        _pipes.append(pipe)
        cleanup.callback(_stop_reporting)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """For a checkpoint, which may take longer than the grace."""
        self._tell(_PAUSE)
        try:
            yield
        finally:
            self._tell(_GO_ON)

    def _tell(self, word: int) -> None:
        if self.pipe is not None:
            with contextlib.suppress(OSError):
                os.write(self.pipe, bytes([word]))


def _stop_reporting() -> None:
    if _pipes:
        _pipes.clear()
        signal.set_wakeup_fd(-1)


@functools.cache
def _silence_forks() -> None:
    """Signals to a process that an environment has forked would otherwise count as ours."""
    os.register_at_fork(after_in_child=_stop_reporting)
