"""An agent's policy together with the state that the run kept for it. This is what is scored, loaded and exported."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxdaw.core.compiling import light_jit
from jaxdaw.core.policy_state import PolicyState
from jaxdaw.core.pytrees import row_of
from jaxdaw.core.spaces import Spaces
from jaxdaw.core.steps import Percept, blank_percept, repeated
from jaxdaw.networks.trees.plain import Forest
from jaxdaw.policies.player import replay
from jaxdaw.policies.protocol import Policy, forest_in, reads_reward, scores_given


class StatefulMemory(NamedTuple):
    has_begun: Bool[Array, " batch"]
    """A blank memory starts an episode, even at a percept from the middle of one."""
    state: Any
    action: Float[Array, "batch size"]
    """The last one that was applied."""
    inner: Any


class StatefulPolicy(eqx.Module):
    """It takes the environment's own percepts, and `inner` takes those of `spaces`."""

    inner: Policy
    spaces: Spaces = eqx.field(static=True)

    @property
    def state(self) -> PolicyState:
        state = PolicyState.of(self.spaces)
        assert state is not None
        return state

    @property
    def reads_reward(self) -> bool:
        return reads_reward(self.inner)

    @property
    def info_read(self) -> tuple[str, ...]:
        limits = self.state.limits
        return () if limits is None else limits.summed_info_keys

    @property
    def actions(self) -> Any:
        """The combinations of choices that a policy's scores are for, if it has such."""
        return getattr(self.inner, "actions", None)

    def blank_memory(self, batch: int) -> StatefulMemory:
        state = self.state.start(repeated(blank_percept(self.spaces.own), batch))
        action = jnp.zeros((batch, len(self.spaces.blank_action())), jnp.float32)
        return StatefulMemory(jnp.zeros(batch, bool), state, action, self.inner.blank_memory(batch))

    def __call__(
        self, memory: StatefulMemory, percept: Percept, key: PRNGKeyArray | None
    ) -> tuple[StatefulMemory, Any]:
        state, widened = self.perceive(memory, percept)
        inner, asked = self.inner(memory.inner, widened, key)
        following = StatefulMemory(jnp.ones_like(memory.has_begun), state, self.state.applied(state, asked), inner)
        return following, self.state.for_env(state, asked)

    def perceive(self, memory: StatefulMemory, percept: Percept) -> tuple[Any, Percept]:
        """The state at `percept`, and the percept as `inner` sees it."""
        going_on = self.state.after(memory.state, memory.action, percept)
        state = self.state.restarted(going_on, percept, percept.first | ~memory.has_begun)
        return state, self.state.widened(state, percept)

    def scores(self, percept: Percept) -> Float[Array, "batch outputs"]:
        _, widened = self.perceive(self.blank_memory(len(percept.first)), percept)
        return self.inner.scores(widened)

    def scores_with_memory(self, memory: StatefulMemory, percept: Percept) -> Float[Array, "batch outputs"] | None:
        _, widened = self.perceive(memory, percept)
        return scores_given(self.inner, memory.inner, widened)

    def forest(self, spaces: Spaces) -> Forest | None:
        """Its trees test the added features too."""
        return forest_in(self.inner, self.spaces)


def with_state(policy: Any, spaces: Spaces) -> Policy:
    """The policy of an agent that has `spaces`, as it plays in the environment."""
    return policy if spaces.added is None else StatefulPolicy(policy, spaces)


def as_perceived(policy: Policy, percepts: Sequence[Percept]) -> list[Percept]:
    """The percepts of a greedy episode, as the agent's own policy saw them."""
    if not isinstance(policy, StatefulPolicy):
        return list(percepts)
    batches = (jax.tree.map(lambda leaf: np.asarray(leaf)[None], percept) for percept in percepts)
    return [row_of(widened, 0) for widened in replay(policy, batches, functools.partial(_perceive_and_act, policy))]


@light_jit()
def _perceive_and_act(policy: StatefulPolicy, memory: StatefulMemory, percept: Percept) -> tuple[Any, Percept]:
    _, widened = policy.perceive(memory, percept)
    following, _ = policy(memory, percept, None)
    return following, widened


def without_state(policy: Any) -> Any:
    """The policy as its agent made it."""
    return policy.inner if isinstance(policy, StatefulPolicy) else policy
