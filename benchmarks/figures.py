"""Keeps the figures in the docs true of the code.

    ./run python benchmarks/figures.py stale [NAME ...]    lists the results that no longer match, and why
    ./run python benchmarks/figures.py rerun [NAME ...]    measures those again, and stores them
    ./run python benchmarks/figures.py write               fills the docs from the stored results

A name picks every result that starts with it. A stopped `rerun` goes on where it was. Several may share the work, each
under `taskset` on a core of its own, except for the results that time things.
"""

import argparse
import contextlib
import hashlib
import importlib
import json
import shutil
import sys
from pathlib import Path

import filelock
import tables
from fingerprints import basis_of, change_since, changed_setting, settings_of
from measurement import ROOT, Measurement, in_own_process, machine, named, report, result_path, slug, write_record

import jaxdaw

SCORES = ("learning", "small_trees", "sympol_ablation", "logs", "best_policy", "fine_tuning", "deciding", "atari")
COSTS = ("speed", "starting", "slow_simulator", "growth", "studies", "replay_memory")
MEASUREMENTS = tuple(each for script in (*SCORES, *COSTS) for each in importlib.import_module(script).MEASUREMENTS)


def why_stale(measurement: Measurement, quick: bool) -> str | None:
    if not (path := result_path(measurement.name)).exists():
        return "it has not been measured"
    change = (changed_setting if quick else change_since)(json.loads(path.read_text()), measurement.configs())
    return change and f"{change} has changed"


def rerun(measurement: Measurement, home: Path) -> bool:
    """An attempt goes on only under the source and the settings that it began with."""
    sources = [path.read_bytes() for path in sorted(Path(jaxdaw.__file__).parent.rglob("*.py"))]
    configs = measurement.configs()
    folder = home / hashlib.sha256(b"".join(sources) + repr([*map(settings_of, configs)]).encode()).hexdigest()[:16]
    folder.mkdir(parents=True, exist_ok=True)
    figures = measurement.measure(folder)
    write_record(result_path(measurement.name), {"figures": figures, "machine": machine(), **basis_of(configs)})
    shutil.rmtree(home)
    return report(measurement, figures)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("command", choices=("stale", "rerun", "write"))
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--quick", action="store_true", help="Compare only the settings, which compiles nothing.")
    parser.add_argument("--force", action="store_true", help="Count them all as stale, as after a change in speed.")
    parser.add_argument("--work", type=Path, default=ROOT / "runs/figures", help="Holds the runs until they end.")
    parsed = parser.parse_intermixed_args()
    if parsed.command == "write":
        for page, text in [(page, tables.filled(page)) for page in tables.PAGES]:
            page.write_text(text)
        importlib.import_module("picture").draw()
        return 0
    work = parsed.work.resolve()

    def job(measurement: Measurement) -> bool:
        home = work / slug(measurement.name)
        with contextlib.suppress(filelock.Timeout), filelock.FileLock(f"{home}.lock", blocking=False):
            if reason := "it is forced" if parsed.force else why_stale(measurement, parsed.quick):
                print(f"{measurement.name}: {reason}", flush=True)
                return parsed.command == "rerun" and rerun(measurement, home)
        return True

    good = [in_own_process(job, measurement) for measurement in named(MEASUREMENTS, parsed.names)]
    if parsed.command == "stale":
        print(f"{sum(good)} of {len(good)} results are current.")
    return int(not all(good))


if __name__ == "__main__":
    sys.exit(main())
