"""What passes between a sweep's driver and whatever does its work. The driver itself never starts JAX."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Protocol


class Job(NamedTuple):
    name: str
    configs: list[dict[str, Any]]
    folder: Path | None = None
    """Where to train the one config, or continue it. Without a folder, the configs are only checked."""
    until: float = 1.0
    """Training pauses at the first evaluation after this share of the steps."""
    at_once: int = 1
    """How many such runs must fit in the machine's memory together."""


class Advanced(NamedTuple):
    name: str
    share: float


class Ended(NamedTuple):
    name: str
    errors: dict[int, str]
    """By the index of the config."""
    lost: bool = False
    """Whether the process or the machine died, so that another try may do better."""
    inert: Mapping[int, dict[str, str]] = {}
    """For each config that was only checked, the settings with no effect and why."""


Event = Advanced | Ended


class Runner(Protocol):
    def has_room(self) -> bool:
        """Whether a job would start now. It is asked only when there may be one, and may then begin to make room."""
        ...

    def start(self, job: Job) -> None: ...

    def poll(self, seconds: float) -> list[Event]:
        """Waits for at most that long. A job's folder is up to date by the time that it has `Ended`."""
        ...

    def close(self) -> None: ...
