"""The one training loop. It names no algorithm."""

import contextlib
import logging
import os
import threading
import time
import traceback
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxdaw.core.outputs import MAIN_POLICY
from jaxdaw.envs.host.placement import Placement
from jaxdaw.envs.host.source import HostEnv
from jaxdaw.errors import EnvError, Interrupted, RunError
from jaxdaw.runs.evaluation.evaluator import EvaluationStopped
from jaxdaw.runs.execution.announcing import announce_resume, announce_start
from jaxdaw.runs.execution.best import Candidate, mean_return
from jaxdaw.runs.execution.host_driver import workers_may_act
from jaxdaw.runs.execution.origin import Origin
from jaxdaw.runs.execution.plan import Plan
from jaxdaw.runs.execution.rebalancing import Rebalancer
from jaxdaw.runs.execution.seed_evaluators import SeedEvaluators
from jaxdaw.runs.execution.seed_pool import BrokenStep, SeedPool
from jaxdaw.runs.logs.holes import CheckedLog
from jaxdaw.runs.logs.stopwatch import Stopwatch
from jaxdaw.runs.progress import Callback, Progress, SeedEvaluation
from jaxdaw.runs.recorder import Amend, Recorder
from jaxdaw.runs.signals import stop_requests
from jaxdaw.runs.storage.checkpoint import Checkpoint, latest_checkpoint
from jaxdaw.runs.storage.files import is_full
from jaxdaw.runs.storage.folder import Folder
from jaxdaw.runs.storage.names import CHECKPOINTS
from jaxdaw.runs.watchdog import Watchdog

CHUNK_SECONDS = 1.0
# Each batch of seeds costs some milliseconds a chunk, however short. With hundreds, that alone would fill the second.
_GROUP_SECONDS = 0.05
# Each call may have to fault its scratch memory in, which at this many bytes a second takes about 3% of the time.
_SCRATCH_RATE = 2**25
_MOST_SCRATCH_SECONDS = 4.0
_log = logging.getLogger("jaxdaw")


def run_loop(
    plan: Plan,
    folder: Folder,
    *,
    checkpoint: Checkpoint | None,
    logs: Mapping[str, CheckedLog],
    callback: Callback | None,
    started: float,
    origin: Origin | None,
    ray: Any,
    finish: Amend | None = None,
) -> None:
    """Trains from `checkpoint`, or from the start, to the end of the budget. `logs` are those up to the checkpoint.

    `finish` is called once the last checkpoint is saved, and before the summary says that the run is finished.
    """
    stopwatch = Stopwatch(folder.read_summary().get("seconds", {}), started)
    with contextlib.ExitStack() as cleanup:
        # Waiting for a local worker can always be interrupted.
        steps_in_workers = plan.config.env_workers and isinstance(plan.task.env, HostEnv)
        watchdog = Watchdog(cleanup, needed=not steps_in_workers)
        stop = cleanup.enter_context(stop_requests())
        if plan.config.debug:
            cleanup.enter_context(jax.disable_jit())
        try:
            with stopwatch.timing("compile"):
                pool = SeedPool(plan, checkpoint, cleanup, origin)
            if checkpoint is None:
                announce_start(pool)
            elif pool.has_steps_to_make:
                announce_resume(pool)
            recorder = Recorder(folder, pool, stopwatch, cleanup, logs)
            _Loop(pool, recorder, stop, watchdog, callback).run(ray, finish)
        except _CallbackFailed as wrapper:
            raise wrapper.error from wrapper.error.__cause__
        except OSError as error:
            raise _after_file_failure(folder, error) from error


def _after_file_failure(folder: Folder, error: OSError) -> RunError:
    problem = f"{error.filename or folder.path}: {error.strerror or error}. Earlier checkpoints are whole."
    if is_full(error):
        return RunError(f"Cannot write {problem} Once there is room, continue with `{folder.resume_command}`.")
    if not os.path.lexists(folder.path):
        return RunError(f"{folder.path} is gone. If it was moved, continue with `jaxdaw resume` on its new place.")
    return RunError(f"Cannot use {problem} Mend that, then continue with `{folder.resume_command}`.")


@dataclass
class _CallbackFailed(Exception):
    """Carries the user's own error past the handlers for ours."""

    error: BaseException


def _came_in_host_env(interruption: KeyboardInterrupt) -> bool:
    """Only there is the state sure to be whole. Elsewhere a compiled call may have just consumed it."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(interruption.__traceback__))
    return any(name.startswith("jaxdaw.envs.host.") for name in modules)


class _Loop:
    def __init__(
        self, pool: SeedPool, recorder: Recorder, stop: threading.Event, watchdog: Watchdog, callback: Callback | None
    ) -> None:
        self.pool = pool
        self.plan = pool.plan
        self.recorder = recorder
        self.folder = recorder.folder
        self.stopwatch = recorder.stopwatch
        self.stop = stop
        self.watchdog = watchdog
        self.callback = callback
        self.chunk_ticks = 1
        self.ahead_since: float | None = None
        """When the next chunk began, if it has."""
        self.rebalancer: Rebalancer | None = None
        self.speed: float | None = None
        self.unseen: list[SeedEvaluation] = []
        """The evaluations that the callback has yet to be shown."""

    def run(self, ray: Any, finish: Amend | None) -> None:
        recorder = self.recorder
        recorder.write_summary(finished=False)
        try:
            self._train(ray)
        except EnvError as error:
            raise self._after_env_failure(error) from error
        except KeyboardInterrupt as interruption:
            if not _came_in_host_env(interruption):
                raise
            self._save()
            raise self._interrupted(f", without waiting for {self.plan.task.name}") from interruption
        self._save()
        finished = self._is_finished()
        if recorder.has_reached_return and self.pool.tick < self.plan.ticks:
            target = self.plan.config.stop_at_return
            _log.info(f"Every seed has reached stop_at_return = {target:g}, so the run ends at step {recorder.step:,}.")
        if finished:
            recorder.write_outputs()
        recorder.write_curve()
        recorder.write_summary(finished=finished, amend=finish if finished else None)
        if self.stop.is_set() and not finished:
            raise self._interrupted()

    def _interrupted(self, how: str = "") -> Interrupted:
        return Interrupted(
            f"Stopped at step {self.recorder.step:,}{how}. Continue with `{self.folder.resume_command}`."
        )

    def _train(self, ray: Any) -> None:
        pool = self.pool
        plan = self.plan
        if self._is_finished():
            return
        with self.stopwatch.timing("compile"):
            self._start(ray)
        # A signal or a failing environment may have cut short the evaluation at this checkpoint.
        self._evaluate_if_due()
        if pool.origin:
            self._save()  # From here on the source may change or go.
        saved_at = time.monotonic()
        while not self._asked_to_stop() and not self._is_at_end() and pool.healthy:
            with self.stopwatch.timing("compile"):
                pool.widen()
            self._chunk()
            if plan.logs_at(pool.tick):
                self.recorder.log_training()
                pool.clear_metrics()
            self._look_ahead()
            self._evaluate_if_due()
            if time.monotonic() - saved_at >= plan.config.checkpoint_seconds:
                self._save()
                saved_at = time.monotonic()

    def _start(self, ray: Any) -> None:
        """Opens environments and compiles. The evaluations' programs compile while that of training still does."""
        config = self.plan.config
        env = self.plan.task.env
        placement = None
        if isinstance(env, HostEnv):
            steps = 0 if config.debug else config.steps * config.seeds
            can_act = self.plan.task.trains_on_host and workers_may_act(self.pool.batches[0])
            placement = Placement(env, config.env_workers, steps, ray, can_act=can_act)
        self.pool.open_environments(placement)
        if env is not None:
            self.evaluators = SeedEvaluators(self.pool, env, placement, self.stop)
        if self.plan.program.draws is not None:
            self.rebalancer = Rebalancer(self.pool, placement)
        self.pool.finish_compiling()

    def _chunk(self) -> None:
        """Advances for about `CHUNK_SECONDS`."""
        pool = self.pool
        budget = self.plan.budget
        ticks = self._next_chunk_ticks()
        started = self.ahead_since or time.monotonic()
        self.ahead_since = None
        with self.stopwatch.timing("train"):
            try:
                pool.advance(ticks)
            except KeyboardInterrupt as interruption:
                if _came_in_host_env(interruption):
                    pool.advance(0)  # The pool takes in the ticks that were completed.
                raise
            self._work_between_chunks()
        seconds = max(time.monotonic() - started, 1e-6)
        self.speed = self.plan.steps_at(ticks) * self.plan.config.seeds / seconds
        if pool.tick == budget.warmup_ticks:
            # Ticks before learning starts are far cheaper, so they say nothing about those after.
            self.chunk_ticks = 1
            return
        scratch_seconds = min(pool.scratch_bytes / _SCRATCH_RATE, _MOST_SCRATCH_SECONDS)
        aim = max(CHUNK_SECONDS, _GROUP_SECONDS * len(pool.batches), scratch_seconds)
        self.chunk_ticks = max(1, min(4 * self.chunk_ticks, int(ticks * aim / seconds)))

    def _work_between_chunks(self) -> None:
        pool = self.pool
        ends_stage = pool.tick in self.plan.budget.stage_ends
        count, ticks_since = divmod(pool.tick, self.plan.rebalance_ticks)
        rebalancer = None if ticks_since else self.rebalancer
        if self.plan.against and (ends_stage or rebalancer):
            pool.driver.make_way()
        if ends_stage:
            pool.end_stage()
        if rebalancer:
            rebalancer.rebalance(count)

    def _next_chunk_ticks(self) -> int:
        return min(self.chunk_ticks, self._next_stop() - self.pool.tick)

    def _look_ahead(self) -> None:
        """Lets a spare core play the next chunk during an evaluation."""
        if self._owes_evaluation() and not self._is_at_end() and self.pool.look_ahead(self._next_chunk_ticks()):
            self.ahead_since = time.monotonic()

    def _next_stop(self) -> int:
        """The next tick that has a log row or an evaluation, or that ends the warm-up, a stage or the run."""
        tick = self.pool.tick
        budget = self.plan.budget
        stops = [budget.ticks, budget.warmup_ticks, *budget.stage_ends]
        periods = [budget.log_ticks, budget.eval_ticks]
        if self.rebalancer:
            periods.append(self.plan.rebalance_ticks)
        stops += [(tick // period + 1) * period for period in periods]
        return min(stop for stop in stops if stop > tick)

    def _is_at_end(self) -> bool:
        return self.pool.tick >= self.plan.ticks or self.recorder.has_reached_return

    def _is_finished(self) -> bool:
        return self._is_at_end() and not self._owes_evaluation() and not self._owes_play_off()

    def _owes_play_off(self) -> bool:
        pool = self.pool
        is_over = self._is_at_end() or not pool.healthy
        has_rivals = self.plan.config.plays_off and self.plan.task.env is not None and bool(pool.best.records)
        return is_over and has_rivals and not pool.play_offs

    def _owes_evaluation(self) -> bool:
        """Inherited weights are evaluated before they change, so the best policy is never worse than they were."""
        tick = self.pool.tick
        has_inherited = tick == 0 and self.plan.config.init_from is not None and self.plan.task.env is not None
        due = has_inherited or self.plan.evaluates_at(tick)
        return due and (not self.recorder.is_evaluated or self._owes_validation())

    def _owes_validation(self) -> bool:
        return self.plan.config.keep_best and self.pool.best.step < self.recorder.step and bool(self.pool.healthy)

    def _evaluate(self) -> None:
        """Nothing is recorded until all has been played, since a signal may cut either part short."""
        pool = self.pool
        step = self.recorder.step
        validates = self._owes_validation()
        trials = self.evaluators.evaluate()
        validations = self.evaluators.validate() if validates else {}
        self.recorder.log_evaluation(trials)
        episodes = {seed: by_policy[MAIN_POLICY].episodes for seed, by_policy in trials.items()}
        if validates:
            candidates = {}
            states = pool.states_to_fine_tune()
            for seed, validation in validations.items():
                policy = pool.policies[seed][MAIN_POLICY]
                candidates[seed] = Candidate(policy, validation, mean_return(episodes[seed]), states.get(seed))
            pool.best.consider(step, candidates)
        for seed, played in episodes.items():
            evaluation = SeedEvaluation(
                seed=seed,
                step=step,
                episodes=played,
                return_mean=mean_return(played),
                validation_return=validations[seed].current.validation_return if seed in validations else None,
                is_best=seed in pool.best.records and pool.best.records[seed].step == step,
                _policies=pool.policies[seed],
                _spaces=self.plan.task.spaces,
            )
            self.unseen.append(evaluation)

    def _evaluate_if_due(self) -> None:
        if self._owes_evaluation() or self._owes_play_off():
            with self.stopwatch.timing("eval"), contextlib.suppress(EvaluationStopped):
                try:
                    if self._owes_evaluation():
                        self._evaluate()
                    if self._owes_play_off():
                        self.pool.settle(self.evaluators.play_off())
                except (EnvError, EvaluationStopped, OSError, KeyboardInterrupt):
                    raise
                except BaseException:  # From a hook or a damaged table, neither of which touches the state.
                    self._save()
                    raise

    def _save(self) -> None:
        with self.watchdog.paused():
            self.recorder.sync()
            self.pool.save(self.folder / CHECKPOINTS)
            self.recorder.write_summary(finished=False)

    def _asked_to_stop(self) -> bool:
        progress = Progress(
            folder=self.folder.path,
            steps=self.recorder.step,
            total_steps=self.plan.steps_at(self.plan.ticks),
            steps_per_second=self.speed,
            episode_return=self.recorder.episode_return,
            evaluations=tuple(self.unseen),
        )
        self.unseen = []
        try:
            answer = self.callback(progress) if self.callback else None
        except BaseException as error:
            self._save()
            raise _CallbackFailed(error) from None
        return (isinstance(answer, bool | np.bool_) and bool(answer)) or self.stop.is_set()

    def _after_env_failure(self, error: EnvError) -> EnvError:
        """Leaves a checkpoint from before the failure, and words the error."""
        failed_tick = self.pool.tick if self._owes_evaluation() or self._owes_play_off() else self.pool.tick + 1
        if isinstance(error, BrokenStep):
            failed_tick = error.tick
            self.pool.roll_back(latest_checkpoint(self.folder / CHECKPOINTS, with_states=True))
        self._save()
        return EnvError(
            f"The environment {self.plan.task.name} failed at step {self.plan.steps_at(failed_tick):,}: {error}. "
            f"Mend the environment, then continue from step {self.recorder.step:,} with "
            f"`{self.folder.resume_command}`."
        )
