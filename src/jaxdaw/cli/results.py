"""Played episodes as JSON, and the names of what was played."""

import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxdaw.runs.verdicts.verdict import Verdict
from jaxdaw.settings.redaction import redacted

if TYPE_CHECKING:
    from jaxdaw import Comparison, Run, Stress
    from jaxdaw.runs.evaluation.results import EpisodesWithInfo


def episodes_json(run: "Run", episodes: "EpisodesWithInfo", verdicts: Sequence[Verdict]) -> str:
    return json.dumps(_by_seed(run.seeds, episodes) | verdicts_entry(verdicts) | diverged_entry(run))


def verdicts_entry(verdicts: Sequence[Verdict]) -> dict[str, list[dict[str, Any]]]:
    return {"verdicts": [each.as_dict() for each in verdicts]} if verdicts else {}


def diverged_entry(run: "Run") -> dict[str, list[int]]:
    return {"diverged_seeds": run.failed_seeds} if run.failed_seeds else {}


def comparison_json(comparison: "Comparison") -> str:
    from jaxdaw.studies.decisions.decision import decisions
    from jaxdaw.studies.decisions.verdict import sentences

    runs = []
    for scenario, by_run in comparison.results.items():
        for run, episodes in by_run.items():
            played = _by_seed(comparison.seeds[run], episodes) | verdicts_entry(comparison.verdicts.get(run, ()))
            runs.append({"scenario": scenario, "run": run, **played})
    return json.dumps(
        {
            "env": comparison.env,
            "episodes": comparison.episodes,
            "scenarios": comparison.scenarios,
            "held_out": comparison.held_out,
            "against": comparison.against,
            "notes": comparison.notes,
            "diverged_seeds": comparison.diverged,
            "decisions": [decision._asdict() for decision in decisions(comparison)],
            "verdict": " ".join(sentences(comparison)),
            "rows": comparison.rows(),
            "runs": runs,
        }
    )


def stress_json(stress: "Stress") -> str:
    from jaxdaw.studies.stress.wording import paragraphs

    (verdict,), *details = paragraphs(stress)
    return json.dumps(
        {
            "run": stress.run,
            "against": stress.against,
            "episodes": stress.episodes,
            "notes": stress.notes,
            "verdict": verdict,
            "details": details,
            "finds": [_named(place) for place in stress.finds],
            "unconfirmed": [_named(place) for place in stress.places if not place.is_find],
        }
    )


def _named(value: Any) -> Any:
    """JSON would write a named tuple as a list."""
    entries = value._asdict() if hasattr(value, "_asdict") else value
    return {name: _named(entry) for name, entry in entries.items()} if isinstance(entries, dict) else value


def task_name(env: Any, options: Mapping[str, Any]) -> str:
    if not options:
        return str(env)
    listed = ", ".join(f"{name}={value}" for name, value in redacted(options).items())
    return f"{env} ({listed})"


def _by_seed(seeds: Sequence[int], episodes: "EpisodesWithInfo") -> dict[str, Any]:
    values: dict[str, Any] = {"seeds": seeds} | {name: rows.tolist() for name, rows in episodes._asdict().items()}
    if episodes.info:
        # JSON has no NaN.
        values["info"] = {name: np.ma.masked_invalid(rows).tolist() for name, rows in episodes.info.items()}
    if episodes.excess_by_limit:
        values["limits"] = episodes.limits
        values["excess"] = {limit: rows.tolist() for limit, rows in episodes.excess_by_limit.items()}
    if episodes.handed_over is not None:
        values["handed_over"] = episodes.handed_over.tolist()
    return values
