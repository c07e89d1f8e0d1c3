"""Sorts the keyword arguments of a run into settings, and the Python objects that a config can only name."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxdaw.core.spaces import Box
from jaxdaw.datasets.plants.description import Plant, is_description, read_plant
from jaxdaw.envs.host.source import HostEnv
from jaxdaw.envs.registry import env_id_of
from jaxdaw.envs.simulator.folder import Stored, is_simulator, open_simulator
from jaxdaw.errors import InputError
from jaxdaw.policies.outside import by_name
from jaxdaw.runs.references import with_run_policy
from jaxdaw.runs.task import open_config_env
from jaxdaw.settings.agents import traits
from jaxdaw.settings.choices import LEFT_TO_A_SIMULATOR
from jaxdaw.settings.conditional import settled
from jaxdaw.settings.config import Config
from jaxdaw.settings.fields import once_each, switchable, walk
from jaxdaw.settings.sources import Source, build_config
from jaxdaw.settings.spellings import respelt

FALLBACK_OBJECT = "fallback"


def read_request(source: Source, options: Mapping[str, Any]) -> tuple[Config, dict[str, Any]]:
    """The config that `train` was asked for, and its Python objects by name."""
    base = build_config(source)
    settings = respelt_objects(options, base)
    if settings.get("env") is None:
        settings.pop("env", None)
    else:
        settings["env"] = env_id_of(settings["env"])
    objects = _take_objects(settings, base)
    for name in settings.keys() & {"teacher", "data", "init_from", "against"}:
        settings[name] = _as_text(settings[name])
    config = build_config(base, settings)
    config = dataclasses.replace(
        config,
        teacher=_source_name(config.teacher),
        fallback=_source_name(config.fallback),
        init_from=_source_name(config.init_from),
        against=_source_name(config.against),
        data=data_name(config.data),
        env=env_id_of(config.env),
    )
    on_simulator = is_simulator(config.env) and config.data is None
    if on_simulator:
        config = _with_suggestions(config, open_simulator(str(config.env)), has_teacher="teacher" in objects)
    if config.data is not None and is_description(config.data):
        config = _with_plant_lags(config, read_plant(Path(config.data)))
    if config.on_host or config.on_track or config.on_simulator:
        env = open_config_env(config, objects) if config.data is None else None
        is_continuous = env is not None and isinstance(env.spaces.action, Box)
        config = settled(
            config, on_host=isinstance(env, HostEnv), is_continuous=is_continuous, on_simulator=on_simulator
        )
    # A stored config may list an object, and the environment is the one that an id can replace.
    names = set(config.python_objects)
    if config.env is not None:
        names.discard("env")
    if config.fallback is not None:
        names.discard(FALLBACK_OBJECT)
    return dataclasses.replace(config, python_objects=tuple(sorted(names | objects.keys()))), objects


def respelt_objects(objects: Mapping[str, Any], config: Config) -> dict[str, Any]:
    parts = traits(config.agent).parts
    return once_each((respelt(name, parts), value) for name, value in objects.items())


def require_objects(config: Config, objects: Mapping[str, Any], needed: tuple[str, ...]) -> None:
    """Checks that the `needed` ones of the config's Python objects were passed, and none that it never had."""
    missing = [name for name in config.python_objects if name in needed and name not in objects]
    if missing:
        raise InputError(
            f"This run was given Python objects that it cannot store. Pass them again from Python: "
            f"{', '.join(f'{name}=...' for name in missing)}."
        )
    unexpected = objects.keys() - set(config.python_objects)
    if unexpected:
        raise InputError(f"This run was not started with {', '.join(sorted(unexpected))}, so it cannot take it.")


def agent_parts(objects: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in objects.items() if name not in ("env", "against", FALLBACK_OBJECT)}


def fallback_source(given: Any) -> Any:
    """Text, unless it is a Python object that has no name to be imported by."""
    return by_name(given if callable(given) else _as_text(given))


def data_name(given: str | os.PathLike | None) -> str | None:
    """A file by its whole path, so that `resume` finds it from any folder. Anything else may be a Minari id."""
    name = _as_text(given)
    if isinstance(name, str) and os.path.isfile(Path(name).expanduser()):  # noqa: PTH113
        return _whole_path(name)
    return name


def _with_suggestions(config: Config, simulator: Stored, *, has_teacher: bool) -> Config:
    """A policy in a simulator tracks the reward's set points, or else has a lag, unless the user says otherwise.

    An agent that can match a teacher starts from the rule in use.
    """
    has_start = has_teacher or config.has_teacher or config.init_from is not None
    teacher = config.env if traits(config.agent).matches_teacher and not has_start else None
    track = ["=".join(pair) for pair in simulator.signals.set_points]
    # Tracked errors hold the past that a law needs, and a search among lags as well ends at gains that cancel.
    suggested = {"track": track, "lags": 0 if track or config.track else 1, "teacher": teacher}
    unset = [name for name in LEFT_TO_A_SIMULATOR if name not in config.chosen and not getattr(config, name)]
    return build_config(config, {name: suggested[name] for name in unset})


def _with_plant_lags(config: Config, plant: Plant) -> Config:
    """A plant's last action still acts on it, so a policy has a lag unless the user or the description says."""
    if "lags" in config.chosen or config.lags:
        return config
    return build_config(config, {"lags": 1 if plant.lags is None else plant.lags})


def _source_name(name: str | None) -> str | None:
    """A run, one of its policies or a file by its whole path, so that `resume` finds it from any folder."""
    path, policy = with_run_policy(name)
    if path is None or not os.path.exists(Path(path).expanduser()):  # noqa: PTH110
        return name
    return _whole_path(path) if policy is None else f"{_whole_path(path)}:{policy}"


def _whole_path(name: str) -> str:
    return str(Path(name).expanduser().resolve())


def _as_text(given: Any) -> Any:
    """From Python, a setting that names a file or a folder may be a path or a `Run`, but a config holds text."""
    if isinstance(given, tuple):
        return ":".join(str(_as_text(part)) for part in given)
    given = getattr(given, "path", given)
    return os.fspath(given) if isinstance(given, os.PathLike) else given


def _take_objects(settings: dict[str, Any], base: Config) -> dict[str, Any]:
    """Moves the Python objects out of `settings`."""
    objects = {}
    for name in traits(base.agent).parts:
        is_named_teacher = name == "teacher" and not callable(settings.get(name))
        if name in settings and not is_named_teacher:
            objects[name] = settings.pop(name)
            _require_kind(name, objects[name], base)
    if "teacher" in objects:
        settings["teacher"] = None
    if FALLBACK_OBJECT in settings:
        settings[FALLBACK_OBJECT] = fallback_source(settings[FALLBACK_OBJECT])
        if not isinstance(settings[FALLBACK_OBJECT], str | None):
            objects[FALLBACK_OBJECT] = settings[FALLBACK_OBJECT]
            settings[FALLBACK_OBJECT] = None
    # A baseline whose rule is a Python object cannot be opened from its folder alone.
    if getattr(settings.get("against"), "is_baseline", False) and "policy" in settings["against"].config.python_objects:
        objects["against"] = settings["against"]
    if not isinstance(settings.get("env", ""), str):
        objects["env"] = settings["env"]
        settings["env"] = None
    return objects


def _require_kind(name: str, value: Any, base: Config) -> None:
    if name == "optimiser":
        kind = "an Optax optimiser"
        fits = hasattr(value, "update") and hasattr(value, "init")
    else:
        kind = "a function"
        fits = callable(value)
    if not fits:
        alike = [path for path, _, _ in (*switchable(base.agent), *walk(base.agent)) if name in path][:4]
        raise InputError(
            f"{name} is {value!r}, but must be {kind}. "
            f"To change a setting, pass agent={{NAME: value}}, with a name such as {', '.join(alike)}."
        )
