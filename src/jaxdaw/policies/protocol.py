"""What a trained policy has, beyond being a `Player`, so that it can be saved and exported."""

from typing import Any, Protocol

from jaxtyping import Array, Float, PRNGKeyArray, Shaped

from jaxdaw.core.hooks import implements
from jaxdaw.core.spaces import Spaces
from jaxdaw.core.steps import Percept
from jaxdaw.networks.trees.plain import Forest


class Policy(Protocol):
    """A pytree with all that acting needs. Evaluation, loading and watching use nothing else."""

    def blank_memory(self, batch: int) -> Any:
        """What it remembers at the start of `batch` episodes, or `None` if it has no memory."""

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


class ScoresWithMemory(Protocol):
    def scores_with_memory(self, memory: Any, percept: Percept) -> Float[Array, "batch outputs"]:
        """The scores in the middle of an episode. `Policy.scores` takes each step for an episode's first."""
        ...


def reads_reward(policy: Any) -> bool:
    return implements(policy, ReadsReward) and policy.reads_reward


def info_read(policy: Any) -> tuple[str, ...]:
    """The entries of `info` that a loaded or exported policy must be given at each step, as it would a reward."""
    return getattr(policy, "info_read", ())


def forest_in(policy: Any, spaces: Spaces) -> Forest | None:
    return policy.forest(spaces) if implements(policy, HasForest) else None


def scores_given(policy: Policy, memory: Any, percept: Percept) -> Float[Array, "batch outputs"] | None:
    """The scores behind the policy's next action, or `None` if it does not show them."""
    if memory is None:
        return policy.scores(percept) if hasattr(policy, "scores") else None
    if implements(policy, ScoresWithMemory):
        return policy.scores_with_memory(memory, percept)
    return None
