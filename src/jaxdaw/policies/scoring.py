"""The scores behind an action in the middle of an episode, where `Policy.scores` takes each step for a first."""

from typing import Any

from jaxtyping import Array, Float

from jaxdaw.core.steps import Percept
from jaxdaw.policies.actor import ActorPolicy
from jaxdaw.policies.protocol import Policy
from jaxdaw.policies.recurrent import RecurrentQPolicy


def scores_given(policy: Policy, memory: Any, percept: Percept) -> Float[Array, "batch outputs"] | None:
    """`None` for a policy of another package that has no scores, or a memory that they would ignore."""
    if memory is None:
        return policy.scores(percept) if hasattr(policy, "scores") else None
    if not isinstance(policy, ActorPolicy | RecurrentQPolicy):
        return None
    outputs = memory.step(policy.network, policy.normaliser, percept)[1]
    return outputs.mean(axis=1) if isinstance(policy, RecurrentQPolicy) else outputs
