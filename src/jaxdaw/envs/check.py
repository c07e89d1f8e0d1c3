"""Says what is wrong with a JAX environment, in its author's terms."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxdaw.core.distributions import Categorical
from jaxdaw.core.hooks import refuse_near_misses
from jaxdaw.core.outputs import HasOutputs
from jaxdaw.core.spaces import Box, Choices, Spaces, name_of
from jaxdaw.envs.compiled import CompiledEnv
from jaxdaw.envs.protocol import EnvironmentHooks
from jaxdaw.errors import InputError


def check_members(env: Any) -> None:
    missing = [name for name in ("observation_space", "action_space", "reset", "step") if not hasattr(env, name)]
    if missing:
        raise InputError(f"it is not a Gymnasium environment, and as a JAX one it lacks {' and '.join(missing)}")
    refuse_near_misses(env, (EnvironmentHooks, HasOutputs))
    limit = getattr(env, "max_steps", None)
    if limit is not None and not (isinstance(limit, int | np.integer) and 0 < limit < 2**31):
        raise InputError(f"max_steps is {limit!r}, but must be a positive whole number or None")


def check_shapes(compiled: CompiledEnv) -> None:
    """Traces the environment without running it."""
    env, spaces = compiled.env, compiled.spaces
    key = jax.eval_shape(jax.random.key, 0)
    action = jax.eval_shape(lambda: spaces.action.from_agent(spaces.blank_action()))
    state, _ = _trace("reset(key)", ("state", "observation"), env.reset, key)
    results = ("state", "observation", "reward", "terminated")
    after, _, reward, terminated = _trace("step(key, state, action)", results, env.step, key, state, action)

    for name, value in (("reward", reward), ("terminated", terminated)):
        if getattr(value, "shape", None) != ():
            raise InputError(f"step's {name} must be a scalar, but is {value}")
    if terminated.dtype != bool:
        raise InputError(f"step's terminated must be a bool, but is {terminated.dtype}")
    if jax.tree.structure(state) != jax.tree.structure(after):
        raise InputError(f"reset's state is {jax.tree.structure(state)}, but step's is {jax.tree.structure(after)}")
    for (path, old), new in zip(jax.tree.leaves_with_path(state), jax.tree.leaves(after), strict=True):
        if (old.shape, old.dtype) != (new.shape, new.dtype):
            raise InputError(
                f"state{jax.tree_util.keystr(path)} is {old.dtype}{list(old.shape)} after reset, "
                f"but {new.dtype}{list(new.shape)} after step. Make them the same"
            )
    action, keys = spaces.blank_action(), jax.eval_shape(jax.random.split, key)
    jax.eval_shape(lambda keys: compiled.step(keys, compiled.reset(keys[0])[0], action, False), keys)


def check_values(compiled: CompiledEnv, steps: int) -> None:
    """Plays at random, and looks for numbers that are not finite or leave their space."""
    spaces = compiled.spaces

    def tick(carry: tuple, key: jax.Array) -> tuple[tuple, tuple]:
        state, percept = carry
        keys = jax.random.split(key, 3)
        state, step = compiled.step(keys[1:], state, _random_action(spaces, percept.action_mask, keys[0]), False)
        return (state, step.following), (step.reached, percept)

    keys = jax.random.split(jax.random.key(0), steps + 1)
    for percepts in jax.device_get(jax.lax.scan(tick, compiled.reset(keys[0]), keys[1:])[1]):
        _require(np.isfinite(percepts.reward), "the reward is not finite")
        for space, path, values in zip(spaces.observation, spaces.paths, percepts.observation, strict=True):
            flat = values.reshape(steps, -1)
            _require(np.isfinite(flat).all(axis=1), f"{name_of(path)} is not finite")
            if isinstance(space, Box):
                low, high = np.array(space.low, np.float32), np.array(space.high, np.float32)
            else:
                low, high = np.array(space.starts), np.add(space.starts, space.sizes) - 1
            _require(((low <= flat) & (flat <= high)).all(axis=1), f"{name_of(path)} leaves its space")


def _random_action(spaces: Spaces, mask: jax.Array | None, key: jax.Array) -> jax.Array:
    if isinstance(spaces.action, Choices):
        return Categorical.over(spaces.action.sizes, jnp.zeros(spaces.mask_size), mask).sample(key)
    return jax.random.uniform(key, spaces.blank_action().shape, minval=-1)


def _require(holds: np.ndarray, problem: str) -> None:
    if not holds.all():
        raise InputError(f"{problem} at step {holds.argmin() + 1} of random play")


def _trace(call: str, results: tuple[str, ...], function: Callable, *arguments: Any) -> tuple:
    try:
        returned = jax.eval_shape(lambda *arguments: function(*arguments), *arguments)
    except jax.errors.JAXTypeError as error:
        raise InputError(
            f"{call} cannot be compiled. Use jax.numpy and jnp.where in place of NumPy and `if`: {error}"
        ) from error
    except Exception as error:
        raise InputError(f"{call} raised {type(error).__name__}: {error}") from error
    if not isinstance(returned, tuple) or len(returned) != len(results):
        raise InputError(f"{call} must return ({', '.join(results)})")
    return returned
