"""Episodes as a CSV file with a row for each step."""

import csv
import io
import math
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxdaw.core.spaces import Spaces
from jaxdaw.errors import InputError, RunWarning, no_formula
from jaxdaw.runs.evaluation.recording import Track
from jaxdaw.runs.storage.files import refuse_records, write_requested

MOST_IMAGE_COLUMNS = 1000


def trace_path(name: str | os.PathLike) -> Path:
    """Call it before playing, which may take long."""
    path = Path(name).expanduser()
    if path.suffix.lower() != ".csv":
        raise InputError(f"trace is {path}, but must end in .csv. For one run, it may be a Minari id such as name-v0.")
    refuse_records(path)
    return path


def named_features(spaces: Spaces, largest_image: int = MOST_IMAGE_COLUMNS) -> dict[int, str]:
    """By place in the flattened observation. Without `feature_names`, a Dict's keys name them."""
    given, names, start = spaces.feature_names, {}, 0
    for space, path in zip(spaces.observation, spaces.paths, strict=True):
        size = math.prod(space.shape)
        stem = ".".join(map(str, path if path and isinstance(path[0], str) else ("observation", *path)))
        for place, index in enumerate(np.ndindex(space.shape), start):
            if getattr(space, "is_image", False) and size > largest_image:
                break
            own = stem + "".join(f"[{each}]" for each in index) * (size > 1)
            names[place] = given[place] if len(given) == spaces.size else own
        start += size
    return names


def traced_features(spaces: Spaces) -> dict[int, str]:
    if len(names := named_features(spaces)) < spaces.size:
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
    groups: Sequence[tuple[Mapping[str, Any], Sequence[Track]]],
) -> None:
    """Each group of episodes has labels, such as its seed. Those that tell groups apart become the first columns."""
    labels = [name for name in groups[0][0] if len({own[name] for own, _ in groups}) > 1]
    leading, following = [*labels, "episode", "step"], [*action_columns(spaces), "reward", "terminated", "truncated"]
    taken = {*leading, *following}

    def free(name: str, prefix: str) -> str:
        while name in taken:
            name = f"{prefix}.{name}"
        taken.add(name)
        return no_formula(name)

    writer = csv.writer(text := io.StringIO())
    writer.writerow(
        [*leading, *(free(x, "observation") for x in features), *following, *(free(x, "info") for x in keys)]
    )
    for own, tracks in groups:
        front = [no_formula(str(own[name])) for name in labels]
        for episode, track in enumerate(tracks):
            rows = zip(track.features.tolist(), track.actions.tolist(), track.rewards, track.info.tolist(), strict=True)
            for step, (seen, action, reward, info) in enumerate(rows):
                ends = [int(end and step == len(track.rewards) - 1) for end in (track.terminated, track.truncated)]
                writer.writerow([*front, episode, step, *map(_cell, (*seen, *action, float(reward), *ends, *info))])
    write_requested(path, text.getvalue().encode(errors="replace"))


def _cell(value: float) -> str:
    """To the digits of float32, if that is what it was."""
    if math.isnan(value):
        return ""
    if abs(value) < 1e15 and value == int(value):
        return str(int(value))
    return str(np.float32(value)) if abs(value) < 1e38 and float(np.float32(value)) == value else f"{value:.15g}"
