"""Keeps the figures in the docs true of the code.

    ./run python benchmarks/figures.py stale [NAME ...]    lists the results that no longer match, and why
    ./run python benchmarks/figures.py rerun [NAME ...]    measures those again, and stores them
    ./run python benchmarks/figures.py write               fills the docs from the stored results

A name picks every result that starts with it. A stopped `rerun` goes on where it was. Several may share the work, each
under `taskset` on a core of its own, except for the results that time things.
"""

import argparse
import contextlib
import functools
import hashlib
import importlib
import json
import multiprocessing
import os
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import filelock
import jax
import tables
from fingerprints import basis_of, changed_fingerprint, changed_setting, settings_of
from measurement import ROOT, Measurement, in_own_process, machine, named, report, result_path, slug, write_record

import jaxdaw

SCORES = (
    "learning",
    "small_trees",
    "logs",
    "best_policy",
    "fine_tuning",
    "deciding",
    "scenarios",
    "stress",
    "fallback",
    "plants",
    "limits",
    "verdicts",
    "simulators",
    "atari",
)
COSTS = (
    "speed",
    "starting",
    "interfaces",
    "slow_simulator",
    "growth",
    "studies",
    "replay_memory",
    "cortex_m",
    "plant_logs",
)
MEASUREMENTS = {each.name: each for script in SCORES + COSTS for each in importlib.import_module(script).MEASUREMENTS}


def compile_quickly() -> None:
    """A fingerprint's programs run for a moment, so optimising them would take most of its time."""
    jax.config.update("jax_disable_most_optimizations", True)


def stored_text(name: str) -> str | None:
    path = result_path(name)
    return path.read_text() if path.exists() else None


def why_stale(name: str, quick: bool) -> str | None:
    text = stored_text(name)
    if text is None:
        return "it has not been measured"
    stored = json.loads(text)
    configs = MEASUREMENTS[name].configs()
    change = changed_setting(stored, configs)
    if change is None and not quick:
        change = changed_fingerprint(stored, configs)
    return None if change is None else f"{change} has changed"


def find_stale(names: list[str], quick: bool) -> list[str]:
    """Prints each stale result with its reason. One process checks them all, so that they share their fingerprints."""
    compile_quickly()
    stale = []
    for name in names:
        if reason := why_stale(name, quick):
            print(f"{name}: {reason}", flush=True)
            stale.append(name)
    return stale


def measure_and_store(measurement: Measurement, home: Path) -> bool:
    """An interrupted attempt goes on only under the source and the settings that it began with."""
    configs = measurement.configs()
    digest = hashlib.sha256(repr([settings_of(config) for config in configs]).encode())
    for path in sorted(Path(jaxdaw.__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    folder = home / digest.hexdigest()[:16]
    folder.mkdir(parents=True, exist_ok=True)
    figures = measurement.measure(folder)
    compile_quickly()
    write_record(result_path(measurement.name), {"figures": figures, "machine": machine(), **basis_of(configs)})
    shutil.rmtree(home)
    return report(measurement, figures)


def rerun(measurement: Measurement, work: Path, stale_text: str | None) -> bool:
    """Measures a result, unless another `rerun` is doing so or has replaced its `stale_text`."""
    home = work / slug(measurement.name)
    with contextlib.suppress(filelock.Timeout), filelock.FileLock(f"{home}.lock", blocking=False):
        if stored_text(measurement.name) == stale_text:
            return measure_and_store(measurement, home)
    return True


def write_pages() -> None:
    # All are filled before any is written, so that a slip in one template changes nothing.
    texts = {page: tables.filled(page) for page in tables.PAGES}
    for page, text in texts.items():
        page.write_text(text)
    importlib.import_module("picture").draw()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("command", choices=("stale", "rerun", "write"))
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--quick", action="store_true", help="Compare only the settings, which compiles nothing.")
    parser.add_argument("--force", action="store_true", help="Count them all as stale, as after a change in speed.")
    parser.add_argument("--work", type=Path, default=ROOT / "runs/figures", help="Holds the runs until they end.")
    parsed = parser.parse_intermixed_args()
    if parsed.command == "write":
        write_pages()
        return 0

    work = parsed.work.resolve()
    os.chdir(ROOT)
    names = [each.name for each in named(list(MEASUREMENTS.values()), parsed.names)]
    texts = {name: stored_text(name) for name in names}
    if parsed.force:
        stale = names
    else:
        # This process must not start JAX, since it forks one for each measurement.
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            stale = pool.submit(find_stale, names, parsed.quick).result()
    if parsed.command == "stale":
        print(f"{len(names) - len(stale)} of {len(names)} results are current.")
        return 1 if stale else 0

    met = []
    for name in stale:
        job = functools.partial(rerun, work=work, stale_text=texts[name])
        met.append(in_own_process(job, MEASUREMENTS[name]))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
