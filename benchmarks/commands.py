"""Runs `jaxdaw train` as a user would, and reads what it cost."""

import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

JAXDAW = [sys.executable, "-m", "jaxdaw"]
WORKLOADS = Path(__file__).parent / "workloads"
RELEASE = "86bb5db"


class Cost(NamedTuple):
    seconds: dict[str, float]
    """It has the entries of the summary's `seconds`, and `wall` for the whole process."""
    peak_mb: float
    steps: int
    """They are counted over all seeds."""


def cost_of(source: object, flags: str = "", **variables: str) -> Cost:
    """Trains `source` in a process of its own. `variables` are added to its environment."""
    with tempfile.TemporaryDirectory() as out, tempfile.TemporaryFile("w+") as output:
        command = [*JAXDAW, "train", str(source), "--out", out, *flags.split()]
        started = time.monotonic()
        process = subprocess.Popen(command, stdout=output, stderr=output, env=os.environ | variables)
        # Unlike `process.wait`, this gives the peak memory of this one child.
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.monotonic() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            output.seek(0)
            sys.exit(f"{' '.join(command)} failed:\n{output.read()}")
        summary = json.loads(Path(out, "summary.json").read_text())
    return Cost(
        seconds=summary["seconds"] | {"wall": wall},
        peak_mb=usage.ru_maxrss / 1024,
        steps=summary["steps"] * len(summary["seeds"]),
    )


def released(folder: Path) -> Path:
    """Takes the source of release 0.2.0 out of this repository's history, into `folder`."""
    root = WORKLOADS.parents[1]
    archive = subprocess.run(["git", "archive", RELEASE, "src"], cwd=root, capture_output=True, check=True)
    subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)
    return folder


def log_column(path: Path, name: str) -> list[float]:
    """One column of a run's log. A run may still be writing it, so a missing file or an unfinished line is no error."""
    text = path.read_text() if path.exists() else ""
    whole_lines = [line for line in text.splitlines(keepends=True) if line.endswith("\n")]
    return [float(row[name]) for row in csv.DictReader(whole_lines)]
