"""From an id, a factory or an object to an environment that a run can use."""

import contextlib
import dataclasses
import functools
import importlib
import importlib.util
import inspect
import pkgutil
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import gymnasium
import jax

from jaxdaw.core.naming import shapes_of
from jaxdaw.core.spaces import Choices
from jaxdaw.envs.atari.scores import RANDOM_AND_HUMAN
from jaxdaw.envs.atari.single import Atari
from jaxdaw.envs.atari.vector import FastAtari
from jaxdaw.envs.check import check_members, check_shapes, check_values, first_look
from jaxdaw.envs.compiled import CompiledEnv
from jaxdaw.envs.gymnasium_spaces import read_spaces
from jaxdaw.envs.host.check import check_host_env, no_global_draws
from jaxdaw.envs.host.probe import probe_host_env
from jaxdaw.envs.host.source import HostEnv, describe
from jaxdaw.envs.minigrid import make_minigrid
from jaxdaw.envs.names import KINDS, Layout, with_names
from jaxdaw.envs.problems import report_problems
from jaxdaw.errors import EnvError, InputError, import_extra, missing_extra, unknown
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
            host = probe_host_env(name, env, functools.partial(factory, **options), use_masks=use_masks)
            return dataclasses.replace(host, vectorised=env.vectorised) if type(env) is FastAtari else host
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
    """Raises an `InputError` that says what is wrong with an environment, if anything is."""
    env = open_env(source, options)
    report_problems(env.name, env.problems)
    with _blaming(env.name):
        if isinstance(env, HostEnv):
            check_host_env(env, steps)
        else:
            with no_global_draws("the key, with jax.random: any other draw is made once, when it is compiled"):
                check_values(env, steps)


def _compiled(name: str, env: Any, use_masks: bool) -> CompiledEnv:
    with_params = env if isinstance(env, tuple) else (env,)
    if hasattr(with_params[0], "step_env"):
        env = importlib.import_module("jaxdaw.envs.gymnax").GymnaxEnv(*with_params)
    check_members(env)
    ours = type(env).__module__.startswith("jaxdaw.")
    trusted = ours and name in BUILT_IN_ENVS
    spaces = read_spaces(env, offers_mask=False, use_masks=False)
    order, offers_mask, problems = (spaces.paths, False, []) if trusted else first_look(env, spaces, use_masks)
    spaces = dataclasses.replace(spaces, masked=offers_mask and isinstance(spaces.action, Choices))
    layout = Layout(shapes_of(spaces), order)
    spaces, more = with_names(spaces, {kind: getattr(env, kind, None) for kind in KINDS}, layout)
    compiled = CompiledEnv(name, env, spaces, env if ours else object(), layout, (*problems, *more), trusted)
    if not trusted:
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
    if back_end == "atari-fast":
        return functools.partial(FastAtari, rest)
    if env_id.startswith("MiniGrid-"):
        return functools.partial(make_minigrid, env_id)
    for entry in entry_points(group=ENTRY_POINT_GROUP, name=env_id):
        return entry.load()

    module_name, _, name = (rest if back_end == "gymnasium" else env_id).rpartition(":")
    if module_name:
        with _blaming(env_id):
            module = import_from_here(module_name)
        if name not in gymnasium.registry and hasattr(module, name):
            found = getattr(module, name)
            return found if _is_factory(found) else lambda: found
    if name not in gymnasium.registry:
        _register(name)
    if name not in gymnasium.registry:
        raise unknown("environment", env_id, [*gymnasium.registry, *BUILT_IN_ENVS])
    # The spec travels to subprocesses, where the id may never have been registered.
    return functools.partial(_make_gymnasium, gymnasium.registry[name])


def _register(name: str) -> None:
    """Imports the package that would register this id."""
    game = re.fullmatch(r"(\w+?)(-ram)?(NoFrameskip|Deterministic)?-v[04]", name)
    known = game and (game[3] or game[1].lower() in {rom.replace("_", "") for rom in RANDOM_AND_HUMAN})
    if name.startswith("ALE/") or known or (game and importlib.util.find_spec("ale_py")):
        import_extra("ale_py", "atari", name)
    elif name.startswith("popgym-"):
        import_extra("popgym", "popgym", name)
    elif name.startswith(("MiniGrid-", "BabyAI-")):
        import_extra("minigrid", "minigrid", name)


def _make_gymnasium(spec: Any, **options: Any) -> gymnasium.Env:
    # Each step is checked here, with an error where Gymnasium's checker would only warn.
    return gymnasium.make(dataclasses.replace(spec, disable_env_checker=True), **options)


def import_from_here(name: str) -> Any:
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
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        for extra in ("box2d", "mujoco") if isinstance(error, gymnasium.error.DependencyNotInstalled) else ():
            if extra in str(error).lower():
                raise missing_extra(extra, name) from error
        problem = str(error) if isinstance(error, InputError | EnvError) else describe(error)
        raise InputError(f"Cannot use the environment {name}: {problem}") from error
