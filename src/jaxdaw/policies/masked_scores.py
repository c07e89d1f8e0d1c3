"""A policy's scores as a user is shown them, in which a forbidden choice scores minus infinity."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxdaw.core.distributions import components, usable
from jaxdaw.core.spaces import Choices, Space
from jaxdaw.policies.protocol import Policy
from jaxdaw.policies.q_policy import JointActions


def masked_scores(
    policy: Policy, space: Space, scores: Float[Array, "batch outputs"], mask: Bool[Array, "batch choices"] | None
) -> Float[Array, "batch outputs"]:
    """Another package's scores stay as they are, unless it has one for each choice."""
    if mask is None or not isinstance(space, Choices):
        return scores
    joint = getattr(policy, "actions", None)
    if isinstance(joint, JointActions):
        allowed = joint.allowed(mask)
    else:
        allowed = jnp.concatenate([usable(piece) for piece in components(mask, space.sizes)], axis=1)
    assert allowed is not None
    return jnp.where(allowed, scores, -jnp.inf) if allowed.shape == scores.shape else scores
