"""What the files of runs and sweeps are called, and which paths are theirs."""

import os
import re
from pathlib import Path

# In a run's folder.
CONFIG = "config.yaml"
SUMMARY = "summary.json"
CHECKPOINTS = "checkpoint"
LOCK = ".lock"
METRICS = "metrics.csv"
EVALUATIONS = "evaluations.csv"
TIMING = "timing.csv"
RESULTS = "results.csv"
CURVE = "learning_curve.png"
OUTPUTS = "outputs"
ERROR = "error.txt"
FALLBACK = "fallback"

# Beside the copy of its fallback.
RANGES = "ranges.json"

# Among its checkpoints.
MANIFEST = "manifest.json"
POLICIES = "policies.safetensors"
PARTIAL = ".partial"

# In a sweep's folder.
SWEEP = "sweep.json"
POINTS = "points.csv"
STUDY = "study.db"
BEST = "best.yaml"

_OF_EVERY_RUN = (CONFIG, SUMMARY, CHECKPOINTS, LOCK, METRICS, EVALUATIONS, TIMING, CURVE, ERROR)
_OF_EVERY_SWEEP = (SWEEP, POINTS, STUDY, BEST, LOCK)
_IN_CHECKPOINT = re.compile(rf"(?P<checkpoint>{CHECKPOINTS}/\d+)/?(?P<file>.*)")
CHECKPOINT_FILE = re.compile(r"manifest\.json|policies\.safetensors|(state|best)-\d+\.safetensors")
# Not every run has these, so the names are free until they are taken.
_OPTIONAL = re.compile(
    r"results(-\d+)?\.csv|outputs/(\d+/)?[^/]+-\d+\.(png|svg|txt|csv)|(tensorboard|wandb|fallback)/.+"
)


def results_name(seed: int, seeds: int) -> str:
    """Returns the name of one seed's table of results, in a run of `seeds` seeds."""
    return RESULTS if seeds == 1 else RESULTS.replace(".", f"-{seed}.")


def is_record(path: Path) -> bool:
    """Says whether a file or a folder at `path` would take the place of one that a run or a sweep keeps."""
    path = Path(os.path.realpath(path.parent), path.name)
    for folder in path.parents:
        # Some file systems ignore case.
        name = path.relative_to(folder).as_posix().lower()
        if name in _OF_EVERY_SWEEP and os.path.lexists(folder / SWEEP):
            return True
        if _is_of_run(folder, name, exists=os.path.lexists(path)) and _holds_run(folder):
            return True
    return False


def _is_of_run(folder: Path, name: str, *, exists: bool) -> bool:
    """Says whether a run in `folder` would claim the relative path `name`."""
    if inside := _IN_CHECKPOINT.fullmatch(name):
        if not inside["file"] or CHECKPOINT_FILE.fullmatch(inside["file"]):
            return True
        # A user's file may go in a checkpoint, but must not make a folder that looks like one.
        return not os.path.lexists(folder / inside["checkpoint"])
    if name in _OF_EVERY_RUN:
        return True
    return exists and _OPTIONAL.fullmatch(name) is not None


def _holds_run(folder: Path) -> bool:
    """Says whether `folder` is a run's. Any project may have a config, a summary or metrics, so two are not enough."""
    found = {name for name in (CONFIG, SUMMARY, METRICS, EVALUATIONS, TIMING, LOCK) if os.path.lexists(folder / name)}
    if len(found) > 2:
        return True
    if CONFIG not in found:
        return False
    return LOCK in found or any(folder.glob(f"*/*/{POLICIES}"))
