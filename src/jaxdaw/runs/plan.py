"""A config checked against its environment, with all its counts turned into ticks."""

import contextlib
import dataclasses
import functools
import json
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import jax

from jaxdaw.agents.protocol import Agent, Staged, Tabulated, ask, build_agent
from jaxdaw.core.clock import Clock, ticks_in
from jaxdaw.envs.compiled import CompiledEnv
from jaxdaw.envs.registry import Env, open_env, with_info
from jaxdaw.errors import InputError
from jaxdaw.runs.program import Program
from jaxdaw.settings.agents import traits
from jaxdaw.settings.config import Config
from jaxdaw.settings.fields import INT32_MAX, walk
from jaxdaw.settings.sources import Source, build_config

LOG_ROWS, EVALUATIONS = 100, 10

_reused: ContextVar[Callable[[str], Env] | None] = ContextVar("reused", default=None)


@dataclass(frozen=True)
class Plan:
    config: Config
    env: Env
    agent: Agent
    """Built on the plain settings, for questions asked outside the compiled program."""
    program: Program
    ticks: int
    log_ticks: int
    eval_ticks: int
    hand_overs: tuple[int, ...]

    def evaluates_at(self, tick: int) -> bool:
        return tick == self.ticks or (tick % self.eval_ticks == 0 and (tick > 0 or self._by_iteration))

    def logs_at(self, tick: int) -> bool:
        return tick == self.ticks or tick % self.log_ticks == 0 or (self._by_iteration and self.evaluates_at(tick))

    @functools.cached_property
    def _by_iteration(self) -> bool:
        return isinstance(self.agent, Tabulated)

    def clock(self, tick: int) -> Clock:
        return Clock(tick, self.config.agent.envs, int(self.program.horizon))

    def steps_at(self, tick: int) -> int:
        return tick * self.config.agent.envs


def read_request(source: Source, options: Mapping[str, Any]) -> tuple[Config, dict[str, Any]]:
    """Sorts keyword arguments into settings and Python objects, and names the objects in the config."""
    base = build_config(source)
    options = {name: value for name, value in options.items() if not (name == "env" and value is None)}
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
    config = build_config(base, options)
    wanted = [name for name in config.python_objects if name != "env" or config.env is None]
    return dataclasses.replace(config, python_objects=tuple(sorted({*wanted, *objects}))), objects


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


def agent_parts(objects: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in objects.items() if name != "env"}


def make_plan(config: Config, objects: Mapping[str, Any]) -> Plan:
    require_objects(config, objects, config.python_objects)
    if jax.dtypes.canonicalize_dtype(float) != "float32":
        raise InputError("JAX is in 64-bit mode, but jaxdaw trains in float32. Turn jax_enable_x64 off.")
    env, parts, envs = open_config_env(config, objects), agent_parts(objects), config.agent.envs
    agent = build_agent(config.agent, env.spaces, parts)

    horizon = ticks_in(config.horizon, envs)
    if config.schedule_steps is not None and horizon >= INT32_MAX:
        raise InputError(f"schedule_steps is {config.horizon:,}, but must stay below {INT32_MAX * envs:,}.")
    wanted, hand_overs = _wanted(agent, config)
    ask(agent, "check", wanted)
    ticks, updates = agent.pace.budget(wanted)
    if max(ticks, updates) >= INT32_MAX:
        raise InputError(
            f"steps is {config.steps:,}, which takes {ticks:,} ticks and up to {updates:,} updates, but each "
            f"must stay below {INT32_MAX:,}. Lower steps, or raise agent.envs."
        )

    compiled = env if isinstance(env, CompiledEnv) else None
    program = Program(config.agent, horizon, env.spaces, compiled, parts)
    return Plan(config, env, agent, program, ticks, *_periods(agent, config), hand_overs)


def keeping_periods(plan: Plan, earlier: Config) -> Plan:
    """Unset periods follow the budget, so a run whose budget changes writes down those that it had."""
    log_steps, eval_steps = map(plan.steps_at, _periods(plan.agent, earlier))
    config = dataclasses.replace(
        plan.config, log_steps=plan.config.log_steps or log_steps, eval_steps=plan.config.eval_steps or eval_steps
    )
    log_ticks, eval_ticks = _periods(plan.agent, config)
    return dataclasses.replace(plan, config=config, log_ticks=log_ticks, eval_ticks=eval_ticks)


def _wanted(agent: Agent, config: Config) -> tuple[Clock, tuple[int, ...]]:
    """The clock at the end of the budget, before it is rounded to whole updates, and the ticks of hand-overs."""
    envs = config.agent.envs
    wanted = Clock(ticks_in(config.steps, envs), envs, ticks_in(config.horizon, envs))
    hand_overs = tuple(agent.hand_overs(wanted)) if isinstance(agent, Staged) else ()
    if wanted.tick >= wanted.horizon:
        wanted = wanted._replace(tick=max(wanted.tick, *hand_overs, 0))
    return wanted, hand_overs


def _periods(agent: Agent, config: Config) -> tuple[int, int]:
    """The ticks between log rows, and between evaluations."""
    wanted, _ = _wanted(agent, config)
    ticks, _ = agent.pace.budget(wanted)

    def period(steps: int | None, times: int) -> int:
        if steps is None:
            return agent.pace.budget(wanted._replace(tick=ticks_in(ticks, times)))[0]
        return ticks_in(steps, config.agent.envs)

    return period(config.log_steps, LOG_ROWS), period(config.eval_steps, EVALUATIONS)
