"""What the run loop asks of an agent. An agent never steps an environment and does no I/O."""

import importlib
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol, runtime_checkable

from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, Shaped

from jaxdaw.agents.pace import Pace
from jaxdaw.core.clock import Clock
from jaxdaw.core.outputs import MAIN_POLICY as MAIN_POLICY
from jaxdaw.core.outputs import Iteration
from jaxdaw.core.spaces import Spaces
from jaxdaw.core.steps import Percept, Transition
from jaxdaw.networks.precision import at_full_precision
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

    On each tick the loop calls `act`, steps the environments, calls `observe`, and calls `learn` if the `pace` says
    so. Floats and periods in the settings may be tracers. A state's `replay`, if it has one, may be left out of
    checkpoints. An agent may also have any of these:

    - `check(clock)`: refuses a budget that does not suit it.
    - `working_bytes()`: roughly the memory that learning needs beyond the state.
    - `status(state, clock)`: a `Status`.
    - `measurements(evidence)`: `Tables`, on the host after each evaluation.
    - `outputs(evidence)`: its own `Outputs`.
    """

    @property
    def metrics(self) -> tuple[str, ...]:
        """The names that `learn` reports. One is `loss`: a seed fails when that is not finite."""
        ...

    @property
    def pace(self) -> Pace: ...

    def init(self, key: PRNGKeyArray) -> Any: ...

    def act(self, state: Any, percept: Percept, clock: Clock, key: PRNGKeyArray) -> tuple[Any, Array]: ...

    def observe(self, state: Any, transitions: Transition, clock: Clock) -> Any:
        """`clock` has not yet counted these transitions."""
        ...

    def learn(self, state: Any, clock: Clock, key: PRNGKeyArray) -> tuple[Any, Metrics]:
        """A seed that has nothing to learn from yet reports zeros, and a false `ready` beside them."""
        ...

    def updates(self, state: Any) -> Int[Array, ""]:
        """Optimiser steps so far."""
        ...

    def policies(self, state: Any) -> dict[str, Policy]:
        """The agent's policies by name, its main one under `MAIN_POLICY`. All are evaluated and saved."""
        ...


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
class Tabulated(Protocol):
    """An agent that writes `results.csv`. It is also evaluated before it has trained."""

    metrics: tuple[str, ...]

    def results(self, iteration: Iteration) -> dict[str, float | None]:
        """One row, which must have the column `iteration`."""
        ...


def build_agent(settings: AgentSettings, spaces: Spaces, parts: Mapping[str, Any]) -> Agent:
    module, _, name = settings.implementation.partition(":")
    return getattr(importlib.import_module(module), name)(settings, spaces, parts)


def ask(owner: Any, member: str, *arguments: Any) -> Any:
    """The answer of an optional method of an agent or environment, or `None` if it has none."""
    return getattr(owner, member)(*arguments) if hasattr(owner, member) else None


def policies_of(agent: Agent, state: Any) -> dict[str, Policy]:
    """The policies as they are evaluated, saved and exported: in float32, however they were trained."""
    return at_full_precision(agent.policies(state))
