"""Holds a policy that must match its teacher against the teacher itself, since the search met only an imitation."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxdaw.core.limits import excess_of
from jaxdaw.core.steps import Episodes

LEAD = "lead_over_teacher"
BEHIND = "behind_teacher"

_STANDARD_ERRORS = 2
# Rounding alone may cost this share of the teacher's return.
_ROUNDING_SHARE = 0.001


def lead_figures(pupil: Episodes, teacher: Episodes) -> dict[str, Any]:
    """Both have played the same episodes. A teacher that breaks limits more often is no rival."""
    teacher_returns = np.ravel(teacher.returns).astype(float)
    leads = np.ravel(pupil.returns) - teacher_returns
    noise = _STANDARD_ERRORS * leads.std(ddof=1) / np.sqrt(len(leads))
    is_behind = -leads.mean() > max(noise, _ROUNDING_SHARE * abs(teacher_returns.mean()))
    is_rival = np.sum(excess_of(teacher) > 0) <= np.sum(excess_of(pupil) > 0)
    return {LEAD: float(leads.mean()), BEHIND: bool(is_behind and is_rival)}


def teacher_wins(summary: Mapping[str, Any]) -> str | None:
    """Says which seeds of a finished run are behind their teacher, if any are."""
    if not any(summary.get(BEHIND, ())):
        return None
    seeds = zip(summary["seeds"], summary[LEAD], summary[BEHIND], strict=True)
    sentences = [f"Seed {seed} is behind its teacher by {-lead:.3g}." for seed, lead, is_behind in seeds if is_behind]
    advice = "Keep the teacher, or search again with more steps, --agent.tolerance 0, or a higher --agent.max-numbers."
    return " ".join([*sentences, advice])
