"""Starting and continuing runs. All checks come before the folder is touched."""

import dataclasses
import os
import time
import warnings
from pathlib import Path
from typing import Any

from jaxdaw.core.spaces import Spaces
from jaxdaw.errors import InputError, RunWarning
from jaxdaw.runs.execution.devices import check_fits
from jaxdaw.runs.execution.plan import Plan, keeping_periods, make_plan, read_request, respelt_objects
from jaxdaw.runs.inert import warn_of_inert_settings
from jaxdaw.runs.logs.trackers.tracking import require_trackers
from jaxdaw.runs.loop import Callback, run_loop
from jaxdaw.runs.storage.checkpoint import Checkpoint, latest_checkpoint, tidy
from jaxdaw.runs.storage.folder import CHECKPOINTS, CONFIG, Folder
from jaxdaw.runs.stored import Run, load
from jaxdaw.settings.config import Config
from jaxdaw.settings.fields import updated, walk
from jaxdaw.settings.sources import Source

_MANY_EVALUATIONS = 1000
_FIXED = ("agent", "env", "env_options", "env_info", "action_masks", "seed", "seeds")


def train(
    source: Source,
    /,
    env: Any = None,
    *,
    out: str | os.PathLike | None = None,
    callback: Callback | None = None,
    **options: Any,
) -> Run:
    """Trains a preset, a YAML file or an agent's settings, and returns the stored run.

    `env` is an id, a function that makes an environment, or a JAX environment. `options` are settings,
    such as `steps=50_000` or `agent={"gamma": 0.9}`, or Python objects that the agent accepts, such as
    `optimiser=optax.adamw(1e-3)`.
    """
    started = time.monotonic()
    config, objects = read_request(source, {"env": env, **options})
    if out is not None:
        Folder(Path(out).expanduser()).require_unused()
    plan = _checked_plan(config, objects)
    warn_of_inert_settings(plan, objects)
    if config.steps > config.horizon:
        _warn_of_zero_rates(config)
    folder = Folder.create(out, f"{config.agent.name}-{plan.env.name}")
    with folder.locked():
        folder.require_unused()
        _prepare(folder, config, None)
        run_loop(plan, folder, None, callback, started)
    return load(folder.path, **objects)


def resume(
    path: str | os.PathLike,
    /,
    *,
    steps: int | None = None,
    device: str | None = None,
    checkpoint_seconds: float | None = None,
    callback: Callback | None = None,
    **objects: Any,
) -> Run:
    """Continues a run from its last whole checkpoint. `steps` is a new total budget.

    `objects` are the Python objects that the run was started with, if any.
    """
    started, folder = time.monotonic(), Folder.existing(path)
    with folder.locked():
        stored = folder.read_config()
        checkpoint = latest_checkpoint(folder / CHECKPOINTS, with_states=True)
        changes = {"steps": steps, "device": device, "checkpoint_seconds": checkpoint_seconds}
        config = updated(stored, {name: value for name, value in changes.items() if value is not None})
        earlier = checkpoint.config if checkpoint else stored
        horizon = earlier.horizon
        if config.horizon != horizon:
            config = dataclasses.replace(config, schedule_steps=horizon)
        if checkpoint is not None:
            _require_same_settings(config, checkpoint)
        objects = respelt_objects(objects, config)
        plan = _checked_plan(config, objects, checkpoint and checkpoint.spaces)
        if checkpoint is not None and plan.steps_at(plan.ticks) < checkpoint.step:
            raise InputError(
                f"steps is {config.steps:,}, but the run has already made {checkpoint.step:,}. "
                "Give the new total, not the steps to add."
            )
        if config.steps != earlier.steps:
            plan = keeping_periods(plan, earlier)
        if config.steps > stored.steps and stored.eval_steps is None:
            _warn_of_many_evaluations(plan)
        if config.steps > max(stored.steps, horizon):
            _warn_of_zero_rates(config)
        _prepare(folder, plan.config, checkpoint)
        run_loop(plan, folder, checkpoint, callback, started)
    return load(folder.path, **objects)


def _prepare(folder: Folder, config: Config, checkpoint: Checkpoint | None) -> None:
    """Stores the config before compiling, so that from here on a plain `resume` knows the budget."""
    try:
        if checkpoint is not None:
            tidy(checkpoint)
        folder.write_config(config)
    except OSError as error:
        raise folder.cannot_write(error) from None


def _checked_plan(config: Config, objects: dict[str, Any], trained: Spaces | None = None) -> Plan:
    require_trackers(config)
    plan = make_plan(config, objects, trained)
    check_fits(plan)
    if plan.ticks <= plan.agent.pace.warmup_ticks:
        message = f"steps is {config.steps:,}, and all of them are random. Raise it, or shorten the agent's prefill."
        warnings.warn(message, RunWarning, stacklevel=3)
    if (steps := plan.steps_at(plan.ticks)) > max(1.25 * config.steps, config.steps + 20_000):
        message = f"steps is {config.steps:,}, but whole rounds of updates take {steps:,}. Try shorter rollouts."
        warnings.warn(message, RunWarning, stacklevel=3)
    return plan


def _require_same_settings(config: Config, checkpoint: Checkpoint) -> None:
    before = {name: value for name, _, value in walk(checkpoint.config)}
    for name, _, value in walk(config):
        if name.partition(".")[0] in _FIXED and before.get(name) != value:
            raise InputError(
                f"{CONFIG} has {name} = {value!r}, but the checkpoint was trained with {before.get(name)!r}. "
                "Put it back, or start a new run from the file."
            )


def _warn_of_many_evaluations(plan: Plan) -> None:
    if (count := plan.ticks // plan.eval_ticks) > _MANY_EVALUATIONS:
        message = (
            f"The run keeps its eval_steps of {plan.config.eval_steps:,}, which now makes {count:,} evaluations. "
            f"For fewer, stop it, raise eval_steps and log_steps in its {CONFIG}, and resume."
        )
        warnings.warn(message, RunWarning, stacklevel=3)


def _warn_of_zero_rates(config: Config) -> None:
    if {"optimiser", "learning_rate"} & set(config.python_objects):
        return
    if zero := [name for name, _, value in walk(config) if name.endswith("final_rate_share") and value == 0]:
        message = (
            f"Past schedule_steps = {config.horizon:,}, schedules hold their last value, which is a learning rate of "
            f"zero ({', '.join(zero)}). The extra steps will not improve those weights: start a longer run instead."
        )
        warnings.warn(message, RunWarning, stacklevel=3)
