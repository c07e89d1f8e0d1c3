"""The JAX function that an ONNX model computes: one greedy step of a policy, with its memory as one flat state."""

import math
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Shaped

from jaxdaw.core.spaces import MASK_KEY, Space, Spaces
from jaxdaw.core.steps import Percept, select
from jaxdaw.exports.legend import NO_ACTION, has_whole_actions
from jaxdaw.policies.masked_scores import masked_scores
from jaxdaw.policies.protocol import Policy, scores_given
from jaxdaw.policies.validity import whole_limits


def step(
    policy: Policy,
    spaces: Spaces,
    *,
    parts: Sequence[Array],
    state: Float[Array, " size"] | None,
    reward: Float[Array, ""] | None,
    mask: Bool[Array, " choices"] | None,
) -> dict[str, Array]:
    """Returns the `action` for one raw observation, and the `next_state` and `scores` if the policy has them.

    An invalid observation gets no action and no scores, and leaves the state as it was.
    """
    observation = tuple(part.astype(space.stored_dtype) for space, part in zip(spaces.observation, parts, strict=True))
    memory = policy.blank_memory(1)
    first = jnp.array(True)
    if spaces.masked and spaces.mask_in_observation:
        mask = spaces.flatten_mask(observation[spaces.paths.index((MASK_KEY,))])
    if state is not None:
        first = state[0] == 0
        memory = select(first, memory, _unpack_memory(state, like=memory))
    if reward is None:
        reward = jnp.zeros(())
    batch = jax.tree.map(lambda leaf: leaf[None], Percept(observation, mask, reward, first))

    scores = scores_given(policy, memory, batch)
    memory, action = policy(memory, batch, None)

    checks = [_is_valid(space, part) for space, part in zip(spaces.observation, parts, strict=True)]
    valid = jnp.stack([*checks, jnp.isfinite(reward)]).all()
    no_action = NO_ACTION if has_whole_actions(spaces.action) else jnp.nan
    # JAX would sort the keys of a plain dict.
    outputs = OrderedDict(action=jnp.where(valid, spaces.action.from_agent(action)[0], no_action))
    if state is not None:
        outputs["next_state"] = jnp.where(valid, pack_memory(memory), state)
    if scores is not None:
        scores = masked_scores(policy, spaces.action, scores, batch.action_mask)
        outputs["scores"] = jnp.where(valid, scores[0].ravel(), jnp.nan)
    return outputs


def pack_memory(memory: Any) -> Float[Array, " size"]:
    """Flattens a memory into a vector. That starts with a 1, so that zeros can stand for the start of an episode."""
    parts = []
    for leaf in jax.tree.leaves(memory):
        if jnp.iscomplexobj(leaf):
            parts += [leaf.real, leaf.imag]
        else:
            parts.append(leaf)
    return jnp.concatenate([jnp.ones(1), *(part.ravel() for part in parts)], dtype=jnp.float32)


def _unpack_memory(state: Float[Array, " size"], like: Any) -> Any:
    position = 1

    def take(leaf: Array) -> Array:
        nonlocal position
        if jnp.iscomplexobj(leaf):
            return jax.lax.complex(take(leaf.real), take(leaf.imag))
        start = position
        position += math.prod(leaf.shape)
        return state[start:position].reshape(leaf.shape).astype(leaf.dtype)

    return jax.tree.map(take, like)


def _is_valid(space: Space, part: Shaped[Array, "..."]) -> Bool[Array, ""]:
    flat = part.ravel()
    limits = whole_limits(space)
    if limits is None:
        return jnp.isfinite(flat).all()
    low, high = limits
    return ((flat >= low) & (flat <= high) & (flat == jnp.floor(flat))).all()
