"""One point of a sweep, and what its run folder says of it."""

import re
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from jaxdaw.runs.storage.folder import Folder
from jaxdaw.runs.storage.names import ERROR
from jaxdaw.settings.config import Config
from jaxdaw.settings.sweeps import Values, shown


@dataclass(frozen=True)
class Point:
    folder: Path
    values: Values
    until: float = 1.0
    """The share of its steps to train next."""
    changes: tuple[tuple[str, Any], ...] = ()
    """Settings that the sweep itself decides, such as the winner's seeds."""

    @property
    def is_over(self) -> bool:
        summary = Folder(self.folder).read_summary()
        return bool(summary) and (summary["finished"] or summary["failed_seeds"] == summary["seeds"])

    def row(self, stopped: str = "unfinished") -> dict[str, Any]:
        """Scores and the agent's other numbers are means over the seeds. `stopped` is the word for an early end."""
        summary, error = Folder(self.folder).read_summary(), self.folder / ERROR
        status = "diverged" if summary.get("failed_seeds") else "finished" if summary.get("finished") else stopped
        if status not in ("finished", "diverged") and error.exists():
            status = f"failed: {error.read_text(encoding='utf-8').strip()}"
        means = {}
        for name in ("eval_return", *summary.get("outputs", ())):
            known = [value for value in summary.get(name, ()) if value is not None]
            means["score" if name == "eval_return" else name] = statistics.fmean(known) if known else None
        seconds = summary.get("seconds", {}).get("total")
        return {"point": self.folder.name, **self.values, **means, "seconds": seconds, "status": status}


class Schedule(Protocol):
    """Which points to train: a grid, or a search."""

    total: int

    def examples(self) -> list[list[tuple[Values, Config]]]:
        """What to check before any training, in groups of which each needs one member that works."""
        ...

    def begin(self) -> int:
        """Looks at the folder, and returns how many points are already done."""
        ...

    def next(self) -> Point | None:
        """`None` if there is nothing to start until another point ends."""
        ...

    def ended(self, point: Point, *, failed: bool) -> bool:
        """Whether the point is now done with."""
        ...

    def rows(self) -> list[dict[str, Any]]: ...


def name_of(number: int, total: int, values: Values) -> str:
    """The number makes it unique, and the values readable."""
    parts = [f"{key.split(',')[0].rpartition('.')[2]}-{shown(value)}" for key, value in values.items()]
    return re.sub(r"[^a-z0-9._]+", "-", "-".join([f"{number:0{len(str(total - 1))}}", *parts]).lower())[:80].strip("-.")


def describe(values: Values) -> str:
    return ", ".join(f"{key} = {shown(value)}" for key, value in values.items())
