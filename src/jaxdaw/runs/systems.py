"""Runs rely on POSIX: its signals, its inherited pipes, and flushing folders to disk."""

import sys

from jaxdaw.errors import InputError

NEEDS_WSL = "On Windows, jaxdaw needs WSL. Run `wsl --install`, and install jaxdaw inside it."


def on_windows() -> bool:
    return sys.platform == "win32"


def require_posix() -> None:
    if on_windows():
        raise InputError(NEEDS_WSL)
