"""Sets the verdicts on the true plants' policies beside their truths. The policies are those of `run_simulators.py`.

It reads a request as JSON, and prints the figures as JSON. `benchmarks/verdicts.py` runs it in target-gym's
environment. A case that is already in the folder is used again.
"""

import functools
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from run_simulators import from_log
from true_plants import FURTHER, MANUAL_SHARES, true_plant
from true_plants.disasters import FAULTS, Faulty
from true_plants.historian import write_log
from true_plants.truth import Truth, truths_of_players

import jaxdaw
from jaxdaw.cli.process import prepare_jax
from jaxdaw.core.outputs import MAIN_POLICY
from jaxdaw.runs.verdicts.judging import Court

Case = dict[str, Any]
MOST_MANUAL = max(MANUAL_SHARES)
LEEWAY = 0.002
AUTOMATIC = ("cold_store", "water_tower", "cstr", "hvac", "boiler_drum", *FURTHER)
"""The plants that are also logged with no manual operation."""


def case(kind: str, seed: int, verdict: jaxdaw.Verdict, truth: dict[str, float]) -> Case:
    judged = {name: round(getattr(verdict, name), 4) for name in ("saving", "low", "high", "outside_log")}
    reasons = [reason.split(":")[0].split(",")[0][:40] for reason in verdict.reasons]
    true = {name: round(truth[name], 5) for name in Truth._fields}
    return {"kind": kind, "seed": seed, "answer": verdict.answer, "reasons": reasons, **judged, "true": true}


def kept(path: Path, make: Callable[[], list[Case]]) -> list[Case]:
    if not path.exists():
        path.write_text(json.dumps(make()))
    return json.loads(path.read_text())


def searched(name: str, share: float, seed: int, home: Path) -> list[Case]:
    truth = from_log(name, share, seed, home)
    (verdict,) = jaxdaw.load(home / f"{share}-{seed}" / "run").verdict()
    return [case(str(share), seed, verdict, truth)]


def planted(name: str, seed: int, home: Path) -> list[Case]:
    """The faults are planted in the policy from the log with the most manual operation, where verdicts are boldest."""
    folder = home / f"{MOST_MANUAL}-{seed}"
    run = jaxdaw.load(folder / "run")
    court = Court(folder / "simulator")
    record = court.hearing.panel.record
    deviations = np.pad(record.states.std(axis=0), (0, record.disturbances.shape[1] + 1))
    player = run.contents.player(seed, MAIN_POLICY, seed)
    spaces = run.contents.spaces
    faulty = [Faulty.of(player, fault, deviations, spaces.action) for fault in FAULTS.values()]
    truths = truths_of_players(run, faulty, true_plant(name), home / "rule")
    verdicts = [court.hearing.verdict(court.hearing.hear(each, spaces), court.inferred) for each in faulty]
    cases = zip(FAULTS, verdicts, truths, strict=True)
    return [case("planted", seed, verdict, truth._asdict()) | {"fault": fault} for fault, verdict, truth in cases]


def on_automatic_log(name: str, seed: int, home: Path) -> list[Case]:
    """Judges a policy on a log with no manual operation."""
    truth = from_log(name, MOST_MANUAL, seed, home)
    path = write_log(true_plant(name), 0, seed, home / f"automatic-{seed}")
    (verdict,) = jaxdaw.load(home / f"{MOST_MANUAL}-{seed}" / "run").verdict(path)
    return [case("automatic", seed, verdict, truth)]


def jobs(name: str, seeds: dict[str, list[int]], home: Path) -> dict[str, Callable[[], list[Case]]]:
    found = {
        f"{share}-{seed}": functools.partial(searched, name, float(share), seed, home)
        for share, own in seeds.items()
        for seed in own
    }
    first = seeds[str(MOST_MANUAL)][0]
    found["planted"] = functools.partial(planted, name, first, home)
    if name in AUTOMATIC:
        found["automatic"] = functools.partial(on_automatic_log, name, first, home)
    return found


def cases_of(plant: str, seeds: dict[str, list[int]], home: Path) -> list[Case]:
    home.mkdir(parents=True, exist_ok=True)
    by_job = [kept(home / f"verdicts-{job}.json", make) for job, make in jobs(plant, seeds, home).items()]
    return [each | _worth(each["true"]) | {"plant": plant} for cases in by_job for each in cases]


def measure(seeds: dict[str, dict[str, list[int]]], folder: str) -> dict[str, Any]:
    """`seeds` has those of each plant, for each share in manual."""
    cases = [each for plant, own in seeds.items() for each in cases_of(plant, own, Path(folder, plant))]
    return {"seeds": seeds, "cases": cases}


def _worth(truth: dict[str, float]) -> dict[str, bool]:
    """A policy is worse if it costs more than the rule, or is outside the limits at 0.2% of the steps more."""
    is_worse = truth["saving"] < 0 or truth["inside"] < truth["rule_inside"] - LEEWAY
    return {"is_worse": is_worse, "is_clearly_better": truth["saving"] >= 0.05 and not is_worse}


if __name__ == "__main__":
    prepare_jax()
    print(json.dumps(measure(**json.load(sys.stdin))))
