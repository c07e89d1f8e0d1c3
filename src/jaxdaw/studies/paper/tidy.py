"""Makes one table of many runs, with a row for each run, seed and step, and a column for each variable."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from jaxdaw.studies.methods import Legend
from jaxdaw.studies.paper.panels import Logged
from jaxdaw.studies.paper.quantities import FINAL, STEP, Quantity
from jaxdaw.studies.records import Record
from jaxdaw.studies.variation import varied_names


def tidy_rows(legend: Legend, logged: Logged) -> list[dict[str, Any]]:
    """Every row has every column, with `None` where nothing was logged. Final numbers are in a seed's last row."""
    runs = sorted(legend.methods, key=lambda run: run.path)
    settings = [name for name in varied_names(runs) if name != "python_objects"]
    names = dict.fromkeys(name for run in runs for name, each in logged[run].items() if each.axis in (STEP, FINAL))
    rows = []
    for run in runs:
        of_run = {"task": legend.titles[run.task], "method": legend.methods[run].name, "run": run.name}
        of_run |= {setting: run.settings.get(setting) for setting in settings}
        for seed, step, values in _observations(run, logged[run]):
            row = of_run | {"seed": seed, "status": _status(run, seed), "step": step}
            rows.append(row | {f"logged.{name}" if name in row else name: values.get(name) for name in names})
    return rows


def _observations(run: Record, quantities: Mapping[str, Quantity]) -> Iterator[tuple[int, int, dict[str, float]]]:
    for index, seed in enumerate(run.seeds):
        by_step: dict[int, dict[str, float]] = defaultdict(dict)
        for name, (axis, (steps, values)) in quantities.items():
            if axis in (STEP, FINAL):
                known = np.isfinite(values[:, index])
                for step, value in zip(steps[known].tolist(), values[known, index].tolist(), strict=True):
                    by_step[int(step)][name] = int(value) if value.is_integer() else value
        # A seed that logged nothing still has a row, so that it cannot be overlooked.
        for step in sorted(by_step) or [0]:
            yield seed, step, by_step[step]


def _status(run: Record, seed: int) -> str:
    if seed in run.failed:
        return "diverged"
    return "finished" if run.finished else "unfinished"
