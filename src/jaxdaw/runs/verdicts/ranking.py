"""What a run's verdicts say together, for whatever ranks or recommends runs. It needs no JAX."""

from collections.abc import Sequence

from jaxdaw.runs.verdicts.verdict import Answer, Verdict

_BEST_FIRST: tuple[Answer, ...] = ("better", "cannot tell", "worse")


def joint_answer(verdicts: Sequence[Verdict]) -> Answer | None:
    """The least favourable one, since any seed may be the one that ships. `None` if there is no verdict."""
    return _BEST_FIRST[max(_BEST_FIRST.index(each.answer) for each in verdicts)] if verdicts else None


def rank_of(verdicts: Sequence[Verdict]) -> int:
    """Lower is better. A run that has no verdict ranks as one of which the log cannot tell."""
    return _BEST_FIRST.index(joint_answer(verdicts) or "cannot tell")
