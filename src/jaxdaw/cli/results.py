"""Played episodes as JSON, and the names of what was played."""

import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxdaw.settings.redaction import redacted

if TYPE_CHECKING:
    from jaxdaw import Comparison, Run
    from jaxdaw.core.steps import Episodes


def episodes_json(run: "Run", episodes: "Episodes") -> str:
    return json.dumps(_by_seed(run.seeds, episodes) | diverged_entry(run))


def diverged_entry(run: "Run") -> dict[str, list[int]]:
    return {"diverged_seeds": run.failed_seeds} if run.failed_seeds else {}


def comparison_json(comparison: "Comparison") -> str:
    from jaxdaw.studies.decisions.verdict import sentences

    runs = []
    for scenario, by_run in comparison.results.items():
        for run, episodes in by_run.items():
            runs.append({"scenario": scenario, "run": run, **_by_seed(comparison.seeds[run], episodes)})
    return json.dumps(
        {
            "env": comparison.env,
            "episodes": comparison.episodes,
            "scenarios": comparison.scenarios,
            "against": comparison.against,
            "notes": comparison.notes,
            "diverged_seeds": comparison.diverged,
            "verdict": " ".join(sentences(comparison)),
            "rows": comparison.rows(),
            "runs": runs,
        }
    )


def task_name(env: Any, options: Mapping[str, Any]) -> str:
    if not options:
        return str(env)
    listed = ", ".join(f"{name}={value}" for name, value in redacted(options).items())
    return f"{env} ({listed})"


def _by_seed(seeds: Sequence[int], episodes: "Episodes") -> dict[str, Any]:
    values: dict[str, Any] = {"seeds": seeds} | {name: rows.tolist() for name, rows in episodes._asdict().items()}
    if info := getattr(episodes, "info", None):
        # JSON has no NaN.
        values["info"] = {name: np.ma.masked_invalid(rows).tolist() for name, rows in info.items()}
    return values
