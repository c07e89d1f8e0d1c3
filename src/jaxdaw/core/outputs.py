"""The hook through which agents and environments show their own results."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from jaxtyping import Float, UInt8

from jaxdaw.core.clock import Clock
from jaxdaw.core.spaces import Spaces
from jaxdaw.core.steps import Episodes, Percept

Picture = UInt8[np.ndarray, "height width 3"]
Outputs = dict[str, float | str | Picture | None]
"""Numbers go in the summary and the closing table. Pictures and text become files, with the name's suffix."""
Tables = dict[str, list[dict[str, float]]]
"""Rows to add to CSV files, by the files' names."""

MAIN_POLICY = "main"
BEST_POLICY = "best"
LAST_POLICY = "last"
ALONE_POLICY = "alone"
"""The main policy without its fallback."""


def column_of(name: str, policy: str) -> str:
    """Returns the name that the figure `name` has in logs and summaries, when it is about `policy`."""
    return name if policy == MAIN_POLICY else f"{name}_{policy}"


class Trial(NamedTuple):
    """The episodes of one policy's evaluation, and the time that they took."""

    episodes: Episodes
    seconds: float


@dataclass(frozen=True)
class Iteration:
    """One seed's training from an evaluation to the next, and that next evaluation. Iteration 0 has no training."""

    number: int
    step: int
    training: Mapping[str, float | None]
    """`episodes`, their mean `episode_return`, and the means of the agent's metrics over its updates."""
    steps_per_second: float | None
    trials: Mapping[str, Trial]


@dataclass(frozen=True)
class EvalContext:
    """What is known about one seed's policies just after an evaluation."""

    policies: Mapping[str, Any]
    clock: Clock
    episodes: int
    """The number of episodes in each evaluation."""
    evaluations: Sequence[dict[str, float]]
    """This seed's rows of `evaluations.csv`, oldest first."""
    spaces: Spaces
    """The agent's, with any added features, as are the `policies` and the `percepts`."""
    percepts: Callable[[int], list[Percept]]
    """Plays a greedy episode of the main policy for at most so many steps, and returns all that it perceived."""
    table: Callable[[str], list[dict[str, Any]]]
    """This seed's rows so far in one of the agent's tables."""
    score_actions: Callable[[Sequence[Any]], Float[np.ndarray, "observations actions"]]
    """The policy's Q-values or logits at raw observations."""
    final: bool
    evaluate: Callable[[Any, int], Episodes] | None = None
    """Plays a policy greedily for so many episodes, which are the same for each policy."""

    def play(self) -> list[Any]:
        """Returns the raw observations of a greedy episode, from first to last."""
        own = self.spaces.own
        return [own.nest(percept.observation[: len(own.observation)]) for percept in self.percepts(sys.maxsize)]


class HasOutputs(Protocol):
    def outputs(self, context: EvalContext, /) -> Outputs:
        """Returns an agent's or a JAX environment's own numbers, text and pictures about a policy."""
        ...
