"""Defines what passes between a sweep's driver and whatever does its work. The driver itself never starts JAX."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Protocol


class Job(NamedTuple):
    """A request to train one config, or to check several."""

    name: str
    configs: list[dict[str, Any]]
    folder: Path | None = None
    """Where to train the one config, or continue it. Without a folder, the configs are only checked."""
    until: float = 1.0
    """Training pauses at the first evaluation after this share of the steps."""
    at_once: int = 1
    """How many such runs must fit in the machine's memory together."""
    sources: Mapping[str, str] = {}
    """The fingerprints that the sweep's points must have."""


class Advanced(NamedTuple):
    """The event that a job has trained this share of its steps."""

    name: str
    share: float


class Ended(NamedTuple):
    """The event that a job is over, whether or not it succeeded."""

    name: str
    errors: dict[int, str]
    """The message for each config that failed, by its index."""
    lost: bool = False
    """Whether the process or the machine died, so that another try may do better."""
    inert: Mapping[int, dict[str, str]] = {}
    """For each config that was only checked, the settings with no effect and why."""
    sources: Mapping[str, str] = {}
    """The fingerprints of the environments that were checked, which only a worker opens."""


Event = Advanced | Ended


class Runner(Protocol):
    """Whatever does a sweep's jobs: local processes, or a Ray cluster."""

    def has_room(self) -> bool:
        """Says whether a job would start now. It is asked only when there may be one, so it may begin to make room."""
        ...

    def start(self, job: Job) -> None: ...

    def poll(self, seconds: float) -> list[Event]:
        """Waits at most that long for events. A job's folder is up to date by the time that it has `Ended`."""
        ...

    def close(self) -> None: ...
