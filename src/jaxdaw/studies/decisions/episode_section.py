"""Makes the section of a report that shows a typical episode of each scenario, step by step."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Shaped

from jaxdaw.core.spaces import Choices, Spaces
from jaxdaw.runs.evaluation.trace import action_columns
from jaxdaw.studies.charts import COLOURS, Chart, Series, rounded
from jaxdaw.studies.decisions.phrases import has_scenarios
from jaxdaw.studies.decisions.results import Comparison, Example
from jaxdaw.studies.decisions.scenario_table import run_label
from jaxdaw.studies.markup import Markup, chart_element, note, table, tag
from jaxdaw.studies.tables import number

_GREY_RANK = -1
_MOST_EXAMPLES = 6
_MOST_STEPS = 500
_MOST_ACTIONS = 6
_MOST_NAMED_CHOICES = 12


class _Column(NamedTuple):
    name: str
    values: Shaped[np.ndarray, " steps"]


def episode_section(comparison: Comparison, ranks: Mapping[str, int]) -> Markup:
    runs = comparison.runs[: len(COLOURS)]
    episodes = []
    for scenario, example in list(comparison.examples.items())[:_MOST_EXAMPLES]:
        title = f"Episode {example.episode}"
        if has_scenarios(comparison):
            title += f" of “{scenario}”"
        is_first = not episodes
        episodes.append(tag("details", tag("summary", title), _episode(example, runs, ranks), open=is_first))
    return tag("section", tag("h2", "One episode, step by step"), _note(comparison), episodes, id="episode")


def _note(comparison: Comparison) -> Markup:
    notes = ["A typical episode."]
    if len(comparison.runs) > 1:
        notes.append("A grey line is the same for every policy.")
    if any(len(seeds) > 1 for seeds in comparison.seeds.values()):
        notes.append("A run of several seeds shows its first.")
    lengths = [
        len(trajectory.rewards)
        for example in comparison.examples.values()
        for trajectory in example.trajectories.values()
    ]
    if any(length > _MOST_STEPS for length in lengths):
        notes.append(f"Only the first {_MOST_STEPS} steps are shown.")
    notes.append("“jaxdaw eval --trace” writes every step of every episode.")
    return note(*notes)


def _episode(example: Example, runs: Sequence[str], ranks: Mapping[str, int]) -> list[Markup]:
    """Makes a legend, a chart for each column, and a table of steps for each run."""
    columns = {run: _columns(example, run) for run in runs}
    choice_names = _choice_names(example.spaces)

    charts = []
    for index in range(len(columns[runs[0]])):
        by_run = {run: columns[run][index] for run in runs}
        is_action = index == 0
        chart = _chart(by_run, ranks, choice_names if is_action else {})
        charts.append(chart_element({"": chart}, "small"))

    content = [tag("p", [run_label(run, ranks) for run in runs], class_="legend"), tag("div", charts, class_="effects")]
    for run in runs:
        steps = _step_table(columns[run], choice_names)
        content.append(tag("details", tag("summary", f"Each step of {run}"), steps))
    return content


def _columns(example: Example, run: str) -> list[_Column]:
    """Returns a run's actions, then its return so far, what it observed, and the quantities from `info`."""
    trajectory = example.trajectories[run]
    columns = [
        *zip(_action_names(example.spaces)[:_MOST_ACTIONS], trajectory.actions.T, strict=False),
        ("return so far", np.cumsum(trajectory.rewards, dtype=float)),
        *zip(example.features, trajectory.features.T, strict=False),
        *zip(example.keys, trajectory.info.T, strict=True),
    ]
    return [_Column(name, values[:_MOST_STEPS]) for name, values in columns]


def _action_names(spaces: Spaces) -> Sequence[str]:
    defaults = action_columns(spaces)
    # The names of a single discrete action are those of its values, and not of columns.
    if spaces.action.shape and len(spaces.action_names) == len(defaults):
        return spaces.action_names
    return defaults


def _choice_names(spaces: Spaces) -> dict[int, str]:
    """Names each value of a single discrete action that has few values. Other actions get no names."""
    space = spaces.action
    if not isinstance(space, Choices) or space.shape or space.sizes[0] > _MOST_NAMED_CHOICES:
        return {}
    values = range(space.starts[0], space.starts[0] + space.sizes[0])
    if len(spaces.action_names) == len(values):
        return dict(zip(values, spaces.action_names, strict=True))
    return {value: str(value) for value in values}


def _chart(by_run: Mapping[str, _Column], ranks: Mapping[str, int], choice_names: Mapping[int, str]) -> Chart:
    series = []
    for place, (run, column) in enumerate(by_run.items()):
        values = column.values.astype(float)
        if choice_names:
            # Runs that choose alike would hide one another.
            offset = 0.05 * ((len(by_run) - 1) / 2 - place)
            values += offset - min(choice_names)
        series.append(Series(run, x=list(range(len(values))), y=rounded(values), rank=ranks[run], style="steps"))
    if len(series) > 1 and all(line.y == series[0].y for line in series):
        series = [dataclasses.replace(series[0], name="every policy", rank=_GREY_RANK)]
    name = next(iter(by_run.values())).name
    return Chart(title=name, x_label="step", y_label=name, series=series, y_ticks=list(choice_names.values()))


def _step_table(columns: Sequence[_Column], choice_names: Mapping[int, str]) -> Markup:
    by_step = zip(*(column.values.tolist() for column in columns), strict=True)
    rows = []
    for step, (action, *others) in enumerate(by_step):
        action_text = choice_names[action] if choice_names else _cell(action)
        rows.append([step, action_text, *map(_cell, others)])
    return table(["Step", *(column.name for column in columns)], rows, "steps")


def _cell(value: float) -> str:
    return "" if np.isnan(value) else number(value)
