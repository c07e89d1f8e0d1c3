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
    "The share counts both mean final returns from the lowest mean that either had. It is left out unless the active "
    "learner has gained at least half of the range of those means. "
    "Disagreement is how often their greedy actions differ. It and the values are of the last minibatches logged. "
    "All are means over the seeds that did not diverge."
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
    """Returns the passive learner's mean gain as a share of the active one's, if that gained enough to divide by."""
    returns = np.stack([run.last.values, run.evaluations["passive"].values])
    scored_seeds = np.isfinite(returns[:, -1:]).all(axis=(0, 1))
    if returns.size == 0 or not scored_seeds.any():
        return None
    means = returns[:, :, scored_seeds].mean(axis=2)
    gains = means - np.nanmin(means)
    active_gain, passive_gain = gains[:, -1]
    if active_gain <= np.nanmax(gains) / 2:
        return None
    return float(passive_gain / active_gain)


def _human_normalised(run: Record) -> float | None:
    if run.human_normalised is None or not run.scores(run.human_normalised):
        return None
    return middle_mean(list(run.counted_scores(0, run.human_normalised).values()))


def _percentage(share: float | None) -> str:
    return "-" if share is None else f"{share:.0%}"
