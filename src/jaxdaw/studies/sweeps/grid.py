"""Every combination of some values."""

from collections import deque
from pathlib import Path
from typing import Any

from jaxdaw.errors import InputError
from jaxdaw.settings.config import Config
from jaxdaw.settings.fields import walk
from jaxdaw.settings.sweeps import Sweep, Values
from jaxdaw.studies.sweeps.points import Point, describe, name_of


class Grid:
    def __init__(self, sweep: Sweep, out: Path) -> None:
        every = list(sweep.points())
        self.total, self.configs = len(every), {}
        self.points = [Point(out / name_of(index, len(every), values), values) for index, values in enumerate(every)]
        for point in self.points:
            try:
                self.configs[point.folder] = sweep.config(point.values)
            except InputError as error:
                raise InputError(f"{sweep.path}, at {describe(point.values)}: {error}") from None
        # Points that can share a compiled program go one after another.
        order, waiting = {}, [point for point in self.points if not point.is_over]
        waiting.sort(key=lambda point: order.setdefault(_shape(self.configs[point.folder]), len(order)))
        self.waiting = deque(waiting)

    def examples(self) -> list[list[tuple[Values, Config]]]:
        return [[(point.values, self.configs[point.folder])] for point in self.waiting]

    def begin(self) -> int:
        return self.total - len(self.waiting)

    def next(self) -> Point | None:
        return self.waiting.popleft() if self.waiting else None

    def ended(self, point: Point, *, failed: bool) -> bool:
        return True

    def rows(self) -> list[dict[str, Any]]:
        return [point.row() for point in self.points]


def _shape(config: Config) -> int:
    static = [x for _, field, x in walk(config.agent) if not isinstance(x, float) and not field.metadata["traced"]]
    return hash(repr((config.env, config.env_options, config.agent.name, static)))
