"""Shows that this checkout computes exactly what an earlier one does.

    git worktree add ../earlier 86bb5db
    ./run python benchmarks/same_results.py ../earlier [NAME ...] [--side earlier|now]

The cases train fresh runs (`fresh/`), play and compare policies (`played/`), and play, export and continue every stored
run (`stored/`). A name picks every case that starts with it. The earlier side's results are kept for the next time, and
this checkout's are made anew. Checkpoints are compared array by array, after this checkout's migrations.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
from pathlib import Path

from measurement import ROOT

from jaxdaw.runs.storage.checkpoint import latest_checkpoint

sys.path.append(str(ROOT / "tests"))
import same_results_cases
from same_results_cases import CASES, DONE

SIDES = ("earlier", "now")
# These entries of a summary are times, versions and wording, or repeat the logs.
NOT_RESULTS = ("format", "release", "seconds", "versions", "warnings", "source", "last_lines")

Contents = dict[str, bytes]


def run_side(side: str, checkout: Path, out: Path, names: list[str]) -> None:
    """Runs the cases in a process that imports jaxdaw from `checkout`."""
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(checkout.resolve() / "src"), str(ROOT / "tests")]),
        "JAX_COMPILATION_CACHE_DIR": str(out / "cache"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "SDL_VIDEODRIVER": "dummy",
        "SDL_AUDIODRIVER": "dummy",
        "ORT_DISABLE_TELEMETRY": "1",
    }
    subprocess.run([sys.executable, same_results_cases.__file__, side, *names], cwd=out, env=environment, check=True)


def run_contents(run: Path) -> Contents:
    """Each array of a run's last checkpoint, each column of its logs, each entry of its summary, and its trees."""
    checkpoint = latest_checkpoint(run / "checkpoint", with_states=True)
    assert checkpoint is not None
    files = {"policies": checkpoint.policies()}
    for path in checkpoint.path.glob("state-*.safetensors"):
        files[path.stem] = checkpoint.state(int(path.stem.removeprefix("state-")))
    contents = {f"{file}:{name}": array.tobytes() for file, arrays in files.items() for name, array in arrays.items()}
    for log in run.glob("[me]*.csv"):
        rows = csv.reader(log.read_text().splitlines())
        for name, *values in zip(*rows, strict=True):
            contents[f"{log.name}:{name}"] = ",".join(values).encode()
    for name, value in json.loads((run / "summary.json").read_text()).items():
        if name not in NOT_RESULTS:
            contents[f"summary.json:{name}"] = repr(value).encode()
    for path in run.glob("outputs/*.txt"):
        contents[path.name] = path.read_bytes()

    config = checkpoint.config
    if config.data is not None and config.agent.name in ("distil", "tree-search"):
        # A tree that is fitted to a log makes no updates. 86bb5db gave it a loss and counters that held nothing.
        contents = {name: x for name, x in contents.items() if name != "metrics.csv:loss" and ":metrics." not in name}
    return contents


def case_contents(folder: Path) -> Contents:
    contents = {}
    for path in sorted(folder.iterdir()):
        if path.is_dir():
            contents |= {f"{path.name}/{name}": value for name, value in run_contents(path).items()}
        else:
            contents[path.name] = path.read_bytes()
    return contents


def problem_of(name: str, out: Path) -> str | None:
    """How the two sides of a case differ, if they do. What only this checkout writes does not count."""
    for side in SIDES:
        if not (out / side / name / DONE).exists():
            return f"the side `{side}` has failed or not run"
    earlier = case_contents(out / "earlier" / name)
    now = case_contents(out / "now" / name)
    different = [key for key in earlier if earlier[key] != now.get(key)]
    if not different:
        return None
    return f"{len(different)} of {len(earlier)} differ, first {', '.join(different[:5])}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("earlier", type=Path, help="A checkout of the earlier release.")
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--side", choices=(*SIDES, "neither"), help="Run only this side. `neither` only compares.")
    parser.add_argument("--out", type=Path, default=ROOT / "runs/same-results", help="Holds both sides' results.")
    parsed = parser.parse_intermixed_args()
    names = list(CASES)
    if parsed.names:
        names = [name for name in names if name.startswith(tuple(parsed.names))]
    if not names:
        parser.error("No case starts with that. There are:\n" + "\n".join(CASES))
    out = parsed.out.resolve()
    out.mkdir(parents=True, exist_ok=True)

    def missing() -> list[str]:
        return [name for name in names if not (out / "earlier" / name / DONE).exists()]

    if parsed.side in (None, "earlier"):
        run_side("earlier", parsed.earlier, out, missing())
    if parsed.side == "earlier":
        return 1 if missing() else 0
    if parsed.side in (None, "now"):
        run_side("now", ROOT, out, names)

    problems = {name: problem_of(name, out) for name in names}
    for name, problem in problems.items():
        print(f"{name}: {problem or 'identical'}")
    identical = list(problems.values()).count(None)
    print(f"{identical} of {len(names)} cases are identical.")
    return 0 if identical == len(names) else 1


if __name__ == "__main__":
    sys.exit(main())
