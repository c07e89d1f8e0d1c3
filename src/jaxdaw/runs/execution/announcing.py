"""What a run says as it starts or resumes."""

import logging
import warnings

from jaxdaw.core.spaces import Box
from jaxdaw.datasets.description import describe
from jaxdaw.errors import RunWarning
from jaxdaw.runs.execution.seed_pool import SeedPool

_log = logging.getLogger("jaxdaw")


def announce_start(pool: SeedPool) -> None:
    task = pool.plan.task
    if origin := pool.origin_record:
        _log.info(f"Starting from the weights of {origin['path']} at step {origin['step']:,}.")
    if task.dataset is not None:
        _log.info("\n".join(describe(task.dataset)))
    for line in pool.encoders:
        _log.info(f"The {line}")
    action = task.spaces.action
    if isinstance(action, Box) and action.has_nominal_bounds:
        message = (
            "The action's bounds, a million or more either way, are taken to mean unbounded, so actions start "
            "near 1 in size. If the whole range matters, wrap the environment in RescaleAction."
        )
        pool.warn([message])


def announce_resume(pool: SeedPool) -> None:
    plan = pool.plan
    opening = f"Resuming from step {plan.steps_at(pool.tick):,}"
    optional = " and ".join(path.removeprefix("agent.") for path in pool.optional)
    if pool.refilling:
        message = (
            f"{opening} with an empty {optional}, because checkpoint_replay was off. The policy collects "
            f"{plan.steps_at(plan.budget.warmup_ticks):,} steps before learning goes on."
        )
        warnings.warn(message, RunWarning, stacklevel=2)
    elif optional:
        _log.info(f"{opening}, with its saved {optional}.")
    else:
        _log.info(f"{opening}.")
