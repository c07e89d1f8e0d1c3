"""A schedule that trains every combination of some values."""

from collections import deque
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from jaxdaw.errors import InputError
from jaxdaw.runs.storage.edits import FIXED, edits
from jaxdaw.runs.storage.folder import Folder
from jaxdaw.runs.storage.names import CONFIG
from jaxdaw.settings.config import Config
from jaxdaw.settings.fields import walk
from jaxdaw.settings.redaction import redacted
from jaxdaw.settings.sweeps import Sweep
from jaxdaw.studies.sweeps.points import Example, Point, describe, folder_name


class Grid:
    """The `Schedule` of a sweep file's `grid`."""

    def __init__(self, sweep: Sweep, out: Path) -> None:
        combinations = list(sweep.points())
        self.total = len(combinations)
        self.points: list[Point] = []
        self.configs: dict[Path, Config] = {}
        for number, values in enumerate(combinations):
            folder = out / folder_name(number, self.total, values)
            # A stored sweep keeps its folders, even those that are named after a secret.
            if not folder.exists():
                folder = out / folder_name(number, self.total, redacted(values))
            point = Point(folder, values)
            self.points.append(point)
            try:
                self.configs[point.folder] = sweep.config(values)
            except InputError as error:
                raise InputError(f"{sweep.path}, at {describe(values)}: {error}") from None

        # Points that can share a compiled program go one after another.
        by_program: dict[str, list[Point]] = {}
        for point in self.points:
            if not point.is_over:
                by_program.setdefault(_program_key(self.configs[point.folder]), []).append(point)
        self.waiting = deque(point for points in by_program.values() for point in points)

    def refuse_other_runs(self) -> None:
        """Refuses a run that has a point's name but other settings, as a folder with no record of the sweep may."""
        for folder, config in self.configs.items():
            if not (folder / CONFIG).exists():
                continue
            if differences := edits(Folder(folder).read_config(), config, FIXED):
                raise InputError(
                    f"{folder} holds a run whose {differences[0].name} is not this point's. "
                    "Choose another folder with --out."
                )

    def examples(self) -> list[list[Example]]:
        return [[Example(point.values, self.configs[point.folder])] for point in self.waiting]

    def all_configs(self) -> Iterable[Config]:
        return self.configs.values()

    def begin(self) -> int:
        return self.total - len(self.waiting)

    def next(self) -> Point | None:
        return self.waiting.popleft() if self.waiting else None

    def ended(self, point: Point, *, failed: bool) -> bool:
        return True

    def rows(self) -> list[dict[str, Any]]:
        return [point.row() for point in self.points]


def _program_key(config: Config) -> str:
    """Describes the settings that a compiled program depends on."""
    static = [
        value for _, field, value in walk(config.agent) if not isinstance(value, float) and not field.metadata["traced"]
    ]
    return repr((config.env, config.env_options, config.agent.name, static))
