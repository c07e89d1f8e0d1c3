"""Defines a point of a sweep, which is one run, and the schedules that choose points."""

import re
import statistics
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from jaxdaw.runs.storage.folder import Folder
from jaxdaw.runs.storage.names import ERROR
from jaxdaw.runs.verdicts.ranking import joint_answer
from jaxdaw.runs.verdicts.verdict import stored_verdicts
from jaxdaw.settings.config import Config
from jaxdaw.settings.redaction import redacted
from jaxdaw.settings.sweeps import Values, shown

_MOST_NAME_CHARACTERS = 80
BREAKS_LIMITS = "breaks a limit"


@dataclass(frozen=True)
class Point:
    """One run of a sweep."""

    folder: Path
    values: Values
    until: float = 1.0
    """The share of its steps after which training next pauses."""
    changes: tuple[tuple[str, Any], ...] = ()
    """Settings that the sweep itself decides, such as the winner's seeds."""

    @property
    def is_over(self) -> bool:
        """Whether the run has finished, or all its seeds have diverged."""
        summary = Folder(self.folder).read_summary()
        if not summary:
            return False
        return summary["finished"] or summary["failed_seeds"] == summary["seeds"]

    def row(self, stopped: str = "unfinished") -> dict[str, Any]:
        """Returns the point's row of the sweep's table. `stopped` is the status of a run that ended early.

        The score and the agent's other numbers are means over the seeds that did not diverge.
        """
        summary = Folder(self.folder).read_summary()
        row = {"point": self.folder.name, **redacted(self.values)}
        row["score"] = _mean_over_seeds(summary, "eval_return")
        for name in summary.get("outputs", ()):
            row[name] = _mean_over_seeds(summary, name)
        row["seconds"] = summary.get("seconds", {}).get("total")
        if summary.get("failed_seeds"):
            row["diverged_seeds"] = summary["failed_seeds"]
        if answer := joint_answer(stored_verdicts(summary)):
            row["verdict"] = answer
        row["status"] = self._status(summary, stopped)
        return row

    def _status(self, summary: dict[str, Any], stopped: str) -> str:
        if summary.get("failed_seeds"):
            return "diverged"
        if summary.get("finished"):
            return BREAKS_LIMITS if summary.get("breaking_seeds") else "finished"
        error_file = self.folder / ERROR
        if error_file.exists():
            return f"failed: {error_file.read_text(encoding='utf-8').strip()}"
        return stopped


class Example(NamedTuple):
    """Settings that are checked before any training."""

    values: Values
    config: Config


class Schedule(Protocol):
    """A grid or a search, which says which points to train."""

    total: int

    def examples(self) -> list[list[Example]]:
        """Returns what to check before any training, in groups of which each needs one member that works."""
        ...

    def all_configs(self) -> Iterable[Config]:
        """Returns configs among which is every choice of every setting, even those whose points are done."""
        ...

    def begin(self) -> int:
        """Looks at the sweep's folder, and returns how many points are already done."""
        ...

    def next(self) -> Point | None:
        """Returns the point to train next, or `None` if there is nothing to start until another point ends."""
        ...

    def ended(self, point: Point, *, failed: bool) -> bool:
        """Takes note that a point has stopped training, and says whether it is done. If not, `next` gives it again."""
        ...

    def rows(self) -> list[dict[str, Any]]: ...


def folder_name(number: int, total: int, values: Values) -> str:
    """Names a grid point's folder. The number makes the name unique, and the values make it readable."""
    digits = len(str(total - 1))
    parts = [f"{number:0{digits}}"]
    for key, value in values.items():
        first_setting = key.partition(",")[0]
        last_word = first_setting.rpartition(".")[2]
        parts.append(f"{last_word}-{shown(value)}")
    name = re.sub(r"[^a-z0-9._]+", "-", "-".join(parts).lower())
    return name[:_MOST_NAME_CHARACTERS].strip("-.")


def describe(values: Values) -> str:
    return ", ".join(f"{key} = {shown(value)}" for key, value in redacted(values).items())


def _mean_over_seeds(summary: dict[str, Any], name: str) -> float | None:
    known = [value for value in summary.get(name, ()) if value is not None]
    return statistics.fmean(known) if known else None
