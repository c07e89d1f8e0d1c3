"""A config checked against its task, with all its counts turned into ticks."""

import dataclasses
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax

from jaxdaw.agents.common.hooks import ChoosesEpisodes, FitsDataset, Tabulated, check_hooks
from jaxdaw.agents.common.mode import RunMode
from jaxdaw.agents.common.protocol import Agent, build_agent
from jaxdaw.agents.common.worst_margin import WorstMargin
from jaxdaw.core.clock import Clock, ticks_in
from jaxdaw.core.hooks import implements
from jaxdaw.core.policy_state import agent_spaces
from jaxdaw.core.spaces import Box, Spaces
from jaxdaw.datasets.dataset import Dataset
from jaxdaw.envs.compiled import CompiledEnv
from jaxdaw.envs.registry import Env
from jaxdaw.errors import InputError
from jaxdaw.runs.against import Against
from jaxdaw.runs.execution.budget import Budget, budget_of, checked_budget
from jaxdaw.runs.execution.program import Program, Source
from jaxdaw.runs.execution.sources import DatasetSource, EnvSource
from jaxdaw.runs.execution.vetting import require_enough_copies, vet_memory, vet_new_run
from jaxdaw.runs.objects import agent_parts, require_objects
from jaxdaw.runs.offline.widening import widened_dataset
from jaxdaw.runs.task import Task, open_task
from jaxdaw.runs.teacher import GivenTeacher
from jaxdaw.settings.agents import traits
from jaxdaw.settings.conditional import settled
from jaxdaw.settings.config import Config

_REBALANCINGS = 20


@dataclass(frozen=True)
class Plan:
    config: Config
    task: Task
    agent: Agent
    """Built on the plain settings, for questions asked outside the compiled program."""
    program: Program
    budget: Budget
    teacher: GivenTeacher | None = None
    against: Against | None = None

    @property
    def ticks(self) -> int:
        return self.budget.ticks

    @property
    def rebalance_ticks(self) -> int:
        config = self.config
        return ticks_in(config.rebalance_steps or max(config.horizon // _REBALANCINGS, 1), config.agent.envs)

    def evaluates_at(self, tick: int) -> bool:
        if self.task.env is None:
            return False
        if tick == 0:
            return self._counts_iterations
        return tick == self.ticks or tick % self.budget.eval_ticks == 0

    def logs_at(self, tick: int) -> bool:
        if tick == self.ticks or tick % self.budget.log_ticks == 0:
            return True
        return self._counts_iterations and self.evaluates_at(tick)

    def clock(self, tick: int) -> Clock:
        return Clock(tick, self.config.agent.envs, int(self.program.horizon))

    def steps_at(self, tick: int) -> int:
        return tick * self.config.agent.envs

    @functools.cached_property
    def _counts_iterations(self) -> bool:
        """Such an agent's table has a row from each evaluation to the next, and one before it trains."""
        return implements(self.agent, Tabulated)


def make_plan(
    config: Config, objects: Mapping[str, Any], trained: Spaces | None = None, learned: str | None = None
) -> Plan:
    """`trained` and `learned` say what a run goes on from, as in `open_task`."""
    if config.is_baseline:
        raise InputError(
            f"{config.agent.source} is a baseline, which has nothing to train or resume. "
            "`jaxdaw eval` plays it, and `--teacher` teaches a tree with it."
        )
    require_objects(config, objects, config.python_objects)
    if jax.dtypes.canonicalize_dtype(float) != "float32":
        raise InputError("JAX is in 64-bit mode, but jaxdaw trains in float32. Turn jax_enable_x64 off.")
    task = open_task(config, objects, trained, learned)
    config = settled(config, on_host=task.trains_on_host, is_continuous=isinstance(task.spaces.action, Box))
    spaces = agent_spaces(task.spaces, config)
    parts = agent_parts(objects)
    if config.has_teacher:
        parts["teacher"] = GivenTeacher(objects.get("teacher", config.teacher), spaces, task.name, config.onnx)
    against = None if config.against is None else Against(config.against, objects.get("against"))
    if against and task.env and config.seeks_worst_margin and traits(config.agent).races:
        parts["fitness"] = _worst_margin(task.env, against, config)
    mode = RunMode.of(config)
    if task.dataset is not None:
        mode = mode._replace(fixed_length=task.dataset.has_fixed_length, dataset_steps=int(task.dataset.acted.sum()))
    agent = build_agent(config.agent, spaces, parts, mode)
    check_hooks(agent)
    require_enough_copies(config, task)
    if trained is None:
        vet_memory(config.agent, parts, agent)
    if task.env is not None and trained is None:
        vet_new_run(config, task.env, agent)
    if task.env is not None and config.has_teacher:
        parts["teacher"].try_in(task.env)
    if against and task.env:
        against.try_in(task.env)
    budget = checked_budget(agent, config)
    horizon = ticks_in(config.horizon, config.agent.envs)
    draws = task.env.scenario_draws if task.env and config.rebalances else None
    if draws and implements(agent, ChoosesEpisodes):
        raise InputError(f"against steers the episodes, but {config.agent.name} chooses its own. Leave against out.")
    program = Program(config.agent, horizon, spaces, _compiled_source(task, agent, spaces), parts, mode, draws)
    return Plan(config, task, agent, program, budget, parts.get("teacher"), against)


def keeping_periods(plan: Plan, earlier: Config) -> Plan:
    """Unset periods follow the budget, so a run whose budget changes writes down those that it had."""
    had = budget_of(plan.agent, earlier)
    config = dataclasses.replace(
        plan.config,
        log_steps=plan.config.log_steps or plan.steps_at(had.log_ticks),
        eval_steps=plan.config.eval_steps or plan.steps_at(had.eval_ticks),
    )
    return dataclasses.replace(plan, config=config, budget=budget_of(plan.agent, config))


def _worst_margin(env: Env, against: Against, config: Config) -> WorstMargin:
    assert env.scenario_draws is not None
    baseline = functools.partial(against.returns, env, max_steps=config.agent.episode_steps, as_learned=True)
    return WorstMargin(env.scenario_draws, baseline)


def _compiled_source(task: Task, agent: Agent, spaces: Spaces) -> Source | None:
    if isinstance(task.source, CompiledEnv):
        return EnvSource(task.source)
    if isinstance(task.source, Dataset) and not implements(agent, FitsDataset):
        return DatasetSource(widened_dataset(task.source, spaces).training_steps())
    return None
