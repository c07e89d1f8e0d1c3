"""What evaluation, loading, watching and exporting ask of a policy."""

from typing import Any, Protocol

from jaxtyping import Array, Float, PRNGKeyArray, Shaped

from jaxdaw.core.spaces import Spaces
from jaxdaw.core.steps import Percept
from jaxdaw.networks.trees.plain import Forest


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


class ReadsReward(Protocol):
    reads_reward: bool
    """If true, a loaded or exported policy must be given each reward."""


class HasForest(Protocol):
    def forest(self, spaces: Spaces) -> Forest | None:
        """The policy as plain trees, if that is what it is."""
