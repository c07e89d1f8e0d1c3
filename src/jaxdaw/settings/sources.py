"""Building a config in layers: a preset, then a file, then flags or keyword arguments."""

import contextlib
import dataclasses
import functools
import os
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from jaxdaw.errors import InputError, RunWarning, unknown
from jaxdaw.settings.agents import ENTRY_POINT_GROUP, AgentSettings, agent_names, default_agent, traits
from jaxdaw.settings.baseline import Baseline
from jaxdaw.settings.choices import as_given, as_listed, values_of, with_choices
from jaxdaw.settings.conditional import CONDITIONS, entries_after
from jaxdaw.settings.config import Config
from jaxdaw.settings.fields import convert, dotted, once_each, take, updated
from jaxdaw.settings.memoroids import from_memoroids, is_memoroids
from jaxdaw.settings.migrations import upgraded_config
from jaxdaw.settings.numerals import Written, check_option
from jaxdaw.settings.spellings import canonical, respelt
from jaxdaw.settings.task_clips import with_clips_after, with_clips_listed
from jaxdaw.settings.yaml_files import read_mapping

Source = str | os.PathLike | AgentSettings | Config

MAX_CHAIN = 20

_PRESETS = Path(__file__).parent / "presets"
# What `--debug` changes in every run.
_TINY = {
    "steps": 32,
    "log_steps": 16,
    "eval_steps": 32,
    "eval_episodes": 1,
    "eval_episode_steps": 8,
    "eval_least_steps": 0,
}


@functools.cache
def presets() -> dict[str, Path]:
    """The file of each preset, by its name. Files whose names start with an underscore are only bases for others."""
    found = {path.relative_to(_PRESETS).with_suffix("").as_posix(): path for path in _PRESETS.rglob("[!_]*.yaml")}
    return dict(sorted(found.items()))


def preset_summary(name: str) -> str:
    """The comment on a preset's first line."""
    return presets()[name].read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")


def build_config(source: Source, changes: Mapping[str, Any] | None = None) -> Config:
    """The config of a preset's name, a file or an agent's settings, with `changes` on top."""
    if changes is None:
        changes = {}
    if isinstance(source, str | os.PathLike):
        config = _load(os.fspath(source), Path(), inside=())
    elif isinstance(source, Config):
        config = source
    elif dataclasses.is_dataclass(source) and not isinstance(source, type) and hasattr(source, "implementation"):
        _require_registered(source)
        defaults = Config(agent=type(source)())
        config = with_choices(defaults, Config(agent=source), changes={"agent": source})
    else:
        raise InputError(f"Expected a preset, a YAML file or settings such as jaxdaw.DQN(), not {source!r}.")
    _check_options(changes)
    return _layer(config, changes)


def load_base(name: str, folder: Path) -> Config:
    """The config of a preset, or of a file that is named from inside `folder`."""
    return _load(name, folder, inside=())


def config_from_dict(values: Mapping[str, Any]) -> Config:
    """The inverse of `Config.as_dict`."""
    return as_given(_layer(Config(), _as_stored(values)))


def _as_stored(value: Any) -> Any:
    """Reads forms such as -.5 as text. No float is stored so, and earlier releases stored such text without quotes."""
    if isinstance(value, Mapping):
        return {key: _as_stored(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_stored(item) for item in value]
    return value.text if isinstance(value, Written) else value


def _check_options(changes: Mapping[str, Any]) -> None:
    for name, value in dotted(changes):
        if canonical(name).startswith("env_options."):
            check_option(value, name)


def _require_registered(agent: Any) -> None:
    """Refuses an agent that has no entry point, since a stored run finds its agent by name."""
    name = getattr(agent, "name", None)
    if name not in agent_names() or type(default_agent(name)) is not type(agent):
        raise InputError(
            f"{type(agent).__name__} is not a registered agent, so its runs could not be opened again. "
            f"Give it an entry point in the group {ENTRY_POINT_GROUP!r}, under its own `name`."
        )


def _load(name: str, folder: Path, inside: tuple[Path, ...]) -> Config:
    """The config of a preset or a file, on top of its `base`. `inside` holds the files whose `base` led here."""
    try:
        path = _find(name, folder)
    except InputError as error:
        if not inside:
            raise
        raise InputError(f"{inside[-1]}, base: {error}") from None
    if path is None:
        return Config(agent=default_agent(name))
    if any(path.samefile(other) for other in inside):
        raise InputError(f"{path} is its own base. Name a preset or another file in `base`.")
    if len(inside) >= MAX_CHAIN:
        raise InputError(f"{inside[0]} starts a chain of more than {MAX_CHAIN} files through `base`. Merge some.")
    values = read_mapping(path)
    if is_memoroids(values):
        return _memoroids_config(path, values)
    with _naming(path):
        base = convert(str | None, take(values, "base").get("base"), "base")
    config = Config() if base is None else _load(base, path.parent, inside=(*inside, path))
    is_preset = path.is_relative_to(_PRESETS)
    if is_preset:
        config = dataclasses.replace(config, task_clips=())
    with _naming(path):
        config = _layer(config, values)
    if base is None and "python_objects" in values:
        return as_listed(config)
    _check_options(values)
    if not is_preset:
        return config
    if config.env is not None and not path.stem.endswith("-paper"):
        config = with_clips_listed(config)
    return as_given(config)


def _find(name: str, folder: Path) -> Path | None:
    """The file of a preset or a path, or `None` for an agent that has no preset."""
    wanted = canonical(name).replace("_", "-")
    # Listing entry points is slow, so it waits until another package's agent could be meant.
    british = respelt(wanted, presets())
    if british != wanted and wanted not in agent_names():
        wanted = british
    path = presets().get(wanted, folder / name)
    try:
        if path.is_file():
            return path
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if name in agent_names():
        return None
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a YAML file, or continue a run with `jaxdaw resume`.")
    if path.suffix.lower() in (".yaml", ".yml", ".json"):
        raise InputError(f"There is no config file {path}.")
    raise unknown("preset", name, presets())


@contextlib.contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _memoroids_config(path: Path, values: Mapping[str, Any]) -> Config:
    with _naming(path):
        changes, notices = from_memoroids(values)
        config = as_given(_layer(Config(), changes))
    for notice in notices:
        warnings.warn(notice, RunWarning, stacklevel=5)
    return config


def _layer(config: Config, changes: Mapping[str, Any]) -> Config:
    """`config` with one layer of `changes` on top. A layer may name another agent, or turn `debug` on."""
    changes = upgraded_config(changes)
    agent = _take_agent(changes)
    if agent is None:
        agent = config.agent
    if agent is None:
        raise InputError("No agent is named. Add a line such as `base: dqn`, or `name: dqn` under `agent`.")
    if type(agent) is not type(config.agent):
        config = _with_agent(config, agent)

    top_level = {canonical(key).partition(".")[0]: value for key, value in changes.items()}
    if convert(bool, top_level.get("debug", False), "debug") and not config.debug:
        config = _shrunk(config)
    changed = updated(config, changes)
    if type(changed.agent) is not type(agent):
        raise InputError(f"agent is {changed.agent!r}, but must be a group of settings.")

    # Options belong to their environment, so they do not outlive a change of it.
    options = dict(config.env_options) if config.env in (None, changed.env) else {}
    if "env_options" in top_level:
        options.update(changed.env_options)
    conditional = {condition: entries_after(config, condition, changes) for condition in CONDITIONS}
    changed = dataclasses.replace(changed, env_options=options, **conditional)
    # New entries are tried here, so that a mistake in one is found on any task.
    for condition, entries in conditional.items():
        updated(config, {name: value for name, value in entries.items() if name not in getattr(config, condition)})
    return with_clips_after(config, with_choices(config, changed, changes), changes)


def _with_agent(config: Config, agent: AgentSettings | Baseline) -> Config:
    """`config` with another agent, which takes over every setting that the earlier one did not have at its default."""
    earlier = config.agent
    if earlier is None or config.is_baseline:
        return dataclasses.replace(config, agent=agent)
    defaults = values_of(Config(agent=type(earlier)()))
    own = {name: value for name, value in values_of(config).items() if name.startswith("agent.")}
    kept = {name: value for name, value in own.items() if name not in defaults or value != defaults[name]}
    try:
        changed = dataclasses.replace(config, agent=updated(Config(agent=agent), kept).agent)
        for condition in CONDITIONS:
            updated(changed, getattr(config, condition))
    except InputError as error:
        raise InputError(
            f"agent.name is {agent.name}, which cannot take over the settings that the base gives {earlier.name}. "
            f"{error} Or start from a preset of its own, as with `base: {agent.name}`."
        ) from None
    return changed


def _shrunk(config: Config) -> Config:
    """`config` at the tiny sizes of `--debug`."""
    agent_changes = dict(traits(config.agent).tiny)
    memory = getattr(config.agent, "memory", None)
    for name, value in getattr(memory, "tiny", {}).items():
        agent_changes[f"memory.{name}"] = value
    tiny = updated(config, {**_TINY, "agent": agent_changes})
    before = values_of(config)
    after = values_of(tiny)
    chosen = {name: typed for name, typed in config.chosen.items() if before.get(name) == after.get(name)}
    return dataclasses.replace(tiny, chosen=chosen, on_host={}, on_track={}, on_simulator={})


def _take_agent(changes: dict[str, Any]) -> AgentSettings | Baseline | None:
    """Removes the agent's name from `changes`, and returns that agent's defaults."""
    names = []
    for key, value in list(changes.items()):
        if canonical(key) == "agent.name" or (canonical(key) == "agent" and isinstance(value, str)):
            names.append(changes.pop(key))
        elif canonical(key) == "agent" and isinstance(value, Mapping):
            changes[key] = {inner: item for inner, item in value.items() if canonical(inner) != "name"}
            names += [item for inner, item in value.items() if canonical(inner) == "name"]
    named = once_each(("agent.name", name) for name in names)
    return default_agent(named["agent.name"]) if named else None
