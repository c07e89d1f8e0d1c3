"""Turns an id, a factory or an object into an environment that a run can use."""

import contextlib
import dataclasses
import functools
import importlib.util
import inspect
import os
import pkgutil
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, TypeVar

import gymnasium
import jax

from jaxdaw.core.limits import Limits
from jaxdaw.core.naming import shapes_of
from jaxdaw.core.spaces import Choices
from jaxdaw.envs.atari.scores import RANDOM_AND_HUMAN
from jaxdaw.envs.atari.single import Atari
from jaxdaw.envs.atari.vector import FastAtari
from jaxdaw.envs.check import FirstReset, check_members, check_shapes, check_values, trace_first_reset
from jaxdaw.envs.check_host import check_host_env, no_global_draws
from jaxdaw.envs.compiled import CompiledEnv
from jaxdaw.envs.gymnasium_spaces import read_spaces
from jaxdaw.envs.gymnax import GymnaxEnv, make_gymnax
from jaxdaw.envs.host.probe import probe_host_env
from jaxdaw.envs.host.source import HostEnv, describe
from jaxdaw.envs.importing import folder_after_import, import_from_here
from jaxdaw.envs.large_values import compiled_large_value_problems
from jaxdaw.envs.limits import own_limits, require_limited_info
from jaxdaw.envs.minigrid import make_minigrid
from jaxdaw.envs.names import KINDS, Layout, with_names
from jaxdaw.envs.problems import report_problems
from jaxdaw.envs.simulator.environment import Simulator
from jaxdaw.envs.simulator.folder import is_simulator, open_simulator
from jaxdaw.envs.working_folder import WorkingFolder
from jaxdaw.errors import EnvError, InputError, import_extra, missing_extra, unknown
from jaxdaw.settings.environments import BUILT_IN_ENVS, ENTRY_POINT_GROUP
from jaxdaw.settings.limits import parse_limit

Env = CompiledEnv | HostEnv
E = TypeVar("E", bound=Env)

_OLD_ATARI_ID = re.compile(r"(?P<game>\w+?)(-ram)?(?P<variant>NoFrameskip|Deterministic)?-v[04]")


def open_env(source: Any, options: Mapping[str, Any] | None = None, *, use_masks: bool = True) -> Env:
    """Makes and checks the environment of an id, a factory or an object."""
    options = dict(options or {})
    source = env_id_of(source)
    name = _name_of(source)
    factory = factory_of(source)
    if factory is None and options:
        raise InputError(f"env_options need an id or a factory, but {name} is already made.")
    start = _starting_folder(name)
    folder = WorkingFolder(start)
    with _blaming(name):
        with folder:
            env = source if factory is None else _call_factory(factory, options)
        if isinstance(env, gymnasium.vector.VectorEnv):
            env.close()
            raise InputError("it is a vector environment. Give a single one: jaxdaw makes the copies")
        if not isinstance(env, gymnasium.Env):
            with folder:
                return with_limits(_open_compiled(name, env, use_masks), own_limits(env))
        if factory is None:
            raise InputError("a run needs many copies. Pass its id, or a function that makes it")
        make = functools.partial(factory, **options)
        limits = own_limits(env)
        host = probe_host_env(name, env, make, use_masks=use_masks, start=start, folder=folder)
        if type(env) is FastAtari:
            return dataclasses.replace(host, vectorised=env.vectorised)
        return with_limits(host, limits)


def env_id_of(source: Any) -> Any:
    """A path becomes text. A simulator's folder is named by its whole path, so that a run finds it from anywhere."""
    if isinstance(source, os.PathLike):
        source = os.fspath(source)
    if is_simulator(source) and source not in BUILT_IN_ENVS:
        return str(Path(source).expanduser().resolve())
    return source


def fingerprint_of(env: Env | None) -> str | None:
    """Only a stored simulator has one."""
    return env.fingerprint if isinstance(env, CompiledEnv) else None


def factory_of(source: Any) -> Any:
    """What makes the environment of an id or a factory. An object that is already made has none."""
    if isinstance(source, str):
        return _find_factory(source)
    return source if _is_factory(source) else None


def jax_maker(source: Any) -> Callable[[Mapping[str, Any]], Any]:
    """Returns what makes a JAX environment from its options, without the checks of `open_env`."""
    name = _name_of(source)
    factory = factory_of(source) or (lambda: source)
    start = _starting_folder(name)

    def make(options: Mapping[str, Any]) -> Any:
        with _blaming(name), WorkingFolder(start):
            return _adapted(_call_factory(factory, options))

    return make


def with_info(env: E, names: tuple[str, ...]) -> E:
    """Returns the environment, with those entries of its `info` added to each step."""
    if names and isinstance(env, CompiledEnv):
        with _blaming(env.name):
            _require_info(env, names)
    limits = Limits.of(env.spaces)
    names = tuple(dict.fromkeys(names + (limits.info_keys if limits else ())))
    return dataclasses.replace(env, spaces=dataclasses.replace(env.spaces, info_names=names))


def with_limits(env: E, texts: str | Sequence[str]) -> E:
    """Returns the environment with these limits after those that it has. Its steps carry the `info` that they read."""
    added = [texts] if isinstance(texts, str) else texts
    texts = tuple(dict.fromkeys([*env.spaces.limits, *(parse_limit(text).text for text in added)]))
    if texts == env.spaces.limits:
        return env
    limited = dataclasses.replace(env, spaces=dataclasses.replace(env.spaces, limits=texts))
    require_limited_info(limited)
    return with_info(limited, env.spaces.info_names)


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
    if isinstance(env, CompiledEnv):
        report_problems(env.name, compiled_large_value_problems(env))


def _starting_folder(name: str) -> str | None:
    return folder_after_import(name.removeprefix("gymnasium/").rpartition(":")[0])


def _adapted(env: Any) -> Any:
    if isinstance(env, tuple) and hasattr(env[0], "step_env"):
        return GymnaxEnv(*env)  # `gymnax.make` returns an environment with its parameters.
    return GymnaxEnv(env) if hasattr(env, "step_env") else env


def _open_compiled(name: str, env: Any, use_masks: bool) -> CompiledEnv:
    env = _adapted(env)
    check_members(env)
    is_ours = type(env).__module__.startswith("jaxdaw.")
    trusted = is_ours and name in BUILT_IN_ENVS

    spaces = read_spaces(env, offers_mask=False, use_masks=False)
    if isinstance(env, Simulator):
        spaces = dataclasses.replace(spaces, action=env.run_action_space)
    if trusted:
        first = FirstReset(list(spaces.paths), offers_mask=False, problems=[])
    else:
        first = trace_first_reset(env, spaces, use_masks)
    spaces = dataclasses.replace(spaces, masked=first.offers_mask and isinstance(spaces.action, Choices))
    layout = Layout(shapes_of(spaces), first.order)
    spaces, name_problems = with_names(spaces, {kind: getattr(env, kind, None) for kind in KINDS}, layout)

    compiled = CompiledEnv(
        name=name,
        env=env,
        spaces=spaces,
        identity=env if is_ours else object(),
        layout=layout,
        problems=(*first.problems, *name_problems),
        trusted=trusted,
        fingerprint=env.fingerprint if isinstance(env, Simulator) else None,
    )
    if not trusted:
        check_shapes(compiled)
    return compiled


def _require_info(env: CompiledEnv, names: tuple[str, ...]) -> None:
    if not hasattr(env.env, "info"):
        raise InputError("env_info is set, but it has no `info(state)`")

    def first_info() -> Any:
        state, _ = env.reset(jax.random.key(0))
        return env.env.info(state.inner)

    offered = jax.eval_shape(first_info)
    missing = [name for name in names if name not in offered]
    if missing:
        raise unknown("env_info", missing[0], offered)


def _find_factory(env_id: str) -> Callable[..., Any]:
    """Finds what makes the environment of an id: one of ours, a plugin's, one in a user's module, or Gymnasium's."""
    if env_id in BUILT_IN_ENVS:
        built_in = BUILT_IN_ENVS[env_id]
        return functools.partial(pkgutil.resolve_name(built_in.location), **built_in.options)
    if is_simulator(env_id):
        return open_simulator(env_id).environment
    back_end, _, rest = env_id.partition("/")
    if back_end == "gymnax":
        return lambda **options: make_gymnax(rest, options)
    if back_end == "atari":
        return functools.partial(Atari, rest)
    if back_end == "atari-fast":
        return functools.partial(FastAtari, rest)
    if env_id.startswith("MiniGrid-"):
        return functools.partial(make_minigrid, env_id)
    plugins = list(entry_points(group=ENTRY_POINT_GROUP, name=env_id))
    if plugins:
        return plugins[0].load()

    location = rest if back_end == "gymnasium" else env_id
    module_name, _, name = location.rpartition(":")
    if module_name:
        with _blaming(env_id):
            module = import_from_here(module_name)
        if name not in gymnasium.registry and hasattr(module, name):
            found = getattr(module, name)
            return found if _is_factory(found) else lambda: found
    if name not in gymnasium.registry:
        _import_package_that_registers(name)
    if name not in gymnasium.registry and (os.path.exists(env_id) or env_id.startswith(("/", "."))):  # noqa: PTH110
        raise InputError(f"There is no simulator in {env_id}. Make one with `jaxdaw fit PLANT.yaml --out DIR`.")
    if name not in gymnasium.registry:
        raise unknown("environment", env_id, [*gymnasium.registry, *BUILT_IN_ENVS])
    entry_point = gymnasium.registry[name].entry_point
    if module_name and isinstance(entry_point, str):
        with _blaming(env_id):  # Gymnasium would not look for it in the working folder.
            import_from_here(entry_point.partition(":")[0])
    # The spec travels to subprocesses, where the id may never have been registered.
    return functools.partial(_make_gymnasium, gymnasium.registry[name])


def _is_factory(source: Any) -> bool:
    return isinstance(source, type) or (callable(source) and not hasattr(source, "step"))


def _import_package_that_registers(name: str) -> None:
    if _may_be_atari(name):
        import_extra("ale_py", "atari", name)
    elif name.startswith("popgym-"):
        import_extra("popgym", "popgym", name)
    elif name.startswith(("MiniGrid-", "BabyAI-")):
        import_extra("minigrid", "minigrid", name)


def _may_be_atari(name: str) -> bool:
    if name.startswith("ALE/"):
        return True
    match = _OLD_ATARI_ID.fullmatch(name)
    if match is None:
        return False
    known_games = {rom.replace("_", "") for rom in RANDOM_AND_HUMAN}
    if match["variant"] or match["game"].lower() in known_games:
        return True
    # Any id of this form may be a rarer game, but that is no reason to ask for the extra.
    return importlib.util.find_spec("ale_py") is not None


def _make_gymnasium(spec: Any, **options: Any) -> gymnasium.Env:
    # jaxdaw checks each step itself, with an error where Gymnasium's checker would only warn.
    return gymnasium.make(dataclasses.replace(spec, disable_env_checker=True), **options)


def _name_of(source: Any) -> str:
    if isinstance(source, str):
        return source
    return getattr(source, "__name__", type(source).__name__)


def _call_factory(factory: Callable[..., Any], options: Mapping[str, Any]) -> Any:
    parameters = inspect.signature(factory).parameters
    takes_any_option = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    unknown_options = [key for key in options if key not in parameters]
    if unknown_options and not takes_any_option:
        raise unknown("option", unknown_options[0], parameters)
    return factory(**options)


@contextlib.contextmanager
def _blaming(name: str) -> Iterator[None]:
    """Puts the environment's name on whatever goes wrong while it is set up."""
    try:
        yield
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        if isinstance(error, gymnasium.error.DependencyNotInstalled):
            for extra in ("box2d", "mujoco"):
                if extra in str(error).lower():
                    raise missing_extra(extra, name) from error
        problem = str(error) if isinstance(error, InputError | EnvError) else describe(error)
        raise InputError(f"Cannot use the environment {name}: {problem}") from error
