"""Runs a JAX environment inside the compiled program, with time limits and restarts."""

import contextlib
import functools
import operator
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, Key, PRNGKeyArray, UInt32

from jaxdaw.core.keys import GENERATOR, standard_key
from jaxdaw.core.spaces import MASK_KEY, Choices, Path, Spaces
from jaxdaw.core.steps import Percept, Step, select
from jaxdaw.envs.host.masks import MASK_NAMES, is_flags
from jaxdaw.envs.names import Layout
from jaxdaw.envs.problems import EnvProblem


def mask_of(env: Any, state: Any, observation: Any) -> Any:
    """From the observation, a method, an attribute or `info`, under either usual name. `None` if it has none."""
    keys = observation if isinstance(observation, Mapping) else {}
    members = [getattr(env, name, None) for name in MASK_NAMES]
    if method := next(filter(callable, members), None):
        return method(state)
    if found := [*(keys[name] for name in MASK_NAMES if name in keys), *filter(is_flags, members)]:
        return found[0]
    with contextlib.suppress(Exception):  # `info` is optional, and need not be traceable until it is logged.
        return next(mask for name, mask in env.info(state).items() if name in MASK_NAMES)
    return None


class EnvState(NamedTuple):
    inner: Any
    elapsed: Int[Array, ""]


@dataclass(frozen=True)
class CompiledEnv:
    """Most methods handle one copy. Callers batch them with `vmap`."""

    name: str
    env: Any = field(compare=False)
    spaces: Spaces
    identity: Hashable
    """One of ours stands for itself. A user's gets a new token, since it may have changed since it was compiled."""
    layout: Layout = field(compare=False)
    problems: tuple[EnvProblem, ...] = field(default=(), compare=False)
    trusted: bool = False
    """Whether its observations are known to fit their spaces."""

    def _key(self, key: PRNGKeyArray) -> PRNGKeyArray:
        return key if self.identity is self.env else standard_key(key)

    def reset(self, key: PRNGKeyArray) -> tuple[EnvState, Percept]:
        inner, observation = self.env.reset(self._key(key))
        return EnvState(inner, jnp.int32(0)), self._percept(inner, observation, 0.0, False, first=True)

    def move(self, key: PRNGKeyArray, state: EnvState, action: Any) -> tuple[EnvState, Step]:
        """One step, with no restart at an episode's end."""
        action = self.spaces.action.from_agent(action)
        inner, observation, reward, terminated = self.env.step(self._key(key), state.inner, action)
        elapsed = state.elapsed + 1
        truncated = jnp.asarray(self.env.truncated(inner) if hasattr(self.env, "truncated") else False, bool)
        if (limit := getattr(self.env, "max_steps", None)) is not None:
            truncated |= elapsed >= limit
        reached = self._percept(inner, observation, reward, jnp.asarray(terminated, bool) | truncated, first=False)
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

    def step_from_seeds(
        self,
        keys: Key[Array, " copies"],
        states: EnvState,
        actions: Array,
        cut: Bool[Array, " copies"],
        seeds: UInt32[Array, " copies"],
    ) -> tuple[EnvState, Step]:
        """`step` for all copies. Those that restart take the `seeds` in order."""
        states, step = jax.vmap(self.move)(keys, states, actions)
        step = step._replace(truncated=step.truncated | cut)
        ended = step.terminated | step.truncated
        starts = jax.vmap(lambda seed: self.reset(jax.random.key(seed, impl=GENERATOR)))(seeds[jnp.cumsum(ended) - 1])
        states, following = jax.vmap(select)(ended, starts, (states, step.reached))
        return states, step._replace(following=following)

    def misfits(self, observation: Any, ended: Any) -> dict[Path, Bool[Array, ""]]:
        """Whether each array of whole numbers has a value that would be cut, or that has no one-hot place."""
        found, spaces = {}, self.spaces
        for space, path, array in zip(spaces.observation, spaces.paths, spaces.flatten(observation), strict=True):
            given = jnp.asarray(functools.reduce(operator.getitem, path, observation))
            if array.dtype.kind == "f":
                continue
            if isinstance(space, Choices):
                places = array.ravel() - np.array(space.starts)
                # A count often passes its last value as the episode ends, and nothing acts on that.
                outside = ((places < 0) | (places >= np.array(space.sizes))).any() & ~jnp.asarray(ended, bool)
                found[path] = outside | (given != array).any()
            elif given.dtype != array.dtype:
                error = jnp.abs(given.astype(jnp.float32) - array).max()
                found[path] = ~((error == 0) | (space.is_image & (error < 1) & (array.max() > 1)))
        return found

    def _percept(self, inner: Any, observation: Any, reward: Any, ended: Any, *, first: bool) -> Percept:
        spaces, mask, reward = self.spaces, None, jnp.float32(reward)
        if spaces.masked:
            own = spaces.mask_in_observation
            mask = spaces.flatten_mask(observation[MASK_KEY] if own else mask_of(self.env, inner, observation))
        # A compiled program cannot raise, but a NaN stops the run.
        if spaces.strict and not self.trusted and (misfits := self.misfits(observation, ended)):
            reward = jnp.where(jnp.any(jnp.array(list(misfits.values()))), jnp.nan, reward)
        return Percept(spaces.flatten(observation), mask, reward, jnp.array(first))
