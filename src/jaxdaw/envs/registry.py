"""From an id, a factory or an object to an environment that a run can use."""

import contextlib
import dataclasses
import functools
import importlib
import inspect
import pkgutil
import sys
from collections.abc import Callable, Iterator, Mapping
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import gymnasium
import jax

from jaxdaw.envs.atari import Atari
from jaxdaw.envs.check import check_members, check_shapes, check_values
from jaxdaw.envs.compiled import CompiledEnv, mask_method
from jaxdaw.envs.gymnasium_spaces import read_spaces
from jaxdaw.envs.host.source import HostEnv, probe_host_env
from jaxdaw.envs.minigrid import make_minigrid
from jaxdaw.errors import InputError, import_extra, missing_extra, unknown
from jaxdaw.settings.environments import BUILT_IN_ENVS, ENTRY_POINT_GROUP

Env = CompiledEnv | HostEnv


def open_env(source: Any, options: Mapping[str, Any] | None = None, *, use_masks: bool = True) -> Env:
    """Makes and checks the environment of an id, a factory or an object."""
    options, name = dict(options or {}), _name_of(source)
    factory = _find(source) if isinstance(source, str) else source if _is_factory(source) else None
    if factory is None and options:
        raise InputError(f"env_options need an id or a factory, but {name} is already made.")
    with _blaming(name):
        env = source if factory is None else _call(factory, options)
        if isinstance(env, gymnasium.vector.VectorEnv):
            env.close()
            raise InputError("it is a vector environment. Give a single one: jaxdaw makes the copies")
        if isinstance(env, gymnasium.Env):
            if factory is None:
                raise InputError("a run needs many copies. Pass its id, or a function that makes it")
            return probe_host_env(name, env, functools.partial(factory, **options), use_masks=use_masks)
        return _compiled(name, env, use_masks)


def with_info(env: Env, names: tuple[str, ...]) -> Env:
    """The environment, with those entries of its `info` added to each step."""
    if names and isinstance(env, CompiledEnv):
        with _blaming(env.name):
            if not hasattr(env.env, "info"):
                raise InputError("env_info is set, but it has no `info(state)`")
            offered = jax.eval_shape(lambda: env.env.info(env.reset(jax.random.key(0))[0].inner))
            for name in set(names) - offered.keys():
                raise unknown("env_info", name, offered)
    return dataclasses.replace(env, spaces=dataclasses.replace(env.spaces, info_names=names))


def check_env(source: Any, options: Mapping[str, Any] | None = None, *, steps: int = 1000) -> None:
    """Raises an `InputError` that says what is wrong with a JAX environment, if anything is."""
    env = open_env(source, options)
    with _blaming(env.name):
        if isinstance(env, HostEnv):
            raise InputError("it is a Gymnasium environment. Use gymnasium.utils.env_checker.check_env")
        check_values(env, steps)


def _compiled(name: str, env: Any, use_masks: bool) -> CompiledEnv:
    with_params = env if isinstance(env, tuple) else (env,)
    if hasattr(with_params[0], "step_env"):
        env = importlib.import_module("jaxdaw.envs.gymnax").GymnaxEnv(*with_params)
    check_members(env)
    ours = type(env).__module__.startswith("jaxdaw.")
    spaces = read_spaces(env, offers_mask=mask_method(env) is not None, use_masks=use_masks)
    compiled = CompiledEnv(name, env, spaces, env if ours else object())
    if name not in BUILT_IN_ENVS or not ours:
        check_shapes(compiled)
    return compiled


def _find(env_id: str) -> Callable[..., Any]:
    back_end, _, rest = env_id.partition("/")
    if env_id in BUILT_IN_ENVS:
        return functools.partial(pkgutil.resolve_name(BUILT_IN_ENVS[env_id].location), **BUILT_IN_ENVS[env_id].options)
    if back_end == "gymnax":
        return lambda **options: importlib.import_module("jaxdaw.envs.gymnax").make_gymnax(rest, options)
    if back_end == "atari":
        return functools.partial(Atari, rest)
    if env_id.startswith("MiniGrid-"):
        return functools.partial(make_minigrid, env_id)
    for entry in entry_points(group=ENTRY_POINT_GROUP, name=env_id):
        return entry.load()

    module_name, _, name = (rest if back_end == "gymnasium" else env_id).rpartition(":")
    if module_name:
        with _blaming(env_id):
            module = _import_from_here(module_name)
        if name not in gymnasium.registry and hasattr(module, name):
            found = getattr(module, name)
            return found if _is_factory(found) else lambda: found
    if name.startswith("popgym-"):
        import_extra("popgym", "popgym", name)
    if name not in gymnasium.registry:
        raise unknown("environment", env_id, [*gymnasium.registry, *BUILT_IN_ENVS])
    # The spec travels to subprocesses, where the id may never have been registered.
    return functools.partial(_make_gymnasium, gymnasium.registry[name])


def _make_gymnasium(spec: Any, **options: Any) -> gymnasium.Env:
    # Each step is checked here, with an error where Gymnasium's checker would only warn.
    return gymnasium.make(dataclasses.replace(spec, disable_env_checker=True), **options)


def _import_from_here(name: str) -> Any:
    # The working folder goes last, so that its files cannot shadow installed packages.
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    return importlib.import_module(name)


def _is_factory(source: Any) -> bool:
    return isinstance(source, type) or (callable(source) and not hasattr(source, "step"))


def _name_of(source: Any) -> str:
    return source if isinstance(source, str) else getattr(source, "__name__", type(source).__name__)


def _call(factory: Callable[..., Any], options: Mapping[str, Any]) -> Any:
    parameters = inspect.signature(factory).parameters
    if all(parameter.kind is not parameter.VAR_KEYWORD for parameter in parameters.values()):
        for key in options.keys() - parameters.keys():
            raise unknown("option", key, parameters)
    return factory(**options)


@contextlib.contextmanager
def _blaming(name: str) -> Iterator[None]:
    """Puts the environment's name on whatever goes wrong while it is set up."""
    try:
        yield
    except Exception as error:
        if isinstance(error, gymnasium.error.DependencyNotInstalled) and "box2d" in str(error).lower():
            raise missing_extra("box2d", name) from error
        problem = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        raise InputError(f"Cannot use the environment {name}: {problem}") from error
