"""Finds the run folders that a user's arguments stand for, and gives each a short name."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from jaxdaw.errors import InputError
from jaxdaw.runs.storage.names import CHECKPOINTS, CONFIG, LOCK, METRICS, SUMMARY


def find_runs(folders: Sequence[str | os.PathLike]) -> list[Path]:
    """Returns the runs in and under `folders`, each of them once."""
    found: dict[Path, Path] = {}
    for given in folders:
        folder = Path(given).expanduser()
        if not folder.is_dir():
            raise InputError(f"There is no folder {folder}.")
        runs = list(_runs_under(folder))
        if not runs:
            raise InputError(f"There is no run in {folder}.")
        for run in runs:
            found[run.resolve()] = Path(os.path.normpath(run.absolute()))
    return list(found.values())


def run_names(paths: list[Path]) -> dict[Path, str]:
    """Names each folder, with as many of its parents' names as tell it from the others."""
    depths = dict.fromkeys(paths, 1)
    while True:
        names = {path: "/".join(path.parts[-depth:]) for path, depth in depths.items()}
        counts = Counter(names.values())
        if len(counts) == len(paths):
            return {path: name.encode(errors="replace").decode() for path, name in names.items()}
        for path, name in names.items():
            if counts[name] > 1:
                depths[path] += 1


def _runs_under(folder: Path) -> Iterator[Path]:
    visited = set()
    for parent, subfolders, files in os.walk(folder, followlinks=True):
        real_path = os.path.realpath(parent)
        if _is_run(subfolders, files):
            yield Path(parent)
            subfolders.clear()
        elif real_path in visited:
            subfolders.clear()
        else:
            subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        visited.add(real_path)


def _is_run(subfolders: list[str], files: list[str]) -> bool:
    """Recognises a run by any two of its usual entries, so that a damaged one is found too."""
    entries = {SUMMARY, METRICS, CHECKPOINTS} & {*files, *subfolders}
    if CONFIG in files:
        return bool(entries) or LOCK in files
    return len(entries) > 1
