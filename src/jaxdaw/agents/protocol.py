"""What the run loop asks of an agent. An agent never steps an environment and does no I/O."""

import importlib
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol, runtime_checkable

from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, Shaped

from jaxdaw.core.clock import Clock
from jaxdaw.core.outputs import MAIN_POLICY as MAIN_POLICY
from jaxdaw.core.outputs import Evidence, Iteration, Outputs, Tables
from jaxdaw.core.spaces import Spaces
from jaxdaw.core.steps import Percept, Transition
from jaxdaw.settings.agents import AgentSettings

Metrics = dict[str, Float[Array, ""]]


class Status(NamedTuple):
    gauges: Metrics
    """Logged as they stand at each row, where metrics are means since the last one."""
    warnings: dict[str, Bool[Array, ""]]
    """Each message is given once, when its flag is first true."""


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
    `learns_at` says so. Floats and periods in the settings may be tracers. A state's `replay`, if it has one, may
    be left out of checkpoints.
    """

    metrics: tuple[str, ...]
    """The names that `learn` reports. One is `loss`: a seed fails when that is not finite."""

    def init(self, key: PRNGKeyArray) -> Any: ...

    def act(self, state: Any, percept: Percept, clock: Clock, key: PRNGKeyArray) -> tuple[Any, Array]: ...

    def observe(self, state: Any, transitions: Transition, clock: Clock) -> Any:
        """`clock` has not yet counted these transitions."""
        ...

    def learn(self, state: Any, clock: Clock, key: PRNGKeyArray) -> tuple[Any, Metrics]:
        """A seed that has nothing to learn from yet reports zeros, and a false `ready` beside them."""
        ...

    def learns_at(self, clock: Clock) -> Bool[Array, ""]:
        """Whether to learn at this tick."""
        ...

    def restarts_at(self, clock: Clock) -> Bool[Array, ""] | bool:
        """Whether to truncate the episodes in flight at this tick."""
        ...

    def warmup_ticks(self) -> Any:
        """Ticks to collect before the agent can learn."""
        ...

    def budget(self, clock: Clock) -> tuple[int, int]:
        """The clock's ticks rounded up to whole updates, and the most updates that they can hold."""
        ...

    def working_bytes(self) -> int:
        """Roughly the memory that learning needs beyond the state, where that can be large."""
        ...

    def updates(self, state: Any) -> Int[Array, ""]:
        """Optimiser steps so far."""
        ...

    def policies(self, state: Any) -> dict[str, Policy]:
        """The agent's policies by name, its main one under `MAIN_POLICY`. All are evaluated and saved."""
        ...

    def outputs(self, evidence: Evidence) -> Outputs: ...


@runtime_checkable
class Staged(Protocol):
    """An agent whose stages are joined by work that cannot be compiled. Its tick says which stage it is in."""

    def hand_overs(self, clock: Clock) -> list[int]:
        """The ticks at which the loop calls `hand_over`. Only the clock's horizon matters."""
        ...

    def hand_over(self, state: Any, clock: Clock) -> Any:
        """Runs on the host, on one seed's state, and keeps its shapes."""
        ...


@runtime_checkable
class Monitored(Protocol):
    """An agent with more to log than the metrics of its updates."""

    def status(self, state: Any, clock: Clock) -> Status: ...

    def measurements(self, evidence: Evidence) -> Tables:
        """Called on the host after each evaluation."""
        ...


@runtime_checkable
class Tabulated(Protocol):
    """An agent that writes `results.csv`. It is also evaluated before it has trained."""

    metrics: tuple[str, ...]

    def results(self, iteration: Iteration) -> dict[str, float | None]:
        """One row, which must have the column `iteration`."""
        ...


def build_agent(settings: AgentSettings, spaces: Spaces, parts: Mapping[str, Any]) -> Agent:
    module, _, name = settings.implementation.partition(":")
    return getattr(importlib.import_module(module), name)(settings, spaces, parts)
