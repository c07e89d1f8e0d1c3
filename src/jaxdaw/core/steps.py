"""What passes between environments and agents. Every back end produces exactly these."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Shaped

from jaxdaw.core.spaces import Observation, Spaces
from jaxdaw.settings.groups import Rewards


class Percept(NamedTuple):
    """All that an agent may base an action on."""

    observation: Observation
    action_mask: Bool[Array, "*batch choices"] | None
    reward: Float[Array, "*batch"]
    """The reward that came with this observation: 0 at an episode's start."""
    first: Bool[Array, "*batch"]


class RecurrentInput(NamedTuple):
    """What a network with a memory reads at one step."""

    percept: Percept
    action: Shaped[Array, "*batch size"]
    """The one that led to `percept`. It means nothing at an episode's start."""


class Step(NamedTuple):
    """An environment's answer to an action."""

    reached: Percept
    """Where the action led. At an episode's end this is the true final observation."""
    terminated: Bool[Array, "*batch"]
    truncated: Bool[Array, "*batch"]
    following: Percept
    """What to act on next: `reached`, or the start of a new episode."""
    info: Float[Array, "*batch names"] | None = None
    """Only for logs. NaN marks an entry that this step did not have."""
    lost_life: Bool[Array, "*batch"] | None = None


class Transition(NamedTuple):
    before: Percept
    action: Shaped[Array, "*batch size"]
    after: Percept
    terminated: Bool[Array, "*batch"]
    truncated: Bool[Array, "*batch"]
    lost_life: Bool[Array, "*batch"] | None = None


class Episodes(NamedTuple):
    """The results of whole episodes."""

    returns: Float[Array, "*seeds episodes"]
    lengths: Int[Array, "*seeds episodes"]
    terminated: Bool[Array, "*seeds episodes"]


def preprocess_transition(steps: Transition, rewards: Rewards) -> Transition:
    """Steps as a learner is to take them. `terminated` then means only that nothing later counts."""
    if rewards.clip is not None:
        steps = steps._replace(after=steps.after._replace(reward=steps.after.reward.clip(-rewards.clip, rewards.clip)))
    if rewards.end_at_lost_life and steps.lost_life is not None:
        steps = steps._replace(terminated=steps.terminated | steps.lost_life)
    return steps._replace(lost_life=None)


def blank_percept(spaces: Spaces) -> Percept:
    observation = tuple(jnp.zeros(space.shape, space.stored_dtype) for space in spaces.observation)
    mask = jnp.ones(spaces.mask_size, bool) if spaces.masked else None
    return Percept(observation, mask, jnp.float32(0), jnp.array(True))


def blank_step(spaces: Spaces) -> Step:
    percept, info = blank_percept(spaces), jnp.zeros(len(spaces.info_names)) if spaces.info_names else None
    return Step(percept, percept.first, percept.first, percept, info, percept.first if spaces.lives else None)


def blank_transition(spaces: Spaces) -> Transition:
    """In the form that `preprocess_transition` gives."""
    percept = blank_percept(spaces)
    return Transition(percept, spaces.blank_action(), percept, jnp.array(False), jnp.array(False))


def repeated(tree: Any, count: int) -> Any:
    """`tree` with a new leading axis of `count` copies."""
    return jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (count, *leaf.shape)), tree)


def select(condition: Bool[Array, ""], if_true: Any, if_false: Any) -> Any:
    """`jnp.where` over two pytrees of one structure."""
    return jax.tree.map(lambda yes, no: jnp.where(condition, yes, no), if_true, if_false)


def all_finite(tree: Any) -> Bool[Array, ""]:
    floats = [leaf for leaf in jax.tree.leaves(tree) if jnp.issubdtype(leaf.dtype, jnp.floating)]
    return jnp.all(jnp.array([jnp.isfinite(leaf).all() for leaf in floats]))
