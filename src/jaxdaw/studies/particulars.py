"""A report's tables that only some runs have: Atari's protocol, and how a tandem's two learners compare."""

import contextlib
from collections.abc import Sequence

import numpy as np

from jaxdaw.envs.atari.games import protocol_of
from jaxdaw.errors import InputError
from jaxdaw.studies.markup import Markup, table, tag
from jaxdaw.studies.records import Record
from jaxdaw.studies.statistics import middle_mean
from jaxdaw.studies.tables import number

_TANDEM = (
    "The share counts both final returns from the lowest that either had in that seed. "
    "Disagreement is how often their greedy actions differ. It and the values are of the last minibatches logged. "
    "All are means over seeds."
)


def atari_scores(records: Sequence[Record]) -> list[Markup]:
    """`records` are of one task, and so of one protocol."""
    with contextlib.suppress(InputError):  # A run that never began may have any options.
        if protocol := protocol_of(records[0].env, records[0].env_options):
            lines = [(run.name, _share(_normalised(run)), f"{run.steps * protocol.repeat:,}") for run in records]
            note = f"Protocol: {protocol}. Random play scores 0%, and a human 100%."
            header = ("Run", "IQM, human-normalised", "Frames trained")
            return [tag("h3", "Atari"), tag("p", note, class_="note"), table(header, lines, "scores")]
    return []


def tandem_gaps(records: Sequence[Record]) -> list[Markup]:
    lines = [
        (
            run.name,
            _share(passive_share(run)),
            _share(run.latest.get("frac_diff_argmax")),
            *(number(run.latest.get(f"q_value_{role}")) for role in ("active", "passive")),
        )
        for run in records
        if "passive" in run.evaluations
    ]
    header = ("Run", "Passive share of the score", "Disagreement", "Active Q-value", "Passive Q-value")
    return [tag("h3", "Tandem"), tag("p", _TANDEM, class_="note"), table(header, lines, "scores")] if lines else []


def passive_share(run: Record) -> float | None:
    """A seed whose active learner ended at its lowest has none."""
    active, passive = run.evaluations[""].values, run.evaluations["passive"].values
    lowest = np.fmin.reduce(np.concatenate([active, passive]), initial=np.inf)
    gains = [(own[-1:] - lowest).ravel() for own in (passive, active)]
    counted = (gains[1] > 0) & np.isfinite(gains[0])
    return float(np.mean(gains[0][counted] / gains[1][counted])) if counted.any() else None


def _normalised(run: Record) -> float | None:
    scores = list(run.scores(run.human_normalised).values()) if run.human_normalised else []
    return middle_mean(scores) if scores else None


def _share(value: float | None) -> str:
    return "-" if value is None else f"{value:.0%}"
