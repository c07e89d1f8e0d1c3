"""All the seeds of a run: advancing them, noticing which have failed, and saving them."""

import contextlib
import functools
import math
import warnings
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from jaxdaw.agents.common.fine_tuning import FineTunes
from jaxdaw.agents.common.hooks import ChecksRewards, FitsDataset, Staged
from jaxdaw.core.cache.entries import cache_folder
from jaxdaw.core.cores import core_count
from jaxdaw.core.hooks import implements
from jaxdaw.core.outputs import BEST_POLICY, MAIN_POLICY
from jaxdaw.core.packing import Arrays
from jaxdaw.envs.host.placement import Placement
from jaxdaw.envs.registry import fingerprint_of
from jaxdaw.errors import EnvError, RunWarning
from jaxdaw.networks.encoder import describe_encoders
from jaxdaw.policies.protocol import Policy
from jaxdaw.runs.execution.best import BestPolicies, has_reached
from jaxdaw.runs.execution.devices import defaulting_to, devices_for, optional_paths, threads_on
from jaxdaw.runs.execution.drivers import CompiledDriver, CoreDriver, Driver, FitDriver
from jaxdaw.runs.execution.health import divergence
from jaxdaw.runs.execution.host_driver import HostDriver, cpu_for
from jaxdaw.runs.execution.lanes import FirstLane, lane_for
from jaxdaw.runs.execution.origin import Origin
from jaxdaw.runs.execution.plan import Plan
from jaxdaw.runs.execution.seed_batch import Report, SeedBatch, Share, compile_advance, split_seeds
from jaxdaw.runs.execution.snapshots import agent_states, restored_batch, states_by_seed, stored_policies
from jaxdaw.runs.lineage import inherited_rows, stored_inherited_rows
from jaxdaw.runs.offline.widening import widened_dataset
from jaxdaw.runs.play_off import PlayOff, stored_play_offs
from jaxdaw.runs.storage.arrays import from_arrays, packed_nodes, stacked, to_arrays
from jaxdaw.runs.storage.checkpoint import Checkpoint
from jaxdaw.settings.agents import traits

# About what it takes to load a stored program.
_LOADING_SECONDS = 0.15


class BrokenStep(EnvError):
    """A compiled environment returned a number that is not finite, and the agent has taken it in."""

    def __init__(self, tick: int) -> None:
        super().__init__(
            "an observation or reward holds NaN or infinity, or a space of whole numbers was given a fraction or a "
            "value out of its range (jaxdaw.check_env says which)"
        )
        self.tick = tick


class SeedPool:
    def __init__(
        self, plan: Plan, checkpoint: Checkpoint | None, cleanup: contextlib.ExitStack, origin: Origin | None = None
    ) -> None:
        """Makes or restores the seeds' states, while their program compiles on another thread."""
        config = plan.config
        self.plan = plan
        self.cleanup = cleanup
        self.origin = origin
        self.origin_record = origin.record if origin else None
        self.inherited_rows = inherited_rows(config) if checkpoint is None else stored_inherited_rows(checkpoint)
        self.has_steps_to_make = True
        if checkpoint is not None:
            self.origin_record = checkpoint.manifest.get("origin")
            self.has_steps_to_make = checkpoint.step < plan.steps_at(plan.ticks) and not has_reached(config, checkpoint)
        self.failed: dict[int, int] = {}
        """The step at which each failed seed diverged."""
        self.tick = 0
        self.warned: list[str] = []
        self.reports: dict[int, Report] = {}
        self.policies: dict[int, dict[str, Policy]] = {}
        """Each seed's last good policies."""
        self._checks_rewards = True

        devices = devices_for(plan)
        cleanup.enter_context(defaulting_to(devices[0]))
        self.shares = split_seeds(config.seed_values, devices, on_host=plan.task.trains_on_host)
        """The seeds of each batch, and the device on which they are evaluated."""
        compiles = self.has_steps_to_make and plan.program.source is not None and not config.debug
        on_one_cpu = len(devices) == 1 and devices[0].platform == "cpu" and not config.debug
        self._lane: FirstLane | None = None
        if compiles and on_one_cpu and core_count() > 1:
            self._lane = lane_for(plan.program, cleanup)
        self._homes = self._starting_places(on_one_cpu)
        threads = 2 * core_count() if self._lane else max(core_count(), len(devices))
        self._threads = cleanup.enter_context(threads_on(devices[0], threads))
        self._compiling = []
        if compiles:
            for size, device in {(len(seeds), device) for seeds, device in self._homes}:
                self._compiling.append(self._threads.submit(compile_advance, plan.program, size, device))
        self._restore(checkpoint)
        self.encoders = describe_encoders(self.policies[config.seed], plan.program.spaces)

    @property
    def healthy(self) -> list[int]:
        return [seed for seed in self.plan.config.seed_values if seed not in self.failed]

    @functools.cached_property
    def optional(self) -> list[str]:
        """The paths in a state that a checkpoint may leave out."""
        return optional_paths(self.plan, self.batches[0].states)

    def evaluated(self, seed: int) -> dict[str, Policy]:
        """The seed's policies that are evaluated during training."""
        spare = traits(self.plan.config.agent).spare_policies
        return {name: policy for name, policy in self.policies[seed].items() if name not in spare}

    def best_policy(self, seed: int) -> Policy:
        return from_arrays(self.policies[seed][MAIN_POLICY], self.best.arrays[seed])

    def final_policies(self, seed: int) -> dict[str, Policy]:
        """The seed's policies, with the winner of its play-off as the main one."""
        if seed in self.play_offs and self.play_offs[seed].winner == BEST_POLICY:
            return self.policies[seed] | {MAIN_POLICY: self.best_policy(seed)}
        return self.policies[seed]

    def states_to_fine_tune(self) -> dict[int, Arrays]:
        """What a new run would start from, if the policies as they stand were to win their play-offs."""
        if self.plan.config.plays_off and implements(self.plan.agent, FineTunes):
            return agent_states(self.batches, self.optional)
        return {}

    def settle(self, play_offs: dict[int, PlayOff]) -> None:
        self.play_offs = play_offs
        self.best.unsaved = True

    def open_environments(self, placement: Placement | None) -> None:
        """Starts the driver of a run that trains on the host."""
        if placement is not None and self.plan.task.trains_on_host:
            self._drive_with(HostDriver(self.batches[0], placement))

    def finish_compiling(self) -> None:
        """Waits for the compiler, and starts the driver of any other run, so that `advance` only has to run."""
        compiled = [job.result() for job in self._compiling]
        self.scratch_bytes = max((each.scratch_bytes for each in compiled), default=0)
        task = self.plan.task
        agent = self.plan.agent
        if task.dataset is not None and implements(agent, FitsDataset):
            dataset = widened_dataset(task.dataset, self.plan.program.spaces)
            self._drive_with(FitDriver(self.batches, self.tick, self.on_threads, agent, dataset))
        elif self._lane:
            # A further lane is lowered again, and then compiled unless the cache on disk has it.
            compiling = _LOADING_SECONDS if cache_folder() else compiled[0].seconds
            lane_seconds = self._lane.tracing_seconds / 2 + compiling
            self._drive_with(CoreDriver(self.batches, self.tick, self.on_threads, lane_seconds))
        elif not task.trains_on_host:
            self._drive_with(CompiledDriver(self.batches, self.tick, self.on_threads))

    def advance(self, ticks: int) -> None:
        try:
            self.driver.advance(ticks)
        except EnvError:
            self._inspect(self.driver.tick)
            raise
        self._inspect(self.driver.tick)
        broken_at = [int(report.env_broke_at) for report in self.reports.values() if report.env_broke_at]
        if broken_at:
            raise BrokenStep(min(broken_at))

    def widen(self) -> None:
        if isinstance(self.driver, CoreDriver):
            self.driver.widen(self.plan.ticks - self.tick)

    def look_ahead(self, ticks: int) -> bool:
        """Starts on the next `advance` in the background, if the driver can. It says whether it has."""
        return isinstance(self.driver, CoreDriver) and self.driver.look_ahead(ticks, self._threads)

    def end_stage(self) -> None:
        agent = self.plan.agent
        assert implements(agent, Staged)
        change = functools.partial(agent.on_stage_end, clock=self.plan.clock(self.tick))
        self.on_threads(lambda batch: batch.change_agents(change, self.healthy), self.batches)
        self._inspect(self.tick)

    def clear_metrics(self) -> None:
        for batch in self.batches:
            batch.clear_metrics()

    def save(self, parent: Path) -> None:
        plan = self.plan
        config = plan.config
        step = plan.steps_at(self.tick)
        # A step that a signal left unevaluated is saved again, if it has been validated since.
        is_saved = (parent / str(step)).exists() and not self.best.unsaved
        if is_saved or any(report.env_broke_at for report in self.reports.values()):
            return
        left_out = []
        if self.optional and not config.checkpoint_replay:
            # The episodes in flight go too, since what is left out would have no start for them.
            left_out = [*self.optional, "envs", "percept"]
        manifest = {
            "layouts": {path: node.field_names() for path, node in packed_nodes(self.batches[0].states).items()},
            "left_out": left_out,
            "best": self.best.manifest(),
            "play_offs": {str(seed): each._asdict() for seed, each in self.play_offs.items()},
            "largest_rewards": {str(seed): size for seed, size in self.largest_rewards.items()},
            "origin": self.origin_record,
            "data": plan.task.fingerprint,
            "simulator": fingerprint_of(plan.task.env),
            "row_sample": plan.task.row_sample,
            "inherited_rows": self.inherited_rows,
            "against": plan.against.checksum if plan.against else None,
            "teacher": plan.teacher.fingerprint if plan.teacher else None,
        }
        policies = []
        for seed in config.seed_values:
            own = self.policies[seed]
            policies.append(self.best.stored_arrays(seed, own[MAIN_POLICY]) | to_arrays(own))
        checkpoint = Checkpoint(parent / str(step), config, plan.task.spaces, step, self.failed, manifest)
        checkpoint.write(stacked(policies), states_by_seed(self.batches, left_out), self.best.states.items())
        self.best.unsaved = False

    def roll_back(self, checkpoint: Checkpoint | None) -> None:
        """Returns to `checkpoint` or the start, for when the states have taken in a broken step."""
        self.batches.clear()
        self._restore(checkpoint)

    def warn(self, messages: Iterable[str]) -> None:
        """Gives each message once in a run, and keeps it for the summary."""
        for message in messages:
            if message not in self.warned:
                self.warned.append(message)
                warnings.warn(message, RunWarning, stacklevel=3)

    def on_threads(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        # `disable_jit` holds only in the thread that asked for it.
        if len(items) == 1 or self.plan.config.debug:
            return list(map(function, items))
        return list(self._threads.map(function, items))

    def _drive_with(self, driver: Driver) -> None:
        self.driver = driver
        self.cleanup.callback(driver.close)

    def _starting_places(self, on_one_cpu: bool) -> list[Share]:
        if on_one_cpu and self.plan.task.trains_on_host:
            return [Share(seeds, cpu_for(self.plan.program, len(seeds))) for seeds, _ in self.shares]
        if self._lane:
            return [Share(seeds, self._lane.device) for seeds, _ in self.shares]
        return self.shares

    def _restore(self, checkpoint: Checkpoint | None) -> None:
        program = self.plan.program
        self.best = BestPolicies(self.plan.config, checkpoint)
        stored = checkpoint.manifest.get("largest_rewards", {}) if checkpoint else {}
        self.largest_rewards = {seed: stored.get(str(seed), 0.0) for seed in self.plan.config.seed_values}
        """A play-off reads these, so they must outlive a kill."""
        self.play_offs: dict[int, PlayOff] = {}
        """Those of this step. Training on makes them void."""
        if checkpoint is None:
            self.batches = [self._fresh_batch(seeds, device) for seeds, device in self._homes]
            self.refilling = False
            self.failed = {}
            self._inspect(0)
            return
        restored = [restored_batch(program, seeds, device, checkpoint) for seeds, device in self._homes]
        self.batches = [each.batch for each in restored]
        self.refilling = any(each.refills for each in restored)
        self.failed = dict(checkpoint.failed)
        self._inspect(checkpoint.step // self.plan.config.agent.envs)
        for seed in checkpoint.failed:
            self.policies[seed] = stored_policies(checkpoint, seed, self.reports[seed].policies)
        self.play_offs = stored_play_offs(checkpoint)
        if self.play_offs and not self.plan.config.plays_off:
            self.settle({})

    def _fresh_batch(self, seeds: Sequence[int], device: Any) -> SeedBatch:
        batch = SeedBatch(self.plan.program, seeds, device)
        if self.origin:
            batch.inherit(self.origin.states)
        return batch

    def _inspect(self, tick: int) -> None:
        """Takes in the batches' reports, once they stand at `tick`."""
        if tick != self.tick:
            self.play_offs = {}
        self.tick = tick
        for batch in self.batches:
            self.reports |= batch.reports()
        for seed in self.healthy:
            self._inspect_seed(seed, self.reports[seed])
        self._check_rewards()

    def _inspect_seed(self, seed: int, report: Report) -> None:
        self.warn(message for message, is_due in report.status.warnings.items() if is_due)
        self.largest_rewards[seed] = max(self.largest_rewards[seed], float(report.metrics.largest_reward))
        is_good = report.finite and not report.diverged_at
        if is_good or seed not in self.policies:
            self.policies[seed] = report.policies
        if not is_good and not report.env_broke_at:
            self.failed[seed] = self.plan.steps_at(int(report.diverged_at) or self.tick)
            why = divergence(report, self.largest_rewards[seed], traits(self.plan.config.agent).main_policy)
            warnings.warn(f"Seed {seed} diverged at step {self.failed[seed]:,}: {why}", RunWarning, stacklevel=3)

    def _check_rewards(self) -> None:
        agent = self.plan.agent
        if not (self._checks_rewards and implements(agent, ChecksRewards)):
            return
        largest = max((self.largest_rewards[seed] for seed in self.healthy), default=0)
        if not math.isfinite(largest):
            return
        if message := agent.reward_warning(largest, self.tick >= self.plan.ticks):
            self._checks_rewards = False
            self.warn([message])
