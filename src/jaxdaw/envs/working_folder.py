"""Lets an environment change the working folder, without moving the run's own files or its other copies."""

import contextlib
import os


class WorkingFolder:
    """A context for one copy's calls. Inside, the process is where that copy last left it, and outside, at home.

    It uses `os` because it is entered for every step.
    """

    def __init__(self, path: str | None = None) -> None:
        self.path = path
        """Unset while the copy has stayed at home."""

    def __enter__(self) -> None:
        self._home = _current()
        if self.path is not None:
            with contextlib.suppress(OSError):  # It may have been removed, or lie on another machine.
                os.chdir(self.path)

    def __exit__(self, *_: object) -> None:
        now = _current()
        if now != self._home and self._home is not None:
            self.path = now
            os.chdir(self._home)
        else:
            self.path = None


def _current() -> str | None:
    try:
        return os.getcwd()  # noqa: PTH109
    except FileNotFoundError:
        return None
