"""Settings name their implementations and import no JAX, so that help and typos answer at once."""

from typing import ClassVar

from jaxdaw import setting, settings_class


@settings_class
class QTable:
    """Q-learning with a table."""

    name: ClassVar[str] = "q-table"
    implementation: ClassVar[str] = "jaxdaw_plugin.q_table:QTableAgent"

    envs: int = setting(1, "Parallel copies of the environment.", at_least=1)
    gamma: float = setting(0.9, "The discount.", at_least=0, at_most=1)
    step_size: float = setting(0.5, "The share of an error that an update removes.", above=0, at_most=1)


@settings_class
class Traces:
    """Running means of the input, each over its own span."""

    kind: ClassVar[str] = "traces"
    implementation: ClassVar[str] = "jaxdaw_plugin.traces:TraceMemory"

    longest_span: int = setting(100, "The first spans run from 2 steps to this many.", at_least=2)


@settings_class
class Categorical:
    """C51, which learns the chances of a fixed set of returns."""

    kind: ClassVar[str] = "categorical"
    implementation: ClassVar[str] = "jaxdaw_plugin.categorical:CategoricalLoss"

    atoms: int = setting(51, "The returns that each action has a chance of.", at_least=2)
    limit: float = setting(30.0, "The atoms run from minus this to this, in normalised rewards.", above=0)
