"""Joins an existing Ray cluster."""

import contextlib
import os
import socket
import threading
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from jaxdaw.errors import InputError, import_extra

_SECONDS_TO_CONNECT = 5
_SECONDS_TO_JOIN = 20


@contextlib.contextmanager
def joined(address: str) -> Iterator[Any]:
    """Yields the `ray` module, connected to `address`. A connection that the caller had made is left open."""
    if address != "auto":
        _require_listener(address)
    # Under `uv run`, Ray would otherwise upload the whole working folder.
    os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
    ray = import_extra("ray", "ray", "A Ray cluster")
    if ray.is_initialized():
        if address != "auto":
            raise InputError("This process has joined a Ray cluster. Use it with ray='auto', or call ray.shutdown().")
        yield ray
        return
    _connect(ray, address)
    try:
        yield ray
    finally:
        ray.shutdown()


def _require_listener(address: str) -> None:
    """Refuses an address where nothing listens. Ray would start a cluster for some, and retry others for minutes."""
    try:
        parts = urlsplit(address if address.startswith("ray://") else f"//{address}")
        if not parts.hostname or not parts.port:
            raise ValueError
        socket.create_connection((parts.hostname, parts.port), timeout=_SECONDS_TO_CONNECT).close()
    except ValueError:
        raise InputError(f"ray is {address!r}, but must be HOST:PORT, ray://HOST:PORT or auto.") from None
    except OSError as error:
        raise _unreachable(address, error.strerror or error) from None


def _connect(ray: Any, address: str) -> None:
    """Calls `ray.init` on a thread, since it has no time limit of its own."""
    outcomes: list[Any] = []

    def attempt() -> None:
        try:
            outcomes.append(ray.init(address, logging_level="ERROR"))
        except Exception as error:
            outcomes.append(error)

    thread = threading.Thread(target=attempt, daemon=True)
    thread.start()
    thread.join(_SECONDS_TO_JOIN)
    if not outcomes:
        raise _unreachable(address, "it does not answer as Ray does")
    if isinstance(outcomes[0], Exception):
        raise _unreachable(address, outcomes[0])


def _unreachable(address: str, reason: object) -> InputError:
    return InputError(f"Cannot reach a Ray cluster at {address}: {reason}.")
