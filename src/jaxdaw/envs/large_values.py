"""Refuses a JAX environment whose observation has a number that changes too finely for float32."""

from typing import Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxdaw.core.compiling import quick_jit
from jaxdaw.core.resolution import LARGE, is_too_fine
from jaxdaw.core.spaces import Box, part_at
from jaxdaw.envs.compiled import CompiledEnv
from jaxdaw.envs.host.large_values import large_places, too_fine_problem
from jaxdaw.envs.problems import EnvProblem

# A clock in float32 moves once in 128 seconds, so it is watched for longer than that, past any episode's end.
_COMPILED_STEPS = 1024


def compiled_large_value_problems(compiled: CompiledEnv) -> list[EnvProblem]:
    """Looks at how the large numbers of a first observation move, if the bounds allow any."""
    spaces = compiled.spaces
    bounds = [bound for space in spaces.observation if isinstance(space, Box) for bound in space.low + space.high]
    if compiled.trusted or max(map(abs, bounds), default=0) < LARGE:
        return []

    def first(key: PRNGKeyArray) -> Any:
        return compiled.env.reset(key)[1]

    key = jax.random.key(0)
    large = large_places(spaces, jax.device_get(quick_jit()(first)(key)))
    if not large:
        return []

    def step(state: Any, key: PRNGKeyArray) -> tuple[Any, Any]:
        state, observation, _, _ = compiled.env.step(key, state, spaces.action.from_agent(spaces.blank_action()))
        return state, observation

    def observations(key: PRNGKeyArray) -> Any:
        return jax.lax.scan(step, compiled.env.reset(key)[0], jax.random.split(key, _COMPILED_STEPS))[1]

    seen = jax.device_get(quick_jit()(observations)(key))
    for path, index in large:
        values = part_at(seen, path)[:, *index].astype(float)
        if is_too_fine(values[np.isfinite(values)]):
            return [too_fine_problem((path, index), values[0])]
    return []
