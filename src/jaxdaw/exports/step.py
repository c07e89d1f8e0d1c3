"""The JAX function that ONNX and C are written from: one greedy step of a policy, on one valid observation."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxdaw.core.spaces import MASK_KEY, Spaces
from jaxdaw.core.steps import Percept
from jaxdaw.exports.tracing import Complex
from jaxdaw.policies.masked_scores import masked_scores
from jaxdaw.policies.protocol import Policy, info_read, scores_given
from jaxdaw.policies.takeover import Takeover, overruled


def greedy_step(
    policy: Policy, spaces: Spaces, memory: Any, raw: Percept, takeover: Takeover | None = None
) -> tuple[Any, Array, Float[Array, " outputs"] | None]:
    """Returns the next memory, the action in the environment's units, and the scores if the policy has them.

    The percept has no batch axis, and its parts may be of any type. The memory and the takeover are batches of one.
    """
    pairs = zip(spaces.observation, raw.observation, strict=True)
    observation = tuple(part.astype(space.stored_dtype) for space, part in pairs)
    mask = raw.action_mask
    if spaces.masked and spaces.mask_in_observation:
        mask = spaces.flatten_mask(observation[spaces.paths.index((MASK_KEY,))])
    batch = jax.tree.map(lambda leaf: leaf[None], raw._replace(observation=observation, action_mask=mask))

    scores = scores_given(policy, memory, batch)
    memory, action = overruled(policy, spaces.action, takeover)(memory, batch, None)
    if scores is not None:
        scores = masked_scores(policy, spaces.action, scores, batch.action_mask)[0].ravel()
    return memory, spaces.action.from_agent(action)[0], scores


def named_info(policy: Policy, info: Float[Array, " names"] | None) -> dict[str, Array] | None:
    """An export takes the entries that its policy reads as one vector."""
    keys = info_read(policy)
    return {key: info[place] for place, key in enumerate(keys)} if keys and info is not None else None


def without_complex(memory: Any) -> Any:
    """Replaces each complex array of a memory by its two parts."""
    return jax.tree.map(lambda leaf: Complex(leaf.real, leaf.imag) if jnp.iscomplexobj(leaf) else leaf, memory)


def memory_from(parts: Sequence[Array], like: Any) -> Any:
    """Puts a memory together from the leaves of `without_complex`."""
    remaining = iter(parts)

    def take(leaf: Array) -> Array:
        return jax.lax.complex(next(remaining), next(remaining)) if jnp.iscomplexobj(leaf) else next(remaining)

    return jax.tree.map(take, like)
