"""Something that the docs quote, and the file in `results/` that holds it."""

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
    """Of the runs that it rests on. Their settings and fingerprints say when it is stale."""
    measure: Callable[[Path], Figures]
    """It gets a folder, which holds whatever an interrupted attempt left there."""
    is_met: Callable[[Figures], bool] = lambda _: True
    cores: int = 1


def slug(name: str) -> str:
    return re.sub(r"[^a-z0-9.]+", "-", name.lower()).strip("-")


def result_path(name: str) -> Path:
    return RESULTS / f"{slug(name)}.json"


def write_record(path: Path, record: dict[str, Any]) -> None:
    """A line for each part, so that a rerun's diff is short."""
    lines = [f"{json.dumps(part)}: {json.dumps(value)}" for part, value in record.items()]
    path.parent.mkdir(parents=True, exist_ok=True)
    (partial := path.with_suffix(".part")).write_text("{\n" + ",\n".join(lines) + "\n}\n")
    partial.replace(path)


def machine() -> dict[str, str]:
    described = Path("/proc/cpuinfo").read_text()
    model = re.findall(r"model name\s*: (.*)", described) or [platform.machine()]
    vectors = [name for flag, name in (("avx512f", "AVX-512"), ("avx2", "AVX2")) if flag in described]
    return {"cpu": " with ".join([model[0], *vectors[:1]])} | {name: version(name) for name in PACKAGES}


def named(measurements: Sequence[Measurement], names: Sequence[str]) -> list[Measurement]:
    """Those that start with any of `names`, in the order of the names. No names pick them all."""
    found = {name: [each for each in measurements if each.name.startswith(name)] for name in names or [""]}
    if strangers := [name for name in found if not found[name]]:
        sys.exit(f"Nothing starts with {strangers[0]!r}. There are:\n" + "\n".join(x.name for x in measurements))
    return list({each.name: each for group in found.values() for each in group}.values())


def report(measurement: Measurement, figures: Figures) -> bool:
    met = measurement.is_met(figures)
    print(f"{measurement.name}: {json.dumps(figures)}{'' if met else ' SHORT of what is required'}", flush=True)
    return met


def in_own_process(job: Callable[[Measurement], bool], measurement: Measurement) -> bool:
    """So it starts with nothing compiled, and on its own cores. The parent must not have started JAX."""

    def run() -> None:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: measurement.cores])
        os.chdir(ROOT)
        sys.exit(not job(measurement))

    (process := multiprocessing.get_context("fork").Process(target=run)).start()
    process.join()
    return process.exitcode == 0


def try_out(measurements: Sequence[Measurement], names: Sequence[str]) -> int:
    """Measures and prints, but stores nothing. Returns an exit status."""

    def job(measurement: Measurement) -> bool:
        with tempfile.TemporaryDirectory() as folder:
            return report(measurement, measurement.measure(Path(folder)))

    met = [in_own_process(job, measurement) for measurement in named(measurements, names)]
    return int(not all(met))
