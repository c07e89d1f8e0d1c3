"""Episodes as a CSV file with a row for each step."""

import csv
import io
import math
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxdaw.core.naming import named_features
from jaxdaw.core.spaces import Box, Spaces
from jaxdaw.datasets.column_names import TRACE_END, TRACE_START, trace_columns
from jaxdaw.errors import InputError, RunWarning, no_formula
from jaxdaw.runs.evaluation.recording import Trajectory
from jaxdaw.runs.storage.files import refuse_records, write_requested
from jaxdaw.runs.storage.marks import legend_of

MOST_IMAGE_COLUMNS = 1000
_KIND = "trace"


class TraceGroup(NamedTuple):
    labels: Mapping[str, Any]
    """What the episodes have in common, such as their seed."""
    trajectories: Sequence[Trajectory]


def trace_path(name: str | os.PathLike, *, overwrite: bool = False, inputs: Iterable[Any] = ()) -> Path:
    """Checks where a trace is to go. Call it before playing, which may take long."""
    path = Path(name).expanduser()
    if path.suffix.lower() != ".csv":
        raise InputError(f"trace is {path}, but must end in .csv. For one run, it may be a Minari id such as name-v0.")
    refuse_records(path, _KIND, overwrite=overwrite, inputs=inputs)
    return path


def traced_features(spaces: Spaces) -> dict[int, str]:
    names = named_features(spaces, MOST_IMAGE_COLUMNS)
    if len(names) < spaces.size:
        message = f"The trace leaves out images of more than {MOST_IMAGE_COLUMNS:,} numbers."
        warnings.warn(message, RunWarning, stacklevel=4)
    return names


def action_columns(spaces: Spaces) -> list[str]:
    size = math.prod(spaces.action.shape)
    return ["action"] if size == 1 else [f"action[{index}]" for index in range(size)]


def write_trace(
    path: Path,
    spaces: Spaces,
    features: Iterable[str],
    keys: Sequence[str],
    groups: Sequence[TraceGroup],
    *,
    overwrite: bool = False,
) -> None:
    """The labels that tell the groups apart become the first columns."""
    labels = [name for name in groups[0].labels if len({group.labels[name] for group in groups}) > 1]
    text = io.StringIO()
    writer = csv.writer(text)
    has_fallback = any(group.trajectories[0].handed_over is not None for group in groups)
    writer.writerow(_header(labels, features, spaces, keys) + ["handed_over"] * has_fallback)
    for group in groups:
        label_cells = [no_formula(str(group.labels[name])) for name in labels]
        for episode, trajectory in enumerate(group.trajectories):
            for step, numbers in enumerate(_steps(trajectory)):
                if has_fallback:
                    numbers.append(int(trajectory.handed_over[step]) if trajectory.handed_over else 0)
                writer.writerow([*label_cells, episode, step, *map(_cell, numbers)])
    content = text.getvalue().encode(errors="replace")
    write_requested(path, content, _KIND, overwrite=overwrite, legend=_legend(spaces))


def traced_actions(path: Path) -> Spaces | None:
    """Spaces with only the action and its names, if `path` is an unchanged trace that has those."""
    legend = legend_of(path.resolve())
    return None if legend is None else Spaces.from_dict(legend)


def _legend(spaces: Spaces) -> dict[str, Any] | None:
    is_one_amount = isinstance(spaces.action, Box) and len(action_columns(spaces)) == 1
    if not spaces.action_names or is_one_amount:
        return None
    return Spaces((), (), spaces.action, action_names=spaces.action_names).as_dict()


def _header(labels: Sequence[str], features: Iterable[str], spaces: Spaces, keys: Sequence[str]) -> list[str]:
    feature_columns, info_columns = trace_columns(features, keys)
    return [*labels, *TRACE_START, *feature_columns, *action_columns(spaces), *TRACE_END, *info_columns]


def _steps(trajectory: Trajectory) -> Iterator[list[float]]:
    features = trajectory.features.tolist()
    actions = trajectory.actions.tolist()
    info = trajectory.info.tolist()
    last = len(trajectory.rewards) - 1
    for step, reward in enumerate(trajectory.rewards.tolist()):
        terminated = step == last and trajectory.terminated
        truncated = step == last and trajectory.truncated
        yield [*features[step], *actions[step], reward, int(terminated), int(truncated), *info[step]]


def _cell(value: float) -> str:
    """A number to the digits of float32, if that is what it was."""
    if math.isnan(value):
        return ""
    if abs(value) < 1e15 and value == int(value):
        return str(int(value))
    if abs(value) < 1e38 and float(np.float32(value)) == value:
        return str(np.float32(value))
    return f"{value:.15g}"
