"""What the files of runs and sweeps are called, and which paths are theirs."""

import os
import re
from pathlib import Path

CONFIG, SUMMARY, CHECKPOINTS, LOCK = "config.yaml", "summary.json", "checkpoint", ".lock"
METRICS, EVALUATIONS, TIMING = "metrics.csv", "evaluations.csv", "timing.csv"
RESULTS = "results.csv"
CURVE, OUTPUTS = "learning_curve.png", "outputs"
MANIFEST, POLICIES, PARTIAL = "manifest.json", "policies.safetensors", ".partial"
SWEEP, POINTS, STUDY, BEST, ERROR = "sweep.json", "points.csv", "study.db", "best.yaml", "error.txt"

CHECKPOINT_FILE = re.compile(r"manifest\.json|policies\.safetensors|state-\d+\.safetensors")
# Not every run has these, so the names are free until they are taken.
_OPTIONAL = re.compile(r"results(-\d+)?\.csv|outputs/(\d+/)?[^/]+-\d+\.(png|svg|txt|csv)|(tensorboard|wandb)/.+")


def results_name(seed: int, seeds: int) -> str:
    return RESULTS if seeds == 1 else RESULTS.replace(".", f"-{seed}.")


def is_record(path: Path) -> bool:
    """Whether a file or a folder at `path` would take the place of one that a run or a sweep keeps."""
    path = Path(os.path.realpath(path.parent), path.name)
    for folder in path.parents:
        # Some file systems ignore case.
        name = path.relative_to(folder).as_posix().lower()
        if name in (SWEEP, POINTS, STUDY, BEST, LOCK) and os.path.lexists(folder / SWEEP):
            return True
        if _is_of_run(folder, name, os.path.lexists(path)) and _holds_run(folder):
            return True
    return False


def _is_of_run(folder: Path, name: str, exists: bool) -> bool:
    if inside := re.fullmatch(rf"({CHECKPOINTS}/\d+)/?(.*)", name):
        return not inside[2] or bool(CHECKPOINT_FILE.fullmatch(inside[2])) or not os.path.lexists(folder / inside[1])
    always = (CONFIG, SUMMARY, CHECKPOINTS, LOCK, METRICS, EVALUATIONS, TIMING, CURVE, ERROR)
    return name in always or (exists and bool(_OPTIONAL.fullmatch(name)))


def _holds_run(folder: Path) -> bool:
    """Any project may have a config, a summary or metrics, so these alone do not make a run."""
    found = {name for name in (CONFIG, SUMMARY, METRICS, EVALUATIONS, TIMING, LOCK) if os.path.lexists(folder / name)}
    return len(found) > 2 or {CONFIG, LOCK} <= found or (CONFIG in found and any(folder.glob(f"*/*/{POLICIES}")))
