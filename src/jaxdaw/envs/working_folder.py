"""Lets an environment change the working folder, without moving the run's own files or its other copies."""

import contextlib
import os
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


class WorkingFolder:
    """A context for one copy's calls. Inside, the process is where that copy last left it, and outside, at home.

    It uses `os` because it is entered for every step.
    """

    def __init__(self, path: str | None = None) -> None:
        self.path = path
        """Unset while the copy has stayed at home."""

    def __enter__(self) -> None:
        self._home = current_folder()
        if self.path is not None:
            with contextlib.suppress(OSError):  # It may have been removed, or lie on another machine.
                os.chdir(self.path)

    def __exit__(self, *_: object) -> None:
        now = current_folder()
        if now != self._home and self._home is not None:
            self.path = now
            os.chdir(self._home)
        else:
            self.path = None

    def call(self, home: str | None, function: Callable[[Any], T], argument: Any) -> T:
        """Calls `function` in this context. It is quicker than `with`, since the caller knows where it is."""
        if self.path is not None:
            with self:
                return function(argument)
        try:
            return function(argument)
        finally:
            if current_folder() != home:
                self._home = home
                self.__exit__()


def current_folder() -> str | None:
    try:
        return os.getcwd()  # noqa: PTH109
    except FileNotFoundError:
        return None
