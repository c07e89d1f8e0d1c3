"""The hook through which agents and environments show their own results."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float, UInt8

from jaxdaw.core.clock import Clock

Picture = UInt8[np.ndarray, "height width 3"]
Outputs = dict[str, float | str | Picture | None]
"""Numbers go in the summary and the closing table. Pictures and text become files, with the name's suffix."""

MAIN_POLICY = "main"


def column_of(name: str, policy: str) -> str:
    """The name of a figure about one of an agent's policies."""
    return name if policy == MAIN_POLICY else f"{name}_{policy}"


@dataclass(frozen=True)
class Evidence:
    """What is known about one seed's policies just after an evaluation."""

    policies: Mapping[str, Any]
    clock: Clock
    episodes: int
    """How many were played in each evaluation."""
    evaluations: Sequence[dict[str, float]]
    """This seed's rows of `evaluations.csv`, oldest first."""
    play: Callable[[], list[Any]]
    """Plays a greedy episode of the main policy, and returns its observations from first to last."""
    score_actions: Callable[[Sequence[Any]], Float[np.ndarray, "observations actions"]]
    """The policy's Q-values or logits at raw observations."""
    final: bool
