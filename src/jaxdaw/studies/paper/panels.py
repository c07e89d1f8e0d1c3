"""Describes the figure of one quantity, which has a panel for each task and a colour for each method."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from jaxdaw.errors import InputError, unknown
from jaxdaw.studies.charts import PALETTE, Chart, Series, over_seeds, rounded, steps_label, thinned
from jaxdaw.studies.comparison import grouped
from jaxdaw.studies.methods import Legend
from jaxdaw.studies.paper.cells import Cell, cells_of, place_of
from jaxdaw.studies.paper.quantities import FINAL, GRADIENT_SHARE, GRADIENTS, RETURN, SCORE, STEP, Quantity, column_for
from jaxdaw.studies.records import MAIN, History, Record

Logged = Mapping[Record, Mapping[str, Quantity]]
Grid = list[list[Chart | None]]

_RETURNS = {RETURN: "evaluation return", "episode_return": "training return"}
_WORDS = _RETURNS | {
    SCORE: "final return",
    "terminated": "share of episodes terminated",
    "age": "steps before the decision",
    GRADIENTS: "size of the gradient",
    GRADIENT_SHARE: "cumulative share",
    FINAL: "",
}
_MOST_COLUMNS = 3
_MOST_PANELS = 64


def why_not_drawn(legend: Legend) -> str | None:
    """Says why no figure could show all the methods and tasks, if none could."""
    colours = max(method.colour for method in legend.methods.values()) + 1
    panels = len({(run.task, method.panel) for run, method in legend.methods.items()})
    if colours > len(PALETTE):
        return (
            f"A figure can tell {len(PALETTE)} methods apart, but there are {colours}. "
            "Name fewer runs, or give a setting panels of its own with --panels."
        )
    if panels > _MOST_PANELS:
        return f"A figure can hold {_MOST_PANELS} panels, but this one needs {panels}. Name fewer runs."
    return None


def grid_of(name: str, legend: Legend, logged: Logged) -> Grid:
    """Lays out the panels of the quantity `name`. A method that never logged it is left out."""
    if problem := why_not_drawn(legend):
        raise InputError(problem)
    axes = [quantities[name].axis for quantities in logged.values() if name in quantities]
    if not axes:
        raise unknown("quantity", name, sorted({known for quantities in logged.values() for known in quantities}))
    charts = {}
    for place, cells in grouped(cells_of(legend), lambda cell: (cell.task, cell.method.panel)).items():
        chart = _chart(name, axes[0], cells, logged)
        if chart.series:
            charts[place] = chart
    if not charts:
        raise InputError(f"Only runs that others repeat have logged {name}. Report those by themselves.")
    tasks = list(dict.fromkeys(task for task, _ in charts))
    panels = list(dict.fromkeys(method.panel for method in sorted(legend.methods.values(), key=place_of)))
    if panels == [""]:
        return _wrapped([dataclasses.replace(charts[task, ""], title=legend.titles[task]) for task in tasks])
    for (task, panel), chart in charts.items():
        charts[task, panel] = dataclasses.replace(chart, title=panel, y_label=f"{legend.titles[task]}\n{chart.y_label}")
    if len(tasks) == 1:
        return _wrapped(list(charts.values()))
    return [[charts.get((task, panel)) for panel in panels] for task in tasks]


def _wrapped(charts: Sequence[Chart]) -> Grid:
    columns = 2 if len(charts) == 4 else min(len(charts), _MOST_COLUMNS)
    padded = [*charts, *[None] * (-len(charts) % columns)]
    return [padded[start : start + columns] for start in range(0, len(padded), columns)]


def _chart(name: str, axis: str, cells: Sequence[Cell], logged: Logged) -> Chart:
    runs = [run for cell in cells for run in cell.runs]
    series = []
    notes = []
    for cell in cells:
        if axis == FINAL:
            own = _dots(name, cell, logged)
        elif name in _RETURNS and cell.runs[0].is_baseline:
            own = _level(cell, end=max(run.steps for run in runs))
        else:
            own = _curves(name, axis, cell, logged)
        series += [each.of_method(cell.method.label, cell.method.colour) for each in own]
        if cell.failed:
            notes.append(f"{cell.method.label}: {len(cell.failed)} of {len(cell.seeds)} seeds diverged")
        if axis != STEP and own and not all(run.is_over for run in cell.runs):
            notes.append(f"{cell.method.label}: unfinished")
    return Chart(
        title="",
        x_label=steps_label(runs) if axis == STEP else _in_words(axis),
        y_label=_in_words(name),
        series=series,
        ticks=[""] * (max(cell.method.colour for cell in cells) + 1) if axis == FINAL else [],
        log_y=name == GRADIENTS and any(y for each in series for y in each.y),
        notes=notes,
        scale=cells[0].task,
    )


def _curves(name: str, axis: str, cell: Cell, logged: Logged) -> list[Series]:
    curves = []
    for policy in cell.policies:
        if seeds := _seeds(column_for(name, policy), axis, cell, logged):
            history = _pooled(seeds)
            curve = over_seeds(thinned(history) if axis == STEP else history)
            curves.append(curve.of_policy(policy, cell.policies))
    # The main policy needs no name where it is the only one that has this quantity.
    return [each.of_policy(MAIN, ()) for each in curves] if [each.style for each in curves] == ["line"] else curves


def _level(baseline: Cell, end: float) -> list[Series]:
    scores = baseline.scores()
    return [Series("", x=[0, max(end, 1)], y=rounded(np.full(2, np.mean(scores))))] if scores else []


def _dots(name: str, cell: Cell, logged: Logged) -> list[Series]:
    """Returns a dot for each seed, and a bar at their mean."""
    if name == SCORE:
        values = np.array(cell.scores())
    else:
        values = np.array([seed.values.item() for seed in _seeds(name, FINAL, cell, logged)])
    if not values.size:
        return []
    place = cell.method.colour
    offsets = np.linspace(-0.3, 0.3, len(values) + 2)[1:-1]
    bar = Series("", x=[place - 0.35, place + 0.35], y=rounded(np.full(2, values.mean())))
    return [bar, Series("", x=rounded(place + offsets), y=rounded(values), style="dots")]


def _seeds(name: str, axis: str, cell: Cell, logged: Logged) -> list[History]:
    """Returns the known values of each seed that has any."""
    seeds = []
    for seed, run in cell.seeds.items():
        quantity = logged[run].get(name)
        if quantity is not None and quantity.axis == axis:
            places, values = quantity.history
            own = values[:, [run.seeds.index(seed)]]
            known = np.isfinite(own[:, 0])
            if known.any():
                seeds.append(History(places[known], own[known]))
    return seeds


def _pooled(seeds: Sequence[History]) -> History:
    """Puts the seeds on one axis, since their runs may have logged at different steps. None is extrapolated."""
    places = np.unique(np.concatenate([seed.steps for seed in seeds]))
    columns = [np.interp(places, seed.steps, seed.values[:, 0], left=np.nan, right=np.nan) for seed in seeds]
    return History(places, np.stack(columns, axis=1))


def _in_words(name: str) -> str:
    return _WORDS.get(name, name.replace("_", " "))
