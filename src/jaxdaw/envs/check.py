"""Says what is wrong with a JAX environment, in its author's terms."""

import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxdaw.core.distributions import Categorical
from jaxdaw.core.hooks import refuse_near_misses
from jaxdaw.core.outputs import HasOutputs
from jaxdaw.core.spaces import Box, Choices, Path, Spaces, name_of
from jaxdaw.envs.compiled import CompiledEnv, mask_of
from jaxdaw.envs.host.masks import lookalike_problems, mask_problems, speaks_of_masks
from jaxdaw.envs.names import paths_in
from jaxdaw.envs.problems import EnvProblem
from jaxdaw.envs.protocol import EnvironmentHooks
from jaxdaw.errors import InputError


def check_members(env: Any) -> None:
    missing = [name for name in ("observation_space", "action_space", "reset", "step") if not hasattr(env, name)]
    if missing:
        raise InputError(f"it is not a Gymnasium environment, and as a JAX one it lacks {' and '.join(missing)}")
    if inspect.ismethod(env.step) and list(inspect.signature(env.step).parameters) == ["action"]:
        raise InputError(
            "its step(action) is a Gym environment's, but it does not derive from gymnasium.Env. Make it do so, with "
            "reset returning (observation, info) and step (observation, reward, terminated, truncated, info)"
        )
    refuse_near_misses(env, (EnvironmentHooks, HasOutputs))
    limit = getattr(env, "max_steps", None)
    if limit is not None and not (isinstance(limit, int | np.integer) and 0 < limit < 2**31):
        raise InputError(f"max_steps is {limit!r}, but must be a positive whole number or None")


def first_look(env: Any, spaces: Spaces, use_masks: bool) -> tuple[list[Path], bool, list[EnvProblem]]:
    """The order of the first observation's arrays, whether it comes with a mask, and what is wrong with that."""
    order: list[Path] = []

    def reset(key: jax.Array) -> Any:
        returned = env.reset(key)
        # Tracing sorts the keys of what is returned.
        order[:] = paths_in(returned[-1]) if isinstance(returned, tuple) and returned else []
        return returned

    def mask(key: jax.Array) -> Any:
        return mask_of(env, *env.reset(key))

    _trace("reset(key)", ("state", "observation"), reset, key := jax.eval_shape(jax.random.key, 0))
    if not use_masks:
        return order, False, []
    if not (leaves := jax.tree.leaves(jax.eval_shape(mask, key))):
        keys = [key for path in spaces.paths for key in path]
        problems = lookalike_problems([env], keys) if isinstance(spaces.action, Choices) else []
        if hasattr(inner := getattr(env, "env", None), "step_env") and speaks_of_masks([inner]):
            problems.append(
                EnvProblem("a gymnax environment's action mask is read only from a Dict observation's action_mask")
            )
        return order, False, problems
    flags = all(leaf.dtype == bool for leaf in leaves)
    return order, True, mask_problems(spaces, None if flags else jax.device_get(mask(jax.random.key(0))))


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
        action = _random_action(spaces, percept.action_mask, keys[0])
        _, observation, _, terminated = compiled.env.step(keys[1], state.inner, spaces.action.from_agent(action))
        misfits = compiled.misfits(observation, terminated), compiled.misfits(compiled.env.reset(keys[2])[1], False)
        state, step = compiled.step(keys[1:], state, action, False)
        return (state, step.following), (misfits, step.reached, percept)

    keys = jax.random.split(jax.random.key(0), steps + 1)
    misfits, *both = jax.device_get(jax.lax.scan(tick, compiled.reset(keys[0]), keys[1:])[1])
    for path, space in zip(spaces.paths, spaces.observation, strict=True):
        problem = f"{name_of(path)} leaves its space, which has only whole numbers of {space.dtype},"
        for found in [found for found in misfits if path in found]:
            _require(~found[path], problem)
    for percepts in both:
        check_percepts(spaces, percepts)


def check_percepts(spaces: Spaces, percepts: Any) -> None:
    """`percepts` has a row for each step of random play."""
    _require(np.isfinite(percepts.reward), "the reward is not finite")
    columns = []
    for space, path, values in zip(spaces.observation, spaces.paths, percepts.observation, strict=True):
        flat = values.reshape(len(values), -1)
        _require(np.isfinite(flat).all(axis=1), f"{name_of(path)} is not finite")
        if isinstance(space, Box):
            with np.errstate(over="ignore"):
                low, high = np.array(space.low, np.float32), np.array(space.high, np.float32)
        else:
            low, high = np.array(space.starts), np.add(space.starts, space.sizes) - 1
        _require(((low <= flat) & (flat <= high)).all(axis=1), f"{name_of(path)} leaves its space")
        columns += [(flat == low, flat == high)] if spaces.one_hot_groups else []
    off, on = (np.concatenate(side, axis=1) for side in zip(*columns, strict=True)) if columns else (None, None)
    for group in map(list, spaces.one_hot_groups):
        assert off is not None and on is not None
        _require((off | on)[:, group].all(1) & (on[:, group].sum(1) <= 1), f"one_hot_groups has {group}, not one-hot")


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
