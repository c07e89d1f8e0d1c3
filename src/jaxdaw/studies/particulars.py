"""Makes the tables that only some runs have: Atari's protocol and scores, and how a tandem's two learners compare."""

from collections.abc import Sequence

import numpy as np

from jaxdaw.envs.atari.games import protocol_of
from jaxdaw.errors import InputError
from jaxdaw.studies.markup import Markup, note, table, tag
from jaxdaw.studies.records import Record
from jaxdaw.studies.statistics import middle_mean
from jaxdaw.studies.tables import number

_TANDEM_NOTE = (
    "The share counts both final returns from the lowest that either had in that seed. "
    "Disagreement is how often their greedy actions differ. It and the values are of the last minibatches logged. "
    "All are means over seeds."
)


def atari_scores(records: Sequence[Record]) -> list[Markup]:
    """Makes the table for the runs of one task, which share one protocol. It is empty unless the task is Atari."""
    try:
        protocol = protocol_of(records[0].env, records[0].env_options)
    except InputError:
        # A run that never began may have any options.
        return []
    if not protocol:
        return []
    header = ("Run", "IQM, human-normalised", "Frames trained")
    lines = [(run.name, _percentage(_human_normalised(run)), f"{run.steps * protocol.repeat:,}") for run in records]
    explanation = note(f"Protocol: {protocol}. Random play scores 0%, and a human 100%.")
    return [tag("h3", "Atari"), explanation, table(header, lines, "scores")]


def tandem_gaps(records: Sequence[Record]) -> list[Markup]:
    """Makes the table for the runs that have a passive learner. It is empty if none has."""
    tandems = [run for run in records if "passive" in run.evaluations]
    if not tandems:
        return []
    header = ("Run", "Passive share of the score", "Disagreement", "Active Q-value", "Passive Q-value")
    lines = [
        (
            run.name,
            _percentage(_passive_share(run)),
            _percentage(run.latest.get("frac_diff_argmax")),
            number(run.latest.get("q_value_active")),
            number(run.latest.get("q_value_passive")),
        )
        for run in tandems
    ]
    return [tag("h3", "Tandem"), note(_TANDEM_NOTE), table(header, lines, "scores")]


def _passive_share(run: Record) -> float | None:
    """Returns the passive learner's gain as a share of the active one's, over the seeds in which that gained."""
    active = run.last.values
    passive = run.evaluations["passive"].values
    lowest = np.fmin.reduce(np.concatenate([active, passive]), initial=np.inf)
    active_gain = (active[-1:] - lowest).ravel()
    passive_gain = (passive[-1:] - lowest).ravel()
    counted = (active_gain > 0) & np.isfinite(passive_gain)
    if not counted.any():
        return None
    return float(np.mean(passive_gain[counted] / active_gain[counted]))


def _human_normalised(run: Record) -> float | None:
    if run.human_normalised is None:
        return None
    scores = list(run.scores(run.human_normalised).values())
    return middle_mean(scores) if scores else None


def _percentage(share: float | None) -> str:
    return "-" if share is None else f"{share:.0%}"
