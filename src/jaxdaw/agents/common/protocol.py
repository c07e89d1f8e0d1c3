"""What the run loop asks of an agent. An agent never steps an environment and does no I/O."""

import inspect
import pkgutil
from collections.abc import Mapping
from typing import Any, Protocol

from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxdaw.agents.common.mode import FROM_SCRATCH, RunMode
from jaxdaw.agents.common.pace import Pace
from jaxdaw.core.clock import Clock
from jaxdaw.core.normalisation import ignoring_constants
from jaxdaw.core.spaces import Spaces
from jaxdaw.core.steps import Percept, Transition
from jaxdaw.networks.precision import at_full_precision
from jaxdaw.policies.protocol import Policy
from jaxdaw.settings.agents import AgentSettings, traits

Metrics = dict[str, Float[Array, ""]]


class Agent(Protocol):
    """Pure functions over one seed's state, built as `Agent(settings, spaces, parts)`.

    On each tick the loop calls `act`, steps the environments, calls `observe`, and calls `learn` if the `pace` says
    so. Floats and periods in the settings may be tracers. An agent may also follow any of `ReportsStatus`,
    `ChecksBudget`, `ChecksRewards`, `NeedsWorkingMemory`, `HasOptionalState`, `Measures`, `HasOutputs`, `Tabulated`,
    `Staged`, `TrainsPoliciesLate`, `ChoosesEpisodes`, `SharesLuck`, `CollectsRollouts`, `LearnsFromData` and
    `FineTunes`.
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
        """The agent's policies by name, its main one under `main`. All are evaluated and saved."""
        ...


def build_agent(
    settings: AgentSettings, spaces: Spaces, parts: Mapping[str, Any], mode: RunMode = FROM_SCRATCH
) -> Agent:
    """`parts` are the Python objects that the user gave in place of the agent's own."""
    implementation = settings.implementation
    if mode.offline:
        implementation = traits(settings).offline_implementation or implementation
    constructor = pkgutil.resolve_name(implementation)
    if "mode" in inspect.signature(constructor).parameters:
        return constructor(settings, spaces, parts, mode=mode)
    return constructor(settings, spaces, parts)


def policies_of(agent: Agent, state: Any) -> dict[str, Policy]:
    """The policies as they are evaluated, saved and exported: in float32, and blind to features that never varied."""
    return ignoring_constants(at_full_precision(agent.policies(state)))
