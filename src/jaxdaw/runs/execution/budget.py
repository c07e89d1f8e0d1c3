"""A config's counts of steps as ticks: where the run ends, and when it logs and evaluates."""

from typing import NamedTuple

from jaxdaw.agents.common.hooks import ChecksBudget, FitsDataset, Staged
from jaxdaw.agents.common.protocol import Agent
from jaxdaw.core.clock import Clock, ticks_in
from jaxdaw.core.hooks import implements
from jaxdaw.errors import InputError
from jaxdaw.settings.agents import traits
from jaxdaw.settings.config import Config
from jaxdaw.settings.fields import INT32_MAX

LOG_ROWS = 100
EVALUATIONS = 10


class Budget(NamedTuple):
    ticks: int
    """Rounded up to whole rounds of learning."""
    updates: int
    """The most that those ticks can hold."""
    warmup_ticks: int
    stage_ends: tuple[int, ...]
    log_ticks: int
    eval_ticks: int


def checked_budget(agent: Agent, config: Config) -> Budget:
    """Refuses a budget that does not suit the agent, or that would overflow a counter."""
    envs = config.agent.envs
    if config.schedule_steps is not None and ticks_in(config.horizon, envs) >= INT32_MAX:
        raise InputError(f"schedule_steps is {config.horizon:,}, but must stay below {INT32_MAX * envs:,}.")
    end, _ = _wanted_end(agent, config)
    _ask_agent(agent, end)
    budget = budget_of(agent, config)
    if max(budget.ticks, budget.updates) >= INT32_MAX:
        raise InputError(
            f"steps is {config.steps:,}, which takes {budget.ticks:,} ticks and up to {budget.updates:,} updates, but "
            f"each must stay below {INT32_MAX:,}. Lower steps, or raise {traits(config.agent).envs_setting}."
        )
    return budget


def budget_of(agent: Agent, config: Config) -> Budget:
    if implements(agent, FitsDataset):
        return Budget(
            ticks=1,
            updates=0,
            warmup_ticks=0,
            stage_ends=(),
            log_ticks=ticks_in(config.log_steps or 1, config.agent.envs),
            eval_ticks=ticks_in(config.eval_steps or 1, config.agent.envs),
        )
    end, stage_ends = _wanted_end(agent, config)
    ticks, updates = agent.pace.budget(end)

    def period(steps: int | None, times: int) -> int:
        """That of `steps`, or else the whole rounds of learning that divide the run `times` times."""
        if steps is not None:
            return ticks_in(steps, config.agent.envs)
        rounded, _ = agent.pace.budget(end._replace(tick=ticks_in(ticks, times)))
        return rounded

    return Budget(
        ticks=ticks,
        updates=updates,
        warmup_ticks=agent.pace.warmup_ticks,
        stage_ends=stage_ends,
        log_ticks=period(config.log_steps, LOG_ROWS),
        eval_ticks=period(config.eval_steps, EVALUATIONS),
    )


def _ask_agent(agent: Agent, end: Clock) -> None:
    if implements(agent, ChecksBudget):
        agent.check(end)


def _wanted_end(agent: Agent, config: Config) -> tuple[Clock, tuple[int, ...]]:
    """The clock at the end of the budget, before it is rounded to whole updates, and the ticks at which stages end."""
    envs = config.agent.envs
    end = Clock(ticks_in(config.steps, envs), envs, ticks_in(config.horizon, envs))
    stage_ends = tuple(agent.stage_ends(end)) if implements(agent, Staged) else ()
    # A run that reaches its horizon finishes its last stage.
    if end.tick >= end.horizon:
        end = end._replace(tick=max([end.tick, *stage_ends]))
    return end, stage_ends
