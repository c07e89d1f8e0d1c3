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
    info: dict[str, Float[Array, "*batch"]] | None = None
    """The entries of `info` that a limit sums, as they came with this observation. An agent sees only their totals."""


class RecurrentInput(NamedTuple):
    """What a network with a memory reads at one step."""

    percept: Percept
    action: Shaped[Array, "*batch size"]
    """The action that led to `percept`. It means nothing at an episode's start."""


class Step(NamedTuple):
    """An environment's answer to an action."""

    reached: Percept
    """Where the action led. At an episode's end this is the true final observation."""
    terminated: Bool[Array, "*batch"]
    truncated: Bool[Array, "*batch"]
    following: Percept
    """What to act on next: `reached`, or the start of a new episode."""
    info: Float[Array, "*batch names"] | None = None
    """Entries of the environment's info, for logs and limits. NaN marks an entry that this step did not have."""
    lost_life: Bool[Array, "*batch"] | None = None


class Judged(NamedTuple):
    reward: Float[Array, "*batch"]
    """The environment's own."""
    excess: Float[Array, "*batch limits"]
    """That of the episode so far. Above 0 the limit is broken, and below it is minus the room that is left."""


class Transition(NamedTuple):
    """One step as an agent learns from it. At an episode's end, `after` is the true final observation."""

    before: Percept
    action: Shaped[Array, "*batch size"]
    after: Percept
    terminated: Bool[Array, "*batch"]
    truncated: Bool[Array, "*batch"]
    lost_life: Bool[Array, "*batch"] | None = None
    judged: Judged | None = None
    """In a run with limits, `after.reward` has their cost taken off, and an agent that `SeesLimits` gets this."""

    @property
    def own_reward(self) -> Float[Array, "*batch"]:
        return self.after.reward if self.judged is None else self.judged.reward


class Episodes(NamedTuple):
    """The results of whole episodes."""

    returns: Float[Array, "*seeds episodes"]
    lengths: Int[Array, "*seeds episodes"]
    terminated: Bool[Array, "*seeds episodes"]


def preprocess_transition(steps: Transition, rewards: Rewards) -> Transition:
    """Clips rewards and ends at lost lives, if `rewards` asks. `terminated` then means that nothing later counts."""
    if rewards.clip is not None:
        clipped = steps.after.reward.clip(-rewards.clip, rewards.clip)
        steps = steps._replace(after=steps.after._replace(reward=clipped))
    if rewards.end_at_lost_life and steps.lost_life is not None:
        steps = steps._replace(terminated=steps.terminated | steps.lost_life)
    return steps._replace(lost_life=None, judged=None)


def blank_percept(spaces: Spaces) -> Percept:
    """Returns a percept of zeros at an episode's start, with the shapes and types of a real one."""
    observation = tuple(jnp.zeros(space.shape, space.stored_dtype) for space in spaces.observation)
    mask = jnp.ones(spaces.mask_size, bool) if spaces.masked else None
    return Percept(observation, mask, reward=jnp.float32(0), first=jnp.array(True))


def blank_step(spaces: Spaces) -> Step:
    """Returns a step with the shapes and types of a real one."""
    percept = blank_percept(spaces)
    flag = percept.first
    info = jnp.zeros(len(spaces.info_names)) if spaces.info_names else None
    lost_life = flag if spaces.lives else None
    return Step(reached=percept, terminated=flag, truncated=flag, following=percept, info=info, lost_life=lost_life)


def blank_transition(spaces: Spaces) -> Transition:
    """Returns a transition with the shapes and types of those that `preprocess_transition` gives."""
    percept = blank_percept(spaces)
    return Transition(
        before=percept,
        action=spaces.blank_action(),
        after=percept,
        terminated=jnp.array(False),
        truncated=jnp.array(False),
    )


def repeated(tree: Any, count: int) -> Any:
    """Returns `tree` with a new leading axis of `count` copies."""
    return jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (count, *leaf.shape)), tree)


def select(condition: Bool[Array, ""], if_true: Any, if_false: Any) -> Any:
    """Applies `jnp.where` to two pytrees of one structure."""
    return jax.tree.map(lambda yes, no: jnp.where(condition, yes, no), if_true, if_false)


def all_finite(tree: Any) -> Bool[Array, ""]:
    """Says whether no array of floats in `tree` holds NaN or infinity."""
    floats = [leaf for leaf in jax.tree.leaves(tree) if jnp.issubdtype(leaf.dtype, jnp.floating)]
    return jnp.all(jnp.array([jnp.isfinite(leaf).all() for leaf in floats]))
