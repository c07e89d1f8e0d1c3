"""What a run's summary says of its limits, and the words for a run that found no policy which keeps them."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from jaxdaw.core.limits.evidence import LIMIT_FIGURES, limit_column
from jaxdaw.errors import RunWarning, printable


def limits_summary(
    texts: Sequence[str], seeds: Sequence[int], final: Callable[[str], list[float | None]]
) -> dict[str, Any]:
    """`final` gives a column of the main policies' final evaluation, by seed."""
    limits = {
        text: {figure: final(limit_column(index, figure)) for figure in LIMIT_FIGURES}
        for index, text in enumerate(texts)
    }
    shares = zip(*(figures["broken_share"] for figures in limits.values()), strict=True)
    return {"limits": limits, "breaking_seeds": [seed for seed, own in zip(seeds, shares, strict=True) if any(own)]}


def warn_if_broken(summary: Mapping[str, Any]) -> None:
    if none_holds(summary):
        seeds = ", ".join(map(str, summary["breaking_seeds"]))
        message = f"The main policy breaks a limit for these seeds: {seeds}. The summary's `limits` has the figures."
        warnings.warn(message, RunWarning, stacklevel=3)


def none_holds(summary: Mapping[str, Any]) -> str | None:
    """Says which limits a finished run's policies break, if they break any."""
    if not (summary.get("finished") and summary.get("breaking_seeds")):
        return None
    sentences = ["No policy was found that keeps the limits."]
    if len(summary["breaking_seeds"]) < len(summary["seeds"]):
        sentences = ["Not every seed found a policy that keeps the limits."]
    for text, figures in summary["limits"].items():
        for seed, share, worst in zip(summary["seeds"], figures["broken_share"], figures["worst_excess"], strict=True):
            if share:
                sentences.append(
                    f"Seed {seed} breaks {printable(text)} in {100 * share:.3g}% of its episodes, by up to {worst:.3g}."
                )
    return " ".join([*sentences, "Search for longer, or check that any policy can keep them."])
