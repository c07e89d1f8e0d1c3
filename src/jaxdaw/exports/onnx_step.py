"""The JAX function that an ONNX model computes: one greedy step of a policy, with its memory as one flat state."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Shaped

from jaxdaw.core.spaces import Space, Spaces
from jaxdaw.core.steps import Percept, select
from jaxdaw.exports.legend import NO_ACTION, has_whole_actions
from jaxdaw.exports.step import greedy_step, memory_from, named_info, without_complex
from jaxdaw.policies.protocol import Policy
from jaxdaw.policies.takeover import Takeover
from jaxdaw.policies.trained_range import TrainedRange
from jaxdaw.policies.validity import whole_limits


def step(
    policy: Policy,
    spaces: Spaces,
    *,
    parts: Sequence[Array],
    state: Float[Array, " size"] | None,
    reward: Float[Array, ""] | None,
    mask: Bool[Array, " choices"] | None,
    info: Float[Array, " names"] | None = None,
    trained: TrainedRange | None = None,
    fallback: Shaped[Array, "..."] | None = None,
) -> dict[str, Array]:
    """Returns the `action` for one raw observation, and the `next_state` and `scores` if the policy has them.

    An invalid observation gets no action and no scores, and leaves the state as it was. With a `trained` range,
    the result also says whether the observation is `outside`, where `fallback` is the action.
    """
    memory = policy.blank_memory(1)
    first = jnp.array(True)
    if state is not None:
        first = state[0] == 0
        memory = select(first, memory, _unpack_memory(state, like=memory))
    if reward is None:
        reward = jnp.zeros(())
    checks = [_is_valid(space, part) for space, part in zip(spaces.observation, parts, strict=True)]
    if info is not None:
        checks.append(jnp.isfinite(info).all())
    takeover = None
    if trained is not None and fallback is not None:
        outside = trained.is_outside(tuple(part[None] for part in parts), jnp)
        takeover = Takeover(outside, fallback.reshape(1, -1).astype(jnp.float32))
        checks.append(~outside[0] | (jnp.isfinite(takeover.action) & (takeover.action != NO_ACTION)).all())
    percept = Percept(tuple(parts), mask, reward, first, named_info(policy, info))
    memory, action, scores = greedy_step(policy, spaces, memory, percept, takeover)

    valid = jnp.stack([*checks, jnp.isfinite(reward)]).all()
    no_action = NO_ACTION if has_whole_actions(spaces.action) else jnp.nan
    # JAX would sort the keys of a plain dict.
    outputs = OrderedDict(action=jnp.where(valid, action, no_action))
    if state is not None:
        outputs["next_state"] = jnp.where(valid, pack_memory(memory), state)
    if scores is not None:
        outputs["scores"] = jnp.where(valid, scores, jnp.nan)
    if takeover is not None:
        outputs["outside"] = takeover.outside[0]
    return outputs


def pack_memory(memory: Any) -> Float[Array, " size"]:
    """Flattens a memory into a vector. That starts with a 1, so that zeros can stand for the start of an episode."""
    parts = jax.tree.leaves(without_complex(memory))
    return jnp.concatenate([jnp.ones(1), *(part.ravel() for part in parts)], dtype=jnp.float32)


def _unpack_memory(state: Float[Array, " size"], like: Any) -> Any:
    parts = []
    start = 1
    for leaf in jax.tree.leaves(without_complex(like)):
        parts.append(state[start : start + leaf.size].reshape(leaf.shape).astype(leaf.dtype))
        start += leaf.size
    return memory_from(parts, like)


def _is_valid(space: Space, part: Shaped[Array, "..."]) -> Bool[Array, ""]:
    flat = part.ravel()
    limits = whole_limits(space)
    if limits is None:
        return jnp.isfinite(flat).all()
    low, high = limits
    return ((flat >= low) & (flat <= high) & (flat == jnp.floor(flat))).all()
