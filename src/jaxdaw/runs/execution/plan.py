"""A config checked against its environment, with all its counts turned into ticks."""

import contextlib
import dataclasses
import functools
import json
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import jax

from jaxdaw.agents.common.hooks import DATASET, ChecksBudget, Staged, Tabulated, check_hooks
from jaxdaw.agents.common.mode import RunMode
from jaxdaw.agents.common.protocol import Agent, build_agent
from jaxdaw.core.clock import Clock, ticks_in
from jaxdaw.core.hooks import implements
from jaxdaw.core.spaces import Spaces
from jaxdaw.datasets.dataset import Dataset
from jaxdaw.envs.compiled import CompiledEnv
from jaxdaw.envs.host.source import HostEnv
from jaxdaw.envs.registry import Env, open_env, with_info
from jaxdaw.errors import InputError, RunWarning
from jaxdaw.runs.execution.program import Program
from jaxdaw.runs.execution.teacher import GivenTeacher, teacher_name
from jaxdaw.runs.execution.vetting import require_enough_copies, under_rules, vet_new_run
from jaxdaw.runs.offline.opening import NoEnv, data_name, open_dataset, spaces_of_run
from jaxdaw.settings.agents import traits
from jaxdaw.settings.config import Config
from jaxdaw.settings.fields import INT32_MAX, once_each, walk
from jaxdaw.settings.on_host import settled
from jaxdaw.settings.sources import Source, build_config
from jaxdaw.settings.spellings import respelt

LOG_ROWS, EVALUATIONS = 100, 10

_reused: ContextVar[Callable[[str], Env] | None] = ContextVar("reused", default=None)


@dataclass(frozen=True)
class Plan:
    config: Config
    env: Env | NoEnv
    agent: Agent
    """Built on the plain settings, for questions asked outside the compiled program."""
    program: Program
    ticks: int
    log_ticks: int
    eval_ticks: int
    stage_ends: tuple[int, ...]
    dataset: Dataset | None

    @property
    def playable(self) -> Env:
        assert not isinstance(self.env, NoEnv)
        return self.env

    def evaluates_at(self, tick: int) -> bool:
        due = tick == self.ticks or (tick % self.eval_ticks == 0 and (tick > 0 or self._by_iteration))
        return due and self.config.has_env

    def logs_at(self, tick: int) -> bool:
        return tick == self.ticks or tick % self.log_ticks == 0 or (self._by_iteration and self.evaluates_at(tick))

    @functools.cached_property
    def _by_iteration(self) -> bool:
        return implements(self.agent, Tabulated)

    def clock(self, tick: int) -> Clock:
        return Clock(tick, self.config.agent.envs, int(self.program.horizon))

    def steps_at(self, tick: int) -> int:
        return tick * self.config.agent.envs


def read_request(source: Source, options: Mapping[str, Any]) -> tuple[Config, dict[str, Any]]:
    """Sorts keyword arguments into settings and Python objects, and names the objects in the config."""
    base = build_config(source)
    options = respelt_objects({k: v for k, v in options.items() if not (k == "env" and v is None)}, base)
    named = {"teacher": teacher_name(options.pop("teacher"))} if not callable(options.get("teacher", len)) else {}
    named |= {"data": data_name(options.pop("data"))} if "data" in options else {}
    objects = {name: options.pop(name) for name in traits(base.agent).parts if name in options}
    for name, value in objects.items():
        if not (hasattr(value, "update") and hasattr(value, "init") if name == "optimiser" else callable(value)):
            settings = [path for path, _, _ in walk(base.agent) if name in path][:4]
            raise InputError(
                f"{name} is {value!r}, but must be {'an Optax optimiser' if name == 'optimiser' else 'a function'}. "
                f"To change a setting, pass agent={{NAME: value}}, with a name such as {', '.join(settings)}."
            )
    if not isinstance(options.get("env", ""), str):
        objects["env"], options["env"] = options["env"], None
    config = build_config(base, options | named | ({"teacher": None} if "teacher" in objects else {}))
    config = dataclasses.replace(config, teacher=teacher_name(config.teacher), data=data_name(config.data))
    if config.on_host:
        config = settled(config, on_host=config.data is None and isinstance(open_config_env(config, objects), HostEnv))
    wanted = [name for name in config.python_objects if name != "env" or config.env is None]
    return dataclasses.replace(config, python_objects=tuple(sorted({*wanted, *objects}))), objects


def respelt_objects(objects: Mapping[str, Any], config: Config) -> dict[str, Any]:
    return once_each((respelt(name, traits(config.agent).parts), value) for name, value in objects.items())


def require_objects(config: Config, objects: Mapping[str, Any], needed: tuple[str, ...]) -> None:
    """Checks that the `needed` ones of the config's Python objects were passed, and no strangers."""
    if missing := [name for name in config.python_objects if name in needed and name not in objects]:
        raise InputError(
            f"This run was given Python objects that it cannot store. Pass them again from Python: "
            f"{', '.join(f'{name}=...' for name in missing)}."
        )
    if strangers := objects.keys() - set(config.python_objects):
        raise InputError(f"This run was not started with {', '.join(sorted(strangers))}, so it cannot take it.")


@contextlib.contextmanager
def reusing_envs() -> Iterator[None]:
    """Runs that name one environment get one object, and so can share a program. Nothing may change it meanwhile."""

    @functools.lru_cache(maxsize=16)
    def opened(request: str) -> Env:
        name, options, use_masks = json.loads(request)
        return open_env(name, options, use_masks=use_masks)

    token = _reused.set(opened)
    try:
        yield
    finally:
        _reused.reset(token)


def open_config_env(config: Config, objects: Mapping[str, Any]) -> Env:
    source = objects.get("env", config.env)
    if source is None:
        raise InputError("No environment is named. Give one, such as --env CartPole-v1 or env='CartPole-v1'.")
    if isinstance(source, str) and (opened := _reused.get()):
        return with_info(opened(json.dumps([source, config.env_options, config.action_masks])), config.env_info)
    return with_info(open_env(source, config.env_options, use_masks=config.action_masks), config.env_info)


def agent_parts(config: Config, spaces: Spaces, objects: Mapping[str, Any]) -> dict[str, Any]:
    parts = {name: value for name, value in objects.items() if name != "env"}
    if config.teacher is not None or "teacher" in config.python_objects:
        parts["teacher"] = GivenTeacher(objects.get("teacher", config.teacher), spaces)
    return parts


def mode_of(config: Config) -> RunMode:
    return RunMode(offline=config.data is not None, fine_tuning=config.init_from is not None)


def as_trained(env: Env, trained: Spaces) -> Env:
    """The environment as a stored run saw it. An older release may have missed its masks, or had other rules."""
    env = under_rules(env, trained.rules)
    if env.spaces.masked and not trained.masked:
        message = f"{env.name} has action masks, but this run was trained without them, and goes on so."
        warnings.warn(message, RunWarning, stacklevel=3)
        env = dataclasses.replace(env, spaces=dataclasses.replace(env.spaces, masked=False))
    if not env.spaces.matches(trained):
        raise InputError(f"The spaces of {env.name} are not those that this run was trained on.")
    return env


def make_plan(config: Config, objects: Mapping[str, Any], trained: Spaces | None = None) -> Plan:
    """`trained` are the spaces in the checkpoint that the run goes on from."""
    require_objects(config, objects, config.python_objects)
    if jax.dtypes.canonicalize_dtype(float) != "float32":
        raise InputError("JAX is in 64-bit mode, but jaxdaw trains in float32. Turn jax_enable_x64 off.")
    env, dataset = _open_task(config, objects, trained)
    config = settled(config, on_host=dataset is None and isinstance(env, HostEnv))
    parts, envs = agent_parts(config, env.spaces, objects), config.agent.envs
    if dataset and traits(config.agent).offline_implementation:
        parts[DATASET] = lambda: dataset
    check_hooks(agent := build_agent(config.agent, env.spaces, parts, mode_of(config)))
    if not isinstance(env, NoEnv):
        if dataset is None:
            require_enough_copies(config, env)
        if trained is None:
            vet_new_run(config, env, agent)
        if "teacher" in parts:
            parts["teacher"].vet(env)

    horizon = ticks_in(config.horizon, envs)
    if config.schedule_steps is not None and horizon >= INT32_MAX:
        raise InputError(f"schedule_steps is {config.horizon:,}, but must stay below {INT32_MAX * envs:,}.")
    wanted, stage_ends = _wanted(agent, config)
    _check_budget(agent, wanted)
    ticks, updates = agent.pace.budget(wanted)
    if max(ticks, updates) >= INT32_MAX:
        raise InputError(
            f"steps is {config.steps:,}, which takes {ticks:,} ticks and up to {updates:,} updates, but each "
            f"must stay below {INT32_MAX:,}. Lower steps, or raise {traits(config.agent).envs_setting}."
        )

    compiled = env if isinstance(env, CompiledEnv) and dataset is None else None
    program = Program(
        config.agent,
        horizon,
        env.spaces,
        compiled,
        parts,
        dataset and dataset.steps(~dataset.held_out),
        mode_of(config),
    )
    return Plan(config, env, agent, program, ticks, *_periods(agent, config), stage_ends, dataset)


def _open_task(
    config: Config, objects: Mapping[str, Any], trained: Spaces | None
) -> tuple[Env | NoEnv, Dataset | None]:
    if config.data is not None and not config.has_env:
        if config.stop_at_return is not None or config.env_info:
            raise InputError("stop_at_return and env_info need episodes to be played, not only a log. Add --env.")
        dataset = open_dataset(config, trained or spaces_of_run(config.teacher) or spaces_of_run(config.init_from))
        return NoEnv(dataset.name, dataset.spaces), dataset
    env = open_config_env(config, objects)
    env = env if trained is None else as_trained(env, trained)
    return env, None if config.data is None else open_dataset(config, env.spaces)


def keeping_periods(plan: Plan, earlier: Config) -> Plan:
    """Unset periods follow the budget, so a run whose budget changes writes down those that it had."""
    log_steps, eval_steps = map(plan.steps_at, _periods(plan.agent, earlier))
    config = dataclasses.replace(
        plan.config, log_steps=plan.config.log_steps or log_steps, eval_steps=plan.config.eval_steps or eval_steps
    )
    log_ticks, eval_ticks = _periods(plan.agent, config)
    return dataclasses.replace(plan, config=config, log_ticks=log_ticks, eval_ticks=eval_ticks)


def _check_budget(agent: Agent, clock: Clock) -> None:
    if implements(agent, ChecksBudget):
        agent.check(clock)


def _wanted(agent: Agent, config: Config) -> tuple[Clock, tuple[int, ...]]:
    """The clock at the end of the budget, before it is rounded to whole updates, and the ticks at which stages end."""
    envs = config.agent.envs
    wanted = Clock(ticks_in(config.steps, envs), envs, ticks_in(config.horizon, envs))
    stage_ends = tuple(agent.stage_ends(wanted)) if implements(agent, Staged) else ()
    if wanted.tick >= wanted.horizon:
        wanted = wanted._replace(tick=max(wanted.tick, *stage_ends, 0))
    return wanted, stage_ends


def _periods(agent: Agent, config: Config) -> tuple[int, int]:
    """The ticks between log rows, and between evaluations."""
    wanted, _ = _wanted(agent, config)
    ticks, _ = agent.pace.budget(wanted)

    def period(steps: int | None, times: int) -> int:
        if steps is None:
            return agent.pace.budget(wanted._replace(tick=ticks_in(ticks, times)))[0]
        return ticks_in(steps, config.agent.envs)

    return period(config.log_steps, LOG_ROWS), period(config.eval_steps, EVALUATIONS)
