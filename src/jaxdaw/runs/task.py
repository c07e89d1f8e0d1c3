"""A task is what a run trains on, an environment or a dataset, and perhaps where it is evaluated."""

import contextlib
import dataclasses
import functools
import json
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxdaw.core.spaces import RULES, Spaces
from jaxdaw.datasets.dataset import Dataset
from jaxdaw.datasets.plants.row_sample import RowSample
from jaxdaw.envs.action_span import with_action_span
from jaxdaw.envs.host.source import HostEnv
from jaxdaw.envs.registry import Env, open_env, with_info, with_limits
from jaxdaw.envs.scenarios.opening import open_mix, require_alike
from jaxdaw.envs.simulator.folder import is_simulator, open_simulator
from jaxdaw.errors import InputError, RunWarning
from jaxdaw.policies.matching import require_same_spaces
from jaxdaw.runs.offline.opening import open_dataset
from jaxdaw.runs.references import with_policy
from jaxdaw.runs.storage.checkpoint import latest_checkpoint
from jaxdaw.runs.storage.names import CHECKPOINTS
from jaxdaw.settings.config import Config

_open_reused: ContextVar[Callable[[str], Env] | None] = ContextVar("open_reused", default=None)


@dataclass(frozen=True)
class Task:
    source: Env | Dataset
    """What the run trains on."""
    env: Env | None
    """Where it is evaluated. A run on a dataset may have nowhere."""
    held_out: Env | None = None
    """The scenarios that are only scored, at the end."""
    row_sample: RowSample | None = None
    """Some of the rows of a plant's log that it learns from, directly or through a simulator."""

    @property
    def name(self) -> str:
        return (self.env or self.source).name

    @property
    def spaces(self) -> Spaces:
        return (self.env or self.source).spaces

    @property
    def dataset(self) -> Dataset | None:
        return self.source if isinstance(self.source, Dataset) else None

    @property
    def fingerprint(self) -> str | None:
        """The dataset's, by which a resumed run knows that it has not changed."""
        return None if self.dataset is None else self.dataset.fingerprint

    @property
    def trains_on_host(self) -> bool:
        return isinstance(self.source, HostEnv)


def open_task(
    config: Config, objects: Mapping[str, Any], trained: Spaces | None = None, learned: str | None = None
) -> Task:
    """`trained` are the spaces of the weights that the run goes on from, if it does.

    `learned` is the fingerprint of the dataset of a run that resumes.
    """
    if config.data is not None and not config.has_env:
        if config.stop_at_return is not None or config.env_info:
            raise InputError("stop_at_return and env_info need episodes to be played, not only a log. Add --env.")
        if config.scenarios is not None or config.against is not None:
            raise InputError("scenarios and against need episodes to be played, not only a log. Add --env.")
        # With no environment to say what the columns are, a teacher or inherited weights do.
        spaces = trained or _spaces_of_run(config.teacher) or _spaces_of_run(config.init_from)
        dataset = open_dataset(config, spaces, learned=learned)
        return Task(source=dataset, env=None, row_sample=dataset.row_sample)
    env = open_config_env(config, objects)
    held_out = _open_held_out(config, objects, env)
    if trained is None:
        env = with_action_span(env)
    else:
        env = _masked_as_trained(as_trained(env, trained), trained)
        require_same_spaces(env.spaces, trained, found_in=env.name, trained_in="this run")
    source = env if config.data is None else open_dataset(config, env.spaces, learned=learned)
    row_sample = source.row_sample if isinstance(source, Dataset) else simulated_rows(config.env)
    return Task(source, env, held_out and dataclasses.replace(held_out, spaces=env.spaces), row_sample)


def simulated_rows(env: str | None) -> RowSample | None:
    """Some of the rows that the environment was fitted to, if it is a simulator."""
    if env is None or not is_simulator(env):
        return None
    stored = open_simulator(env)
    seen = stored.record.part(~stored.record.held_out)
    return RowSample.of(stored.signals.states[0], seen.time, seen.states[:, 0], stored.fingerprint)


def _open_held_out(config: Config, objects: Mapping[str, Any], trained_on: Env) -> Env | None:
    scenarios = config.scenarios_to_play(held_out=True)
    if not scenarios:
        return None
    env = open_mix(objects.get("env", config.env), scenarios, use_masks=config.action_masks)
    env = with_limits(with_info(env, config.env_info), config.limits)
    require_alike(env, next(iter(scenarios)), trained_on, next(iter(config.scenarios_to_play(held_out=False))))
    return env


def open_config_env(config: Config, objects: Mapping[str, Any]) -> Env:
    source = objects.get("env", config.env)
    if source is None:
        raise InputError("No environment is named. Give one, such as --env CartPole-v1 or env='CartPole-v1'.")
    open_reused = _open_reused.get()
    if trained_on := config.scenarios_to_play(held_out=False):
        env = open_mix(source, trained_on, use_masks=config.action_masks)
    elif isinstance(source, str) and open_reused is not None:
        env = open_reused(json.dumps([source, config.env_options, config.action_masks]))
    else:
        env = open_env(source, config.env_options, use_masks=config.action_masks)
    return with_limits(with_info(env, config.env_info), config.limits)


@contextlib.contextmanager
def reusing_envs() -> Iterator[None]:
    """Runs that name one environment get one object, and so can share a program. Nothing may change it meanwhile."""

    @functools.lru_cache(maxsize=16)
    def open_reused(request: str) -> Env:
        name, options, use_masks = json.loads(request)
        return open_env(name, options, use_masks=use_masks)

    token = _open_reused.set(open_reused)
    try:
        yield
    finally:
        _open_reused.reset(token)


def as_trained(env: Env, trained: Spaces) -> Env:
    """The environment as a stored run saw it: under that run's rules. Masks hold, unless those rules read none."""
    spaces = env.spaces.scaled_as(trained)
    if (
        not spaces.strict
        and isinstance(env, HostEnv)
        and (env.wrapper_effects.bypassed or env.wrapper_effects.scored_at)
    ):
        message = (
            f"{env.name} has wrappers that keep statistics or scale rewards. This run goes on with them as it was "
            "trained: scores are in their units, and their statistics were not saved. A new run has neither fault."
        )
        warnings.warn(message, RunWarning, stacklevel=3)
    env = dataclasses.replace(env, spaces=spaces)
    return env if spaces.strict else _masked_as_trained(env, trained)


def _masked_as_trained(env: Env, trained: Spaces) -> Env:
    """A run that had no masks has no place for them in its state."""
    if trained.masked or not env.spaces.masked:
        return env
    if trained.rules > 2:
        raise InputError(
            f"{env.name} has action masks, but these weights were trained without them. Train a new run with them, "
            "or go on without them with --action-masks false."
        )
    message = f"{env.name} has action masks, but this run was trained without them, and goes on so."
    warnings.warn(message, RunWarning, stacklevel=3)
    return dataclasses.replace(env, spaces=dataclasses.replace(env.spaces, masked=False))


def _spaces_of_run(path: str | None) -> Spaces | None:
    """`None` unless `path` is a run folder with a checkpoint."""
    if not path:
        return None
    run, _ = with_policy(path)
    folder = Path(run).expanduser() / CHECKPOINTS
    checkpoint = latest_checkpoint(folder, with_states=False) if folder.is_dir() else None
    if checkpoint is None:
        return None
    return dataclasses.replace(checkpoint.spaces.under_rules(RULES), info_names=(), limits=())
