"""Says what is wrong with a JAX environment, in its author's terms."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, PRNGKeyArray, Shaped

from jaxdaw.core.distributions import Categorical
from jaxdaw.core.hooks import warn_of_near_misses
from jaxdaw.core.outputs import HasOutputs
from jaxdaw.core.spaces import Box, Choices, Path, Space, Spaces, name_of
from jaxdaw.envs.compiled import CompiledEnv, mask_of
from jaxdaw.envs.gymnax import GymnaxEnv, unread_mask_problems
from jaxdaw.envs.host.masks import lookalike_problems, mask_problems
from jaxdaw.envs.names import paths_in
from jaxdaw.envs.problems import EnvProblem
from jaxdaw.envs.protocol import EnvironmentHooks
from jaxdaw.errors import InputError

_RESET_RESULTS = ("state", "observation")
_STEP_RESULTS = ("state", "observation", "reward", "terminated")


class FirstReset(NamedTuple):
    """What tracing an environment's `reset` shows."""

    order: list[Path]
    """The observation's arrays, in the order in which `reset` returns them."""
    offers_mask: bool
    problems: list[EnvProblem]


def check_members(env: Any) -> None:
    """Refuses an object that lacks the members of an `Environment`, and warns of misspelt hooks."""
    missing = [name for name in ("observation_space", "action_space", "reset", "step") if not hasattr(env, name)]
    if missing:
        raise InputError(f"it is not a Gymnasium environment, and as a JAX one it lacks {' and '.join(missing)}")
    if inspect.ismethod(env.step) and list(inspect.signature(env.step).parameters) == ["action"]:
        raise InputError(
            "its step(action) is a Gym environment's, but it does not derive from gymnasium.Env. Make it do so, with "
            "reset returning (observation, info) and step (observation, reward, terminated, truncated, info)"
        )
    warn_of_near_misses(env, (EnvironmentHooks, HasOutputs))
    limit = getattr(env, "max_steps", None)
    if limit is not None and not (isinstance(limit, int | np.integer) and 0 < limit < 2**31):
        raise InputError(f"max_steps is {limit!r}, but must be a positive whole number or None")


def trace_first_reset(env: Any, spaces: Spaces, use_masks: bool) -> FirstReset:
    order: list[Path] = []

    def reset(key: PRNGKeyArray) -> Any:
        returned = env.reset(key)
        # The order must be read here, since tracing sorts the keys of what is returned.
        if isinstance(returned, tuple) and returned:
            order.extend(paths_in(returned[-1]))
        return returned

    def first_mask(key: PRNGKeyArray) -> Any:
        state, observation = env.reset(key)
        return mask_of(env, state, observation)

    key = jax.eval_shape(jax.random.key, 0)
    _trace("reset(key)", _RESET_RESULTS, reset, key)
    if not use_masks:
        return FirstReset(order, offers_mask=False, problems=[])

    mask_shapes = jax.tree.leaves(jax.eval_shape(first_mask, key))
    if not mask_shapes:
        return FirstReset(order, offers_mask=False, problems=_unread_masks(env, spaces))
    # Only a mask of numbers can hold a wrong value, so only that is worth computing.
    is_boolean = all(leaf.dtype == bool for leaf in mask_shapes)
    sample = None if is_boolean else jax.device_get(first_mask(jax.random.key(0)))
    return FirstReset(order, offers_mask=True, problems=mask_problems(spaces, sample))


def check_shapes(compiled: CompiledEnv) -> None:
    """Checks the shapes and types that an environment returns. It traces the environment without running it."""
    env = compiled.env
    spaces = compiled.spaces
    key = jax.eval_shape(jax.random.key, 0)
    env_action = jax.eval_shape(lambda: spaces.action.from_agent(spaces.blank_action()))
    state, _ = _trace("reset(key)", _RESET_RESULTS, env.reset, key)
    after, _, reward, terminated = _trace("step(key, state, action)", _STEP_RESULTS, env.step, key, state, env_action)

    for name, value in (("reward", reward), ("terminated", terminated)):
        if getattr(value, "shape", None) != ():
            raise InputError(f"step's {name} must be a scalar, but is {value}")
    if terminated.dtype != bool:
        raise InputError(f"step's terminated must be a bool, but is {terminated.dtype}")
    if jax.tree.structure(state) != jax.tree.structure(after):
        raise InputError(f"reset's state is {jax.tree.structure(state)}, but step's is {jax.tree.structure(after)}")
    for (path, old), new in zip(jax.tree.leaves_with_path(state), jax.tree.leaves(after), strict=True):
        if old.shape != new.shape or old.dtype != new.dtype:
            raise InputError(
                f"state{jax.tree_util.keystr(path)} is {old.dtype}{list(old.shape)} after reset, "
                f"but {new.dtype}{list(new.shape)} after step. Make them the same"
            )

    action = spaces.blank_action()

    def first_step(keys: Array) -> Any:
        start, _ = compiled.reset(keys[0])
        return compiled.step(keys, start, action, cut=False)

    # This checks the observations and the mask against their spaces.
    jax.eval_shape(first_step, jax.eval_shape(jax.random.split, key))


def check_values(compiled: CompiledEnv, steps: int) -> None:
    """Plays at random, and looks for numbers that are not finite or leave their space."""
    spaces = compiled.spaces

    def tick(carry: tuple, key: PRNGKeyArray) -> tuple[tuple, tuple]:
        state, percept = carry
        keys = jax.random.split(key, 3)
        action = _random_action(spaces, percept.action_mask, keys[0])
        # A percept is already converted, so misfits are sought in the environment's own observations.
        _, stepped_to, _, terminated = compiled.env.step(keys[1], state.inner, spaces.action.from_agent(action))
        step_misfits = compiled.misfits(stepped_to, terminated)
        _, reset_to = compiled.env.reset(keys[2])
        reset_misfits = compiled.misfits(reset_to, ended=False)
        state, step = compiled.step(keys[1:], state, action, cut=False)
        return (state, step.following), (step_misfits, reset_misfits, step.reached, percept)

    keys = jax.random.split(jax.random.key(0), steps + 1)
    _, played = jax.lax.scan(tick, compiled.reset(keys[0]), keys[1:])
    step_misfits, reset_misfits, reached, acted_on = jax.device_get(played)
    for path, space in zip(spaces.paths, spaces.observation, strict=True):
        problem = f"{name_of(path)} leaves its space, which has only whole numbers of {space.dtype},"
        for misfits in (step_misfits, reset_misfits):
            if path in misfits:
                _require(~misfits[path], problem)
    check_percepts(spaces, reached)
    check_percepts(spaces, acted_on)


def check_percepts(spaces: Spaces, percepts: Any) -> None:
    """Checks percepts against their spaces. `percepts` has a row for each step of random play."""
    _require(np.isfinite(percepts.reward), "the reward is not finite")
    at_low = []
    at_high = []
    for space, path, values in zip(spaces.observation, spaces.paths, percepts.observation, strict=True):
        flat = values.reshape(len(values), -1)
        low, high = _bounds(space)
        _require(np.isfinite(flat).all(axis=1), f"{name_of(path)} is not finite")
        _require(((low <= flat) & (flat <= high)).all(axis=1), f"{name_of(path)} leaves its space")
        if spaces.one_hot_groups:
            at_low.append(flat == low)
            at_high.append(flat == high)
    if spaces.one_hot_groups:
        _check_one_hot_groups(spaces, off=np.concatenate(at_low, axis=1), on=np.concatenate(at_high, axis=1))


def _check_one_hot_groups(
    spaces: Spaces, off: Bool[np.ndarray, "steps features"], on: Bool[np.ndarray, "steps features"]
) -> None:
    at_a_bound = off | on
    for group in map(list, spaces.one_hot_groups):
        is_one_hot = at_a_bound[:, group].all(axis=1) & (on[:, group].sum(axis=1) <= 1)
        _require(is_one_hot, f"one_hot_groups has {group}, not one-hot")


def _bounds(space: Space) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(space, Box):
        with np.errstate(over="ignore"):
            return np.array(space.low, np.float32), np.array(space.high, np.float32)
    return np.array(space.starts), np.add(space.starts, space.sizes) - 1


def _unread_masks(env: Any, spaces: Spaces) -> list[EnvProblem]:
    problems = []
    if isinstance(spaces.action, Choices):
        problems += lookalike_problems([env], [key for path in spaces.paths for key in path])
    if isinstance(env, GymnaxEnv):
        problems += unread_mask_problems(env, spaces)
    return problems


def _random_action(spaces: Spaces, mask: Bool[Array, " choices"] | None, key: PRNGKeyArray) -> Shaped[Array, " size"]:
    if isinstance(spaces.action, Choices):
        return Categorical.over(spaces.action.sizes, jnp.zeros(spaces.mask_size), mask).sample(key)
    return jax.random.uniform(key, spaces.blank_action().shape, minval=-1)


def _require(holds: Bool[np.ndarray, " steps"], problem: str) -> None:
    if not holds.all():
        raise InputError(f"{problem} at step {holds.argmin() + 1} of random play")


def _trace(call: str, results: tuple[str, ...], function: Callable, *arguments: Any) -> tuple:
    """Returns the shapes of what `function` returns. `call` and `results` are its signature, for messages."""
    try:
        # A new lambda is traced afresh, where JAX might remember `function` as it once was.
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
