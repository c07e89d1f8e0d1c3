"""Pools the runs that one method has on one task."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from jaxdaw.studies.comparison import grouped
from jaxdaw.studies.methods import Legend, Method
from jaxdaw.studies.records import MAIN, Record, lowest_return


class Cell(NamedTuple):
    """One method on one task."""

    method: Method
    task: str
    seeds: dict[int, Record]
    """The run that each seed is taken from. A repeat is no new sample, so the run that went furthest has the seed."""
    lowest: float
    """What a seed that diverged counts for."""

    @property
    def runs(self) -> list[Record]:
        return list(dict.fromkeys(self.seeds.values()))

    @property
    def failed(self) -> list[int]:
        return [seed for seed, run in self.seeds.items() if seed in run.failed]

    @property
    def policies(self) -> list[str]:
        """The main policy, and then any others that were evaluated."""
        return list(dict.fromkeys(policy for run in self.runs for policy in run.evaluations))

    def scores(self, policy: str = MAIN) -> list[float]:
        having = [run for run in self.runs if policy in run.evaluations]
        by_run = {run: run.counted_scores(self.lowest, run.evaluations[policy]) for run in having}
        scores = [by_run.get(run, {}).get(seed, math.nan) for seed, run in self.seeds.items()]
        return [score for score in scores if math.isfinite(score)]


def cells_of(legend: Legend) -> list[Cell]:
    """Returns the cells by task, then by panel, and then in the order of the legend."""
    cells = []
    for task, runs in grouped(legend.methods, lambda run: run.task).items():
        lowest = lowest_return(runs)
        for method, alike in grouped(runs, legend.methods.get).items():
            cells.append(Cell(method, task, _by_seed(alike), lowest))
    tasks = list(legend.titles)
    return sorted(cells, key=lambda cell: (tasks.index(cell.task), place_of(cell.method)))


def place_of(method: Method) -> tuple[int, int]:
    return method.panel_place, method.colour


def _by_seed(runs: Sequence[Record]) -> dict[int, Record]:
    furthest_last = sorted(runs, key=lambda run: (run.is_over, run.steps))
    by_seed = {seed: run for run in furthest_last for seed in run.seeds}
    return dict(sorted(by_seed.items()))
