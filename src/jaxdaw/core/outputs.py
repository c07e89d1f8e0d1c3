"""The hook through which agents and environments show their own results."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float, UInt8

Picture = UInt8[np.ndarray, "height width 3"]
Outputs = dict[str, float | str | Picture]
"""Numbers go in the summary and the closing table. Pictures and text become files, with the name's suffix."""


@dataclass(frozen=True)
class Evidence:
    """What is known about one seed's policy just after an evaluation."""

    policy: Any
    evaluations: Sequence[dict[str, float]]
    """This seed's rows of `evaluations.csv`, oldest first."""
    play: Callable[[], list[Any]]
    """Plays a greedy episode, and returns its observations from first to last."""
    score_actions: Callable[[Sequence[Any]], Float[np.ndarray, "observations actions"]]
    """The policy's Q-values or logits at raw observations."""
    final: bool
