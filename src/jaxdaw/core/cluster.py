"""Joins an existing Ray cluster."""

import contextlib
import os
import socket
import threading
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from jaxdaw.errors import InputError, import_extra

_SECONDS_TO_JOIN = 20


@contextlib.contextmanager
def joined(address: str) -> Iterator[Any]:
    """Ray, connected. A connection that the caller had made is left open."""
    ray, borrowed = _join(address)
    try:
        yield ray
    finally:
        if not borrowed:
            ray.shutdown()


def _join(address: str) -> tuple[Any, bool]:
    """Ray, and whether the caller had connected it already.

    Ray would start a cluster for some addresses, and retries for minutes at one that does not answer.
    """
    unreachable = f"Cannot reach a Ray cluster at {address}"
    if address != "auto":
        try:
            parts = urlsplit(address if address.startswith("ray://") else f"//{address}")
            if not parts.hostname or not parts.port:
                raise ValueError
            socket.create_connection((parts.hostname, parts.port), timeout=5).close()
        except ValueError:
            raise InputError(f"ray is {address!r}, but must be HOST:PORT, ray://HOST:PORT or auto.") from None
        except OSError as error:
            raise InputError(f"{unreachable}: {error.strerror or error}.") from None
    # Under `uv run`, Ray would otherwise upload the whole working folder.
    os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
    ray, outcome = import_extra("ray", "ray", "A Ray cluster"), []
    if ray.is_initialized():
        if address != "auto":
            raise InputError("This process has joined a Ray cluster. Use it with ray='auto', or call ray.shutdown().")
        return ray, True

    def connect() -> None:
        try:
            outcome.append(ray.init(address, logging_level="ERROR"))
        except Exception as error:
            outcome.append(error)

    thread = threading.Thread(target=connect, daemon=True)
    thread.start()
    thread.join(_SECONDS_TO_JOIN)
    if not outcome or isinstance(outcome[0], Exception):
        raise InputError(f"{unreachable}: {outcome[0] if outcome else 'it does not answer as Ray does'}.")
    return ray, False
