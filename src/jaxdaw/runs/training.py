"""Starting and continuing runs. All checks come before the folder is touched."""

import dataclasses
import os
import time
import warnings
from pathlib import Path
from typing import Any

from jaxdaw.errors import InputError, RunWarning
from jaxdaw.runs.checkpoint import Checkpoint, latest_checkpoint, set_aside_newer
from jaxdaw.runs.fleet import check_fits
from jaxdaw.runs.folder import CHECKPOINTS, CONFIG, Folder
from jaxdaw.runs.loop import Callback, run_loop
from jaxdaw.runs.plan import Plan, make_plan, read_request
from jaxdaw.runs.stored import Run, load
from jaxdaw.runs.trackers.tracking import require_trackers
from jaxdaw.settings.config import Config
from jaxdaw.settings.fields import updated, walk
from jaxdaw.settings.sources import Source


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
    if config.steps > config.horizon:
        _warn_of_zero_rates(config)
    folder = Folder.create(out, f"{config.agent.name}-{plan.env.name}")
    with folder.locked():
        folder.require_unused()
        folder.write_config(config)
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
        horizon = (checkpoint.config if checkpoint else stored).horizon
        if config.horizon != horizon:
            config = dataclasses.replace(config, schedule_steps=horizon)
        plan = _checked_plan(config, objects)
        if checkpoint is not None:
            _require_same_run(plan, checkpoint)
            set_aside_newer(checkpoint)
        if config.steps > max(stored.steps, horizon):
            _warn_of_zero_rates(config)
        run_loop(plan, folder, checkpoint, callback, started)
    return load(folder.path, **objects)


def _checked_plan(config: Config, objects: dict[str, Any]) -> Plan:
    require_trackers(config)
    plan = make_plan(config, objects)
    check_fits(plan)
    if plan.ticks <= plan.agent.warmup_ticks():
        message = f"steps is {config.steps:,}, and all of them are random. Raise it, or lower agent.prefill_steps."
        warnings.warn(message, RunWarning, stacklevel=3)
    if (steps := plan.steps_at(plan.ticks)) > max(1.25 * config.steps, config.steps + 20_000):
        message = (
            f"steps is {config.steps:,}, but whole rounds of updates take {steps:,}. Shorter rollouts come closer."
        )
        warnings.warn(message, RunWarning, stacklevel=3)
    return plan


def _require_same_run(plan: Plan, checkpoint: Checkpoint) -> None:
    if plan.steps_at(plan.ticks) < checkpoint.step:
        raise InputError(
            f"steps is {plan.config.steps:,}, but the run has already made {checkpoint.step:,}. "
            "Give the new total, not the steps to add."
        )
    before = {name: value for name, _, value in walk(checkpoint.config)}
    for name, _, value in walk(plan.config):
        if (
            name.partition(".")[0] in ("agent", "env", "env_options", "env_info", "seed", "seeds")
            and before.get(name) != value
        ):
            raise InputError(
                f"{CONFIG} has {name} = {value!r}, but the checkpoint was trained with {before.get(name)!r}. "
                "Put it back, or start a new run from the file."
            )
    if not plan.env.spaces.matches(checkpoint.spaces):
        raise InputError(f"The spaces of {plan.env.name} are not those that this run was trained on.")


def _warn_of_zero_rates(config: Config) -> None:
    if {"optimiser", "learning_rate"} & set(config.python_objects):
        return
    if zero := [name for name, _, value in walk(config) if name.endswith("final_rate_share") and value == 0]:
        message = (
            f"Past schedule_steps = {config.horizon:,}, schedules hold their last value, which is a learning rate of "
            f"zero ({', '.join(zero)}). The extra steps will not improve those weights: start a longer run instead."
        )
        warnings.warn(message, RunWarning, stacklevel=3)
