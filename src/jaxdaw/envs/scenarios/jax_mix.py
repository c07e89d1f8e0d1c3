"""A JAX environment that plays whichever scenario an episode's seed draws."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt32

from jaxdaw.core.keys import GENERATOR, standard_key
from jaxdaw.core.outputs import Picture
from jaxdaw.envs.compiled import mask_of
from jaxdaw.envs.draws import Draws, Starts
from jaxdaw.envs.scenarios.families import Family, Make


class MixState(NamedTuple):
    seed: UInt32[Array, ""]
    elapsed: UInt32[Array, ""]
    numbers: tuple[Float[Array, " _"], ...]
    inner: tuple[Any, ...]
    """Like `numbers`, it has an entry for each family. All of them step, and the scenario's own gives the results."""


def seed_of(key: Any) -> Any:
    """The seed of the episode that a key starts."""
    return jax.random.key_data(key)[..., -1]


class JaxMix:
    """An episode's luck follows from its seed too, so whoever plays a seed plays the same episode."""

    def __init__(self, draws: Draws, families: Sequence[Family], make: Make) -> None:
        self.draws = draws
        self.families = families
        self.make = make
        first = families[0].opened
        self.observation_space = first.env.observation_space
        self.action_space = first.env.action_space
        # An optional hook is known by its presence.
        if all(hasattr(family.opened.env, "info") for family in families):
            self.info = self._info
        if hasattr(first.env, "draw"):
            self.draw = self._draw
        if first.spaces.masked and jax.eval_shape(lambda: self._mask(self.reset(jax.random.key(0))[0])) is not None:
            self.action_mask = self._mask

    def reset(self, key: PRNGKeyArray) -> tuple[MixState, Any]:
        return self.reset_at(Starts(seed_of(key)))

    def reset_at(self, start: Starts) -> tuple[MixState, Any]:
        seed, numbers = start
        if numbers is None:
            numbers = tuple(family.drawn(self.draws, seed, self.draws.scenario_of(seed)) for family in self.families)
        state = MixState(seed, jnp.uint32(0), numbers, inner=(None,) * len(numbers))
        inner, observations = zip(*self._for_each(state, lambda env, _: env.reset(self._key(state))), strict=True)
        return state._replace(inner=inner), self._own(state, observations)

    def step(self, key: PRNGKeyArray, state: MixState, action: Any) -> tuple[MixState, Any, Any, Any]:
        state = state._replace(elapsed=state.elapsed + 1)
        stepped = self._for_each(state, lambda env, inner: env.step(self._key(state), inner, action))
        observation, reward, terminated = self._own(state, [results for _, *results in stepped])
        return state._replace(inner=tuple(inner for inner, *_ in stepped)), observation, reward, terminated

    def truncated(self, state: MixState) -> Array:
        def is_truncated(env: Any, inner: Any) -> Array:
            truncated = jnp.asarray(env.truncated(inner) if hasattr(env, "truncated") else False, bool)
            limit = getattr(env, "max_steps", None)
            return truncated if limit is None else truncated | (state.elapsed.astype(jnp.int32) >= limit)

        return self._own(state, self._for_each(state, is_truncated))

    def _info(self, state: MixState) -> dict[str, Any]:
        infos = self._for_each(state, lambda env, inner: env.info(inner))
        shared = [name for name in infos[0] if all(name in info for info in infos)]
        return {name: self._own(state, [info[name] for info in infos]) for name in shared}

    def _mask(self, state: MixState) -> Any:
        return self._own(state, self._for_each(state, lambda env, inner: mask_of(env, inner, None)))

    def _draw(self, state: Any) -> Picture | None:
        index = int(self._family_of(jnp.asarray(state.seed)))
        return self.families[index].env_with(state.numbers[index]).draw(state.inner[index])

    def _key(self, state: MixState) -> PRNGKeyArray:
        key = jax.random.wrap_key_data(jnp.stack([state.elapsed, state.seed]), impl=GENERATOR)
        first = self.families[0].opened
        return key if first.identity is first.env else standard_key(key)

    def _for_each(self, state: MixState, call: Callable[[Any, Any], Any]) -> list[Any]:
        """Calls with each family's environment and its state."""
        members = zip(self.families, state.numbers, state.inner, strict=True)
        return [call(family.env_with(numbers), inner) for family, numbers, inner in members]

    def _own(self, state: MixState, results: Sequence[Any]) -> Any:
        """Of a result from each family, that of the episode's own."""
        if len(results) == 1:
            return results[0]
        index = self._family_of(state.seed)
        return jax.tree.map(lambda *leaves: jnp.asarray(leaves)[index], *results)

    def _family_of(self, seed: UInt32[Array, ""]) -> Int[Array, ""]:
        indices = {name: index for index, family in enumerate(self.families) for name in family.names}
        by_scenario = np.array([indices[name] for name in self.draws.scenarios])
        return jnp.asarray(by_scenario)[self.draws.scenario_of(seed)]
