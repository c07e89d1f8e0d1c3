"""Starting and continuing runs. All checks come before the folder is touched."""

import contextlib
import dataclasses
import logging
import os
import time
import warnings
from pathlib import Path
from typing import Any

from jaxdaw.agents.common.hooks import Tabulated
from jaxdaw.core.cluster import joined
from jaxdaw.core.hooks import implements
from jaxdaw.envs.host.source import HostEnv
from jaxdaw.errors import InputError, RunWarning
from jaxdaw.runs.execution.best import has_reached
from jaxdaw.runs.execution.devices import check_fits, planning_on
from jaxdaw.runs.execution.origin import Origin
from jaxdaw.runs.execution.plan import Plan, keeping_periods
from jaxdaw.runs.fallback.rule import Rule, named_rule, stored_rule
from jaxdaw.runs.fallback_scores import finish_fallback
from jaxdaw.runs.fine_tuning import plan_with_origin
from jaxdaw.runs.inert import warn_of_inert_settings
from jaxdaw.runs.info_names import refuse_misspelt_info, refuse_unseen_info
from jaxdaw.runs.limits import warn_if_broken
from jaxdaw.runs.logs.holes import LOGS, CheckedLog, check_log
from jaxdaw.runs.logs.trackers.tracking import require_trackers
from jaxdaw.runs.loop import run_loop
from jaxdaw.runs.objects import FALLBACK_OBJECT, read_request, respelt_objects
from jaxdaw.runs.progress import Callback
from jaxdaw.runs.provenance import require_same_sources
from jaxdaw.runs.recorder import Amend
from jaxdaw.runs.storage.checkpoint import Checkpoint, latest_checkpoint, tidy
from jaxdaw.runs.storage.edits import FIXED, edits, listed
from jaxdaw.runs.storage.folder import Folder, working_folder
from jaxdaw.runs.storage.names import CHECKPOINTS, CONFIG, results_name
from jaxdaw.runs.stored import Run, load, with_verdicts
from jaxdaw.runs.systems import require_posix
from jaxdaw.runs.verdicts.judging import plant_of
from jaxdaw.settings.config import Config
from jaxdaw.settings.fields import dotted, updated
from jaxdaw.settings.sources import Source

_MANY_EVALUATIONS = 1000
# Settings that change what is recorded of a run, and not what it learns.
_RECORDING = (
    "eval_episodes",
    "eval_episode_steps",
    "eval_least_steps",
    "eval_greedy",
    "checkpoint_replay",
    "log_steps",
    "eval_steps",
    "outputs_at_evaluations",
    "tensorboard",
    "wandb",
)
_log = logging.getLogger("jaxdaw")


def train(
    source: Source,
    /,
    env: Any = None,
    *,
    out: str | os.PathLike | None = None,
    callback: Callback | None = None,
    ray: str | None = None,
    **options: Any,
) -> Run:
    """Trains a preset, a YAML file or an agent's settings, and returns the stored run.

    `env` is an id, a function that makes an environment, or a JAX environment. `options` are settings,
    such as `steps=50_000` or `agent={"gamma": 0.9}`, or Python objects that the agent accepts, such as
    `optimiser=optax.adamw(1e-3)`. `init_from` is a run, or its folder, whose weights this one starts from.
    `ray` is the address of a cluster, whose nodes then step a Gymnasium environment.
    """
    require_posix()
    started = time.monotonic()
    home = working_folder()
    config, objects = read_request(source, {"env": env, **options})
    if out is not None:
        Folder(Path(out).expanduser(), home).require_unused()
    with planning_on(config.device):
        plan, origin = _checked_plan(config, objects)
        refuse_misspelt_info(plan)
        warn_of_inert_settings(plan, objects)
        rule = _tried_fallback(plan, objects)
    with _cluster(ray, plan) as cluster:
        folder = Folder.create(out, f"{config.agent.name}-{plan.task.name}", home)
        with folder.locked():
            tabulated = config.seed_values if implements(plan.agent, Tabulated) else ()
            folder.require_unused(results_name(seed, config.seeds) for seed in tabulated)
            _prepare(folder, config, None, rule)
            run_loop(
                plan,
                folder,
                checkpoint=None,
                logs={},
                callback=callback,
                started=started,
                origin=origin,
                ray=cluster,
                finish=_finish(folder, plan, objects),
            )
    run = load(folder.path, **objects)
    refuse_unseen_info(plan, run)
    warn_if_broken(run.summary)
    return run


def resume(
    path: str | os.PathLike,
    /,
    *,
    steps: int | None = None,
    device: str | None = None,
    checkpoint_seconds: float | None = None,
    callback: Callback | None = None,
    ray: str | None = None,
    **objects: Any,
) -> Run:
    """Continues a run from its last whole checkpoint. `steps` is a new total budget.

    `objects` are the Python objects that the run was started with, if any. `ray` is as for `train`, and is
    not stored.
    """
    require_posix()
    started = time.monotonic()
    folder = Folder.existing(path)
    changes = {"steps": steps, "device": device, "checkpoint_seconds": checkpoint_seconds}
    with folder.locked():
        stored = folder.read_config()
        checkpoint = latest_checkpoint(folder / CHECKPOINTS, with_states=True)
        if checkpoint is None:
            folder.require_no_lost_checkpoint()
        config = updated(stored, {name: value for name, value in changes.items() if value is not None})
        objects = respelt_objects(objects, config)
        with planning_on(config.device):
            plan, origin = _resumed_plan(folder, stored, config, objects, checkpoint)
            rule = None if stored_rule(folder.whole_path) else _tried_fallback(plan, objects)
        logs = _checked_logs(folder, checkpoint) if checkpoint else {}
        with _cluster(ray, plan) as cluster:
            _prepare(folder, plan.config, checkpoint, rule)
            run_loop(
                plan,
                folder,
                checkpoint=checkpoint,
                logs=logs,
                callback=callback,
                started=started,
                origin=origin,
                ray=cluster,
                finish=_finish(folder, plan, objects),
            )
    run = load(folder.path, **objects)
    warn_if_broken(run.summary)
    return run


def _resumed_plan(
    folder: Folder, stored: Config, config: Config, objects: dict[str, Any], checkpoint: Checkpoint | None
) -> tuple[Plan, Origin | None]:
    """`stored` is what the run's file says, and `config` is that with the changes that `resume` was given."""
    earlier = checkpoint.config if checkpoint else stored
    steps_made = checkpoint.step if checkpoint else 0
    if config.horizon != earlier.horizon:
        config = dataclasses.replace(config, schedule_steps=earlier.horizon)
    if checkpoint is not None:
        _require_same_settings(config, checkpoint)
        _warn_of_idle_edits(stored, config, checkpoint)
        if config.steps > earlier.steps and has_reached(config, checkpoint):
            raise InputError(
                f"The run has reached stop_at_return = {config.stop_at_return:g}, so it would make no more steps. "
                f"To go on, raise that in {folder.path / CONFIG}, or set it to null."
            )
    plan, origin = _checked_plan(config, objects, checkpoint)
    if plan.steps_at(plan.ticks) < steps_made:
        raise InputError(
            f"steps is {config.steps:,}, but the run has already made {steps_made:,}. "
            "Give the new total, not the steps to add."
        )
    if config.steps != earlier.steps:
        plan = keeping_periods(plan, earlier)
    if config.steps > stored.steps and stored.eval_steps is None:
        _warn_of_many_evaluations(plan)
    return plan, origin


def _cluster(address: str | None, plan: Plan) -> contextlib.AbstractContextManager[Any]:
    if address is None:
        return contextlib.nullcontext()
    if not isinstance(plan.task.env, HostEnv):
        raise InputError(
            f"ray spreads the copies of a Gymnasium environment, and {plan.task.name} is not one. "
            "To spread whole runs, use `jaxdaw sweep`."
        )
    if plan.config.env_workers == 0 and plan.config.chosen.get("env_workers"):
        raise InputError("ray is set, but env_workers = 0 keeps the environment in this process. Leave one out.")
    return joined(address)


def _tried_fallback(plan: Plan, objects: dict[str, Any]) -> Rule | None:
    config = plan.config
    if not config.has_fallback:
        return None
    rule = named_rule(objects.get(FALLBACK_OBJECT, config.fallback), plan.task.spaces, config.onnx)
    rule.try_in(plan.task)
    return rule


def _finish(folder: Folder, plan: Plan, objects: dict[str, Any]) -> Amend | None:
    has_fallback = plan.config.has_fallback

    def finish(summary: dict[str, Any]) -> dict[str, Any]:
        run = load(folder.whole_path, **objects)
        return with_verdicts(run, finish_fallback(run, plan, summary) if has_fallback else summary)

    return finish if has_fallback or plant_of(plan.config) else None


def _prepare(folder: Folder, config: Config, checkpoint: Checkpoint | None, fallback: Rule | None) -> None:
    """Stores the config before compiling, so that from here on a plain `resume` knows the budget."""
    try:
        if _loses_records(folder, checkpoint):
            _log.info(f"The logs go past the last whole checkpoint. A copy of them is in {folder.copy_records()}.")
        if checkpoint is not None:
            tidy(checkpoint)
        folder.write_config(config)
        if fallback is not None:
            fallback.store(folder.whole_path)
    except OSError as error:
        raise folder.cannot_write(error) from None


def _loses_records(folder: Folder, checkpoint: Checkpoint | None) -> bool:
    """Whether cutting the logs back may drop more than the rows that a kill leaves after a checkpoint."""
    if summary := folder.read_summary():
        return checkpoint is not None and summary.get("steps", 0) > checkpoint.step
    return checkpoint is None and any((folder / name).exists() for name in LOGS)


def _checked_logs(folder: Folder, checkpoint: Checkpoint) -> dict[str, CheckedLog]:
    summary = folder.read_summary()
    settings = dict(dotted(checkpoint.config.as_dict()))
    if summary.get("steps") != checkpoint.step:
        kept = {name: summary.get(name, {}) for name in ("periods", "last_lines")}
        summary = {"steps": checkpoint.step, "failed_seeds": checkpoint.failed, **kept}
    logs = {name: check_log(folder / name, summary, settings) for name in LOGS}
    if problems := [problem for log in logs.values() for problem in log.problems]:
        message = f"In {folder.path}, {' '.join(problems)} The checkpoint is whole, and the run goes on from it."
        warnings.warn(message, RunWarning, stacklevel=3)
    return logs


def _checked_plan(
    config: Config, objects: dict[str, Any], checkpoint: Checkpoint | None = None
) -> tuple[Plan, Origin | None]:
    require_trackers(config)
    plan, origin = plan_with_origin(config, objects, checkpoint)
    if checkpoint is not None:
        require_same_sources(plan, checkpoint)
    check_fits(plan)
    if plan.ticks <= plan.budget.warmup_ticks:
        message = f"steps is {config.steps:,}, and all of them are random. Raise it, or shorten the agent's prefill."
        warnings.warn(message, RunWarning, stacklevel=3)
    steps = plan.steps_at(plan.ticks)
    if steps > max(1.25 * config.steps, config.steps + 20_000):
        message = f"steps is {config.steps:,}, but whole rounds of updates take {steps:,}. Try shorter rollouts."
        warnings.warn(message, RunWarning, stacklevel=3)
    return plan, origin


def _require_same_settings(config: Config, checkpoint: Checkpoint) -> None:
    if found := edits(config, checkpoint.config, FIXED):
        raise InputError(f"{listed(found)} Put it back, or start a new run from the file.")


def _warn_of_idle_edits(stored: Config, config: Config, checkpoint: Checkpoint) -> None:
    trained = checkpoint.config
    if stored.schedule_steps not in (None, trained.horizon):
        message = (
            f"{CONFIG} has schedule_steps = {stored.schedule_steps:,}, but schedules keep the length that they began "
            f"with, so it is {trained.horizon:,} again. For another, start a new run from the file."
        )
        warnings.warn(message, RunWarning, stacklevel=3)
    found = edits(config, trained, _RECORDING)
    if found and config.steps == trained.steps <= checkpoint.step:
        message = f"{listed(found)} The run has made all its steps, so resuming changes no log or score."
        warnings.warn(message, RunWarning, stacklevel=3)


def _warn_of_many_evaluations(plan: Plan) -> None:
    count = plan.ticks // plan.budget.eval_ticks
    if count > _MANY_EVALUATIONS:
        message = (
            f"The run keeps its eval_steps of {plan.config.eval_steps:,}, which now makes {count:,} evaluations. "
            f"For fewer, stop it, raise eval_steps and log_steps in its {CONFIG}, and resume."
        )
        warnings.warn(message, RunWarning, stacklevel=3)
