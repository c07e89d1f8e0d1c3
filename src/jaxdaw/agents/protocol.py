"""What the run loop asks of an agent. An agent never steps an environment and does no I/O."""

import importlib
from collections.abc import Mapping
from typing import Any, Protocol

from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, Shaped

from jaxdaw.core.clock import Clock
from jaxdaw.core.outputs import Evidence, Outputs
from jaxdaw.core.spaces import Spaces
from jaxdaw.core.steps import Percept, Transition
from jaxdaw.settings.agents import AgentSettings

Metrics = dict[str, Float[Array, ""]]


class Policy(Protocol):
    """A pytree with all that acting needs. Evaluation, loading and watching use nothing else."""

    def blank_memory(self, batch: int) -> Any: ...

    def __call__(
        self, memory: Any, percept: Percept, key: PRNGKeyArray | None
    ) -> tuple[Any, Shaped[Array, "batch size"]]:
        """Acts on a batch: greedily without a key, and with its own randomness with one."""
        ...

    def scores(self, percept: Percept) -> Float[Array, "batch outputs"]:
        """What the greedy action is read from, such as Q-values or logits."""
        ...


class Agent(Protocol):
    """Pure functions over one seed's state, built as `Agent(settings, spaces, parts)`.

    On each tick the loop calls `act`, steps the environments, calls `observe`, and calls `learn` if
    `learns_at` says so. Floats and periods in the settings may be tracers.
    """

    metrics: tuple[str, ...]
    """The names that `learn` reports. One is `loss`: a seed fails when that is not finite."""

    def init(self, key: PRNGKeyArray) -> Any: ...

    def act(self, state: Any, percept: Percept, clock: Clock, key: PRNGKeyArray) -> tuple[Any, Array]: ...

    def observe(self, state: Any, transitions: Transition, clock: Clock) -> Any:
        """`clock` has not yet counted these transitions."""
        ...

    def learn(self, state: Any, clock: Clock, key: PRNGKeyArray) -> tuple[Any, Metrics]: ...

    def learns_at(self, tick: Int[Array, ""]) -> Bool[Array, ""]:
        """Whether to learn once `tick` ticks are complete."""
        ...

    def restarts_at(self, tick: Int[Array, ""]) -> Bool[Array, ""] | bool:
        """Whether to truncate the episodes in flight once `tick` ticks are complete."""
        ...

    def warmup_ticks(self) -> Any:
        """Ticks to collect before the agent can learn."""
        ...

    def budget(self, ticks: int) -> tuple[int, int]:
        """`ticks` rounded up to whole updates, and the most updates that they can hold."""
        ...

    def updates(self, state: Any) -> Int[Array, ""]:
        """Optimiser steps so far."""
        ...

    def policies(self, state: Any) -> dict[str, Policy]:
        """The agent's policies by name, its main one under `MAIN_POLICY`."""
        ...

    def outputs(self, evidence: Evidence) -> Outputs: ...


MAIN_POLICY = "main"


def build_agent(settings: AgentSettings, spaces: Spaces, parts: Mapping[str, Any]) -> Agent:
    module, _, name = settings.implementation.partition(":")
    return getattr(importlib.import_module(module), name)(settings, spaces, parts)
