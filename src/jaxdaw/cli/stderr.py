"""A stderr that cannot fail, so that a message cannot end a run."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TextIO


class LastingStderr:
    """A stream that drops what is written once the terminal has closed or a pipe's reader has gone."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        self._attempt(lambda: self._stream.write(text))
        return len(text)

    def flush(self) -> None:
        self._attempt(self._stream.flush)

    def _attempt(self, action: Callable[[], object]) -> None:
        try:
            action()
        except OSError:
            # Python's own flush at exit would fail too, and change the exit status.
            with Path(os.devnull).open("w") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())
