"""Running `jaxdaw train` as a user would, and reading what it cost."""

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


class Cost(NamedTuple):
    seconds: dict[str, float]
    """The summary's, and `wall` for the whole process."""
    peak_mb: float
    steps: int
    """Over all seeds."""


def cost_of(source: object, flags: str = "", **variables: str) -> Cost:
    with tempfile.TemporaryDirectory() as out, tempfile.TemporaryFile("w+") as said:
        command, started = [*JAXDAW, "train", str(source), "--out", out, *flags.split()], time.monotonic()
        process = subprocess.Popen(command, stdout=said, stderr=said, env=os.environ | variables)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode, wall = os.waitstatus_to_exitcode(status), time.monotonic() - started
        if process.returncode:
            said.seek(0)
            sys.exit(f"{' '.join(command)} failed:\n{said.read()}")
        summary = json.loads(Path(out, "summary.json").read_text())
    return Cost(summary["seconds"] | {"wall": wall}, usage.ru_maxrss / 1024, summary["steps"] * len(summary["seeds"]))
