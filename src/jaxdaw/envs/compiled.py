"""Runs a JAX environment inside the compiled program, with time limits and restarts."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, Key, PRNGKeyArray

from jaxdaw.core.keys import standard_key
from jaxdaw.core.spaces import MASK_KEY, Spaces
from jaxdaw.core.steps import Percept, Step, select


def mask_method(env: Any) -> Any:
    """`action_mask`, or the `action_masks` that Gymnasium's users write, or `None`."""
    return next(filter(callable, (getattr(env, name, None) for name in ("action_mask", "action_masks"))), None)


class EnvState(NamedTuple):
    inner: Any
    elapsed: Int[Array, ""]


@dataclass(frozen=True)
class CompiledEnv:
    """The methods handle one copy. Callers batch them with `vmap`."""

    name: str
    env: Any = field(compare=False)
    spaces: Spaces
    identity: Hashable
    """One of ours stands for itself. A user's gets a new token, since it may have changed since it was compiled."""

    def _key(self, key: PRNGKeyArray) -> PRNGKeyArray:
        return key if self.identity is self.env else standard_key(key)

    def reset(self, key: PRNGKeyArray) -> tuple[EnvState, Percept]:
        inner, observation = self.env.reset(self._key(key))
        return EnvState(inner, jnp.int32(0)), self._percept(inner, observation, 0.0, first=True)

    def move(self, key: PRNGKeyArray, state: EnvState, action: Array) -> tuple[EnvState, Step]:
        """One step, with no restart at an episode's end."""
        action = self.spaces.action.from_agent(action)
        inner, observation, reward, terminated = self.env.step(self._key(key), state.inner, action)
        elapsed = state.elapsed + 1
        truncated = jnp.asarray(self.env.truncated(inner) if hasattr(self.env, "truncated") else False, bool)
        if (limit := getattr(self.env, "max_steps", None)) is not None:
            truncated |= elapsed >= limit
        reached = self._percept(inner, observation, reward, first=False)
        names = self.spaces.info_names
        info = jnp.array([jnp.mean(self.env.info(inner)[name]) for name in names], jnp.float32) if names else None
        return EnvState(inner, elapsed), Step(reached, jnp.asarray(terminated, bool), truncated, reached, info)

    def step(
        self, keys: Key[Array, "2"], state: EnvState, action: Array, cut: Bool[Array, ""] | bool
    ) -> tuple[EnvState, Step]:
        """One step, then a restart if the episode ended or is `cut` short."""
        move_key, reset_key = keys
        state, step = self.move(move_key, state, action)
        truncated = step.truncated | cut
        state, following = select(step.terminated | truncated, self.reset(reset_key), (state, step.reached))
        return state, step._replace(truncated=truncated, following=following)

    def _percept(self, inner: Any, observation: Any, reward: Any, *, first: bool) -> Percept:
        mask = None
        if self.spaces.masked:
            mask = observation[MASK_KEY] if self.spaces.mask_in_observation else mask_method(self.env)(inner)
            mask = self.spaces.flatten_mask(mask)
        return Percept(self.spaces.flatten(observation), mask, jnp.float32(reward), jnp.array(first))
