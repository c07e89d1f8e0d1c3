"""A measurement is something that the docs quote. A file in `results/` holds its figures."""

import json
import multiprocessing
import os
import platform
import re
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from jaxdaw.settings.config import Config

ROOT = Path(__file__).resolve().parent.parent
RESULTS = ROOT / "benchmarks" / "results"
PACKAGES = ("jax", "gymnasium", "gymnax", "popgym", "ale-py")

Figures = dict[str, Any]


@dataclass(frozen=True)
class Measurement:
    name: str
    configs: Callable[[], Sequence[Config]]
    """It gives the configs of the runs that are measured. Their settings and fingerprints say when it is stale."""
    measure: Callable[[Path], Figures]
    """It gets a folder, which holds whatever an interrupted attempt left there."""
    is_met: Callable[[Figures], bool] = lambda _: True
    cores: int = 1


def slug(name: str) -> str:
    return re.sub(r"[^a-z0-9.]+", "-", name.lower()).strip("-")


def result_path(name: str) -> Path:
    return RESULTS / f"{slug(name)}.json"


def write_record(path: Path, record: dict[str, Any]) -> None:
    """Writes a line for each part, so that a rerun's diff is short."""
    lines = [f"{json.dumps(part)}: {json.dumps(value)}" for part, value in record.items()]
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".part")
    partial.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    partial.replace(path)


def machine() -> dict[str, str]:
    described = Path("/proc/cpuinfo").read_text()
    models = re.findall(r"model name\s*: (.*)", described)
    cpu = models[0] if models else platform.machine()
    if "avx512f" in described:
        cpu += " with AVX-512"
    elif "avx2" in described:
        cpu += " with AVX2"
    return {"cpu": cpu} | {name: version(name) for name in PACKAGES}


def named(measurements: Sequence[Measurement], names: Sequence[str]) -> list[Measurement]:
    """The measurements that start with any of `names`, in the order of the names. No names pick them all."""
    if not names:
        return list(measurements)
    chosen = {}
    for name in names:
        found = {each.name: each for each in measurements if each.name.startswith(name)}
        if not found:
            sys.exit(f"Nothing starts with {name!r}. There are:\n" + "\n".join(each.name for each in measurements))
        chosen |= found
    return list(chosen.values())


def report(measurement: Measurement, figures: Figures) -> bool:
    """Prints the figures, and returns whether they are as good as is required."""
    met = measurement.is_met(figures)
    remark = "" if met else " SHORT of what is required"
    print(f"{measurement.name}: {json.dumps(figures)}{remark}", flush=True)
    return met


def in_own_process(job: Callable[[Measurement], bool], measurement: Measurement) -> bool:
    """Runs a job with nothing compiled yet, and on its own cores. The parent must not have started JAX."""

    def run(cache: str) -> None:
        os.environ["XDG_CACHE_HOME"] = cache
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: measurement.cores])
        os.chdir(ROOT)
        sys.exit(0 if job(measurement) else 1)

    with tempfile.TemporaryDirectory() as cache:
        process = multiprocessing.get_context("fork").Process(target=run, args=[cache])
        process.start()
        process.join()
    return process.exitcode == 0


def try_out(measurements: Sequence[Measurement], names: Sequence[str]) -> int:
    """Measures and prints, but stores nothing. Returns an exit status."""

    def job(measurement: Measurement) -> bool:
        with tempfile.TemporaryDirectory() as folder:
            return report(measurement, measurement.measure(Path(folder)))

    met = [in_own_process(job, measurement) for measurement in named(measurements, names)]
    return 0 if all(met) else 1
