"""Runs a JAX environment inside the compiled program, with time limits and restarts."""

import functools
import operator
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Key, PRNGKeyArray, UInt32

from jaxdaw.core.keys import GENERATOR, standard_key
from jaxdaw.core.limits import told
from jaxdaw.core.spaces import MASK_KEY, Choices, Path, Spaces
from jaxdaw.core.steps import Percept, Step, select
from jaxdaw.envs.draws import Draws, Starts
from jaxdaw.envs.host.masks import MASK_NAMES, is_flags
from jaxdaw.envs.names import Layout
from jaxdaw.envs.problems import EnvProblem


def mask_of(env: Any, state: Any, observation: Any) -> Any:
    """The action mask, from a method, the observation, an attribute or `info`, or `None` if there is none."""
    members = [getattr(env, name, None) for name in MASK_NAMES]
    for member in members:
        if callable(member):
            return member(state)
    if isinstance(observation, Mapping):
        for name in MASK_NAMES:
            if name in observation:
                return observation[name]
    for member in members:
        if is_flags(member):
            return member
    try:
        masks = [mask for name, mask in env.info(state).items() if name in MASK_NAMES]
    except Exception:  # `info` is optional, and need not be traceable until it is logged.
        return None
    return masks[0] if masks else None


class EnvState(NamedTuple):
    """The environment's own state, and the number of steps that its episode has had."""

    inner: Any
    elapsed: Int[Array, ""]


@dataclass(frozen=True)
class CompiledEnv:
    """A JAX environment as a run sees it. Most methods handle one copy, and callers batch them with `vmap`."""

    name: str
    env: Any = field(compare=False)
    spaces: Spaces
    identity: Hashable
    """What tells compiled programs apart. It is `env` for one of ours, and a new token for a user's, which may have
    changed since it was last compiled."""
    layout: Layout = field(compare=False)
    problems: tuple[EnvProblem, ...] = field(default=(), compare=False)
    trusted: bool = False
    """Whether its observations are known to fit their spaces."""
    fingerprint: str | None = None
    """A stored simulator's, by which a run knows that it has not been fitted again."""
    scenario_draws: Draws | None = field(default=None, compare=False)
    """It is set if each episode draws a scenario."""
    starts: Starts | None = field(default=None, compare=False)
    """Chosen episodes. Compiled code is passed them as an argument, so that others compile nothing."""

    def reset(self, key: PRNGKeyArray, start: Starts | None = None) -> tuple[EnvState, Percept]:
        """Only an environment that draws its scenarios can be given a `start`."""
        inner, observation = self.env.reset(self._key_for_env(key)) if start is None else self.env.reset_at(start)
        state = EnvState(inner, jnp.int32(0))
        percept = self._percept(inner, observation, reward=0.0, ended=False, first=True)
        return state, told(percept, None, self.spaces, jnp)

    def first_starts(self, episodes: int) -> Starts | None:
        return jax.tree.map(lambda leaf: leaf[:episodes], self.starts)

    def move(self, key: PRNGKeyArray, state: EnvState, action: Any) -> tuple[EnvState, Step]:
        """Takes one step, with no restart at an episode's end."""
        action = self.spaces.action.from_agent(action)
        inner, observation, reward, terminated = self.env.step(self._key_for_env(key), state.inner, action)
        elapsed = state.elapsed + 1
        truncated = self._is_truncated(inner, elapsed)
        terminated = jnp.asarray(terminated, bool)
        reached = self._percept(inner, observation, reward=reward, ended=terminated | truncated, first=False)
        info = self._info(inner)
        reached = told(reached, info, self.spaces, jnp)
        step = Step(reached, terminated, truncated, following=reached, info=info)
        return EnvState(inner, elapsed), step

    def step(
        self, keys: Key[Array, "2"], state: EnvState, action: Any, cut: Bool[Array, ""] | bool
    ) -> tuple[EnvState, Step]:
        """Takes one step, and then restarts if the episode ended or is `cut` short."""
        move_key, reset_key = keys
        state, step = self.move(move_key, state, action)
        truncated = step.truncated | cut
        state, following = select(step.terminated | truncated, self.reset(reset_key), (state, step.reached))
        return state, step._replace(truncated=truncated, following=following)

    def step_from_seeds(
        self,
        keys: Key[Array, " copies"],
        states: EnvState,
        actions: Any,
        cut: Bool[Array, " copies"],
        seeds: UInt32[Array, " copies"],
    ) -> tuple[EnvState, Step]:
        """Does what `step` does for all copies at once. Those that restart take the `seeds` in order."""
        states, step = jax.vmap(self.move)(keys, states, actions)
        step = step._replace(truncated=step.truncated | cut)
        ended = step.terminated | step.truncated
        dealt_seeds = seeds[jnp.cumsum(ended) - 1]
        starts = jax.vmap(self._reset_from_seed)(dealt_seeds)
        states, following = jax.vmap(select)(ended, starts, (states, step.reached))
        return states, step._replace(following=following)

    def misfits(self, observation: Any, ended: Any) -> dict[Path, Bool[Array, ""]]:
        """Whether each array of whole numbers has a value that would be cut, or that has no one-hot place."""
        spaces = self.spaces
        found = {}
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
                is_exact = error == 0
                # An image loses nothing that matters with its fractions, unless fractions are all that it has.
                is_rounded_image = space.is_image & (error < 1) & (array.max() > 1)
                found[path] = ~(is_exact | is_rounded_image)
        return found

    def _reset_from_seed(self, seed: UInt32[Array, ""]) -> tuple[EnvState, Percept]:
        return self.reset(jax.random.key(seed, impl=GENERATOR), None if self.scenario_draws is None else Starts(seed))

    def _key_for_env(self, key: PRNGKeyArray) -> PRNGKeyArray:
        """A user's environment gets a key of JAX's default kind, which every sampler accepts."""
        return key if self.identity is self.env else standard_key(key)

    def _is_truncated(self, inner: Any, elapsed: Int[Array, ""]) -> Array:
        by_own_rule = self.env.truncated(inner) if hasattr(self.env, "truncated") else False
        truncated = jnp.asarray(by_own_rule, bool)
        limit = getattr(self.env, "max_steps", None)
        if limit is not None:
            truncated |= elapsed >= limit
        return truncated

    def _info(self, inner: Any) -> Float[Array, " names"] | None:
        if not self.spaces.info_names:
            return None
        return jnp.array([jnp.mean(self.env.info(inner)[name]) for name in self.spaces.info_names], jnp.float32)

    def _percept(self, inner: Any, observation: Any, *, reward: Any, ended: Any, first: bool) -> Percept:
        spaces = self.spaces
        reward = jnp.float32(reward)
        mask = None
        if spaces.masked:
            given = observation[MASK_KEY] if spaces.mask_in_observation else mask_of(self.env, inner, observation)
            mask = spaces.flatten_mask(given)
        if spaces.strict and not self.trusted:
            misfits = list(self.misfits(observation, ended).values())
            if misfits:
                # A compiled program cannot raise, but a NaN stops the run.
                reward = jnp.where(jnp.any(jnp.array(misfits)), jnp.nan, reward)
        return Percept(spaces.flatten(observation), mask, reward, jnp.array(first))
