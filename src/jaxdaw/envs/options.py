"""Checks of environments' options."""

from typing import Any

from jaxdaw.errors import InputError


def require_count(name: str, value: Any, largest: int) -> None:
    if not isinstance(value, int) or isinstance(value, bool) or not 1 <= value <= largest:
        raise InputError(f"{name} is {value!r}, but must be a whole number from 1 to {largest:,}")
