"""All the seeds of a run: advancing them, noticing which have failed, and saving them."""

import contextlib
import functools
import logging
import math
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax

from jaxdaw.agents.common.hooks import ChecksRewards, TrainsPoliciesLate
from jaxdaw.core.cores import core_count
from jaxdaw.core.hooks import implements
from jaxdaw.core.keys import Stream
from jaxdaw.core.outputs import MAIN_POLICY, Trial
from jaxdaw.core.packing import named_leaves
from jaxdaw.core.spaces import Box
from jaxdaw.datasets.description import describe
from jaxdaw.envs.host.placement import Placement
from jaxdaw.envs.host.source import HostEnv
from jaxdaw.errors import EnvError, RunWarning
from jaxdaw.networks.encoder import describe_encoders
from jaxdaw.policies.protocol import Policy
from jaxdaw.runs.evaluation.evaluator import Evaluator
from jaxdaw.runs.execution.best import VALIDATION_TICK, BestPolicies, Validation, has_reached, mean_return
from jaxdaw.runs.execution.devices import find_devices, optional_paths
from jaxdaw.runs.execution.drivers import CompiledDriver, CoreDriver, Driver
from jaxdaw.runs.execution.health import divergence
from jaxdaw.runs.execution.host_driver import HostDriver
from jaxdaw.runs.execution.lanes import inline_cpu, lane_for
from jaxdaw.runs.execution.origin import Origin
from jaxdaw.runs.execution.plan import Plan
from jaxdaw.runs.execution.seed_batch import Report, SeedBatch, compile_advance, split_seeds, state_shapes
from jaxdaw.runs.storage.arrays import from_arrays, inside, packed_nodes, rows, stacked, to_arrays
from jaxdaw.runs.storage.checkpoint import Checkpoint
from jaxdaw.settings.agents import traits

_log = logging.getLogger("jaxdaw")


class SeedPool:
    def __init__(
        self, plan: Plan, checkpoint: Checkpoint | None, cleanup: contextlib.ExitStack, origin: Origin | None = None
    ) -> None:
        self.plan, self.cleanup, self.origin = plan, cleanup, origin
        self.origin_record = checkpoint.manifest.get("origin") if checkpoint else origin and origin.record
        self.on_host = isinstance(plan.env, HostEnv)
        self.trains_on_host = self.on_host and plan.dataset is None
        devices = find_devices(plan.config.device)
        self.shares = split_seeds(plan.config.seed_values, devices, on_host=self.trains_on_host)
        self.failed: dict[int, int] = {}
        self.warned: list[str] = []
        self.largest_rewards, self.checks_rewards = dict.fromkeys(plan.config.seed_values, 0.0), True
        self.reports: dict[int, Report] = {}
        self.policies: dict[int, dict[str, Policy]] = {}
        """Each seed's last good policies."""
        trains = checkpoint is None or (
            checkpoint.step < plan.steps_at(plan.ticks) and not has_reached(plan.config, checkpoint)
        )
        compiles = trains and not self.trains_on_host and not plan.config.debug
        one_cpu = len(devices) == 1 and devices[0].platform == "cpu" and not plan.config.debug
        self.lane = lane_for(plan.program, cleanup) if compiles and one_cpu and core_count() > 1 else None
        home = inline_cpu() if one_cpu and self.trains_on_host else self.lane and self.lane.device
        self.homes = [(seeds, home or device) for seeds, device in self.shares]
        """Where each batch starts. Evaluations keep to the devices of `shares`."""
        threads = 2 * core_count() if self.lane else max(core_count(), len(devices))
        self.threads = cleanup.enter_context(ThreadPoolExecutor(threads))
        kinds = {(len(seeds), device) for seeds, device in self.homes if compiles}
        self.compiling = [self.threads.submit(compile_advance, plan.program, *kind) for kind in kinds]
        self._restore(checkpoint)
        self.encoders = describe_encoders(self.policies[plan.config.seed], plan.env.spaces)
        if checkpoint is None:
            self._announce_start()
        elif trains:
            self._announce(checkpoint.step)

    @property
    def healthy(self) -> list[int]:
        return [seed for seed in self.plan.config.seed_values if seed not in self.failed]

    def evaluated(self, seed: int) -> dict[str, Policy]:
        spare = traits(self.plan.config.agent).spare_policies
        return {name: policy for name, policy in self.policies[seed].items() if name not in spare}

    def start(self, stop: threading.Event, ray: Any) -> None:
        """Opens host environments and compiles, so that `advance` and `evaluate` only run."""
        config, env, placement = self.plan.config, self.plan.playable if self.plan.config.has_env else None, None
        if isinstance(env, HostEnv):
            placement = Placement(env, config.env_workers, config.steps * config.seeds * (not config.debug), ray)
        if placement and self.trains_on_host:
            self.driver: Driver = HostDriver(self.batches[0], placement)
            self.cleanup.callback(self.driver.close)
        how = {"greedy": config.eval_greedy, "placement": placement, "stop": stop}
        self.evaluators: dict[int, Evaluator] = {}
        for device in dict.fromkeys(device for _, device in self.shares if config.has_env):
            evaluator = Evaluator(
                self.plan.playable, config.eval_episodes, config.eval_episode_steps, device=device, **how
            )
            self.cleanup.callback(evaluator.close)
            self.evaluators |= {seed: evaluator for seeds, own in self.shares if own == device for seed in seeds}
            for policy in self.evaluated(config.seed).values():
                evaluator.compile(policy, Stream.EVALUATION)
        compiled = [job.result() for job in self.compiling]
        self.scratch_bytes = max((each.scratch_bytes for each in compiled), default=0)
        if self.lane:
            # A further lane is lowered again, and then compiled unless the cache on disk has it.
            compiling = 0 if jax.config.values["jax_compilation_cache_dir"] else compiled[0].seconds
            self.driver = CoreDriver(self.batches, self.tick, self._map, self.lane.tracing_seconds / 2 + compiling)
            self.cleanup.callback(self.driver.close)
        elif not self.trains_on_host:
            self.driver = CompiledDriver(self.batches, self.tick, self._map)

    def advance(self, ticks: int) -> None:
        try:
            self.driver.advance(ticks)
        except EnvError:
            self._inspect(self.driver.tick)
            raise
        self._inspect(self.driver.tick)
        if broken := [int(report.env_broke_at) for report in self.reports.values() if report.env_broke_at]:
            raise BrokenStep(min(broken))

    def widen(self) -> None:
        if isinstance(self.driver, CoreDriver):
            self.driver.widen(self.plan.ticks - self.tick)

    def end_stage(self) -> None:
        agent: Any = self.plan.agent
        change = functools.partial(agent.on_stage_end, clock=self.plan.clock(self.tick))
        self._map(lambda batch: batch.change_agents(change, self.healthy), self.batches)
        self._inspect(self.tick)

    def evaluate(self) -> dict[int, dict[str, Trial]]:
        """All of a seed's policies play from the same starts."""

        def trial(policy: Policy, seed: int) -> Trial:
            started = time.perf_counter()
            least_steps = self.plan.config.eval_least_steps
            episodes = self.evaluators[seed](policy, seed, Stream.EVALUATION, self.tick, least_steps)
            return Trial(episodes, time.perf_counter() - started)

        def play(seed: int) -> dict[str, Trial]:
            return {name: trial(policy, seed) for name, policy in self.evaluated(seed).items()}

        seeds = self.healthy
        self.driver.make_way()
        return dict(zip(seeds, map(play, seeds) if self.on_host else self._map(play, seeds), strict=True))

    def validate(self) -> dict[int, Validation]:
        """Plays each main policy on its seed's fixed episodes, unless it is not yet meant to be any good."""
        agent, clock = self.plan.agent, self.plan.clock(self.tick)
        late = agent.untrained_until(clock) if implements(agent, TrainsPoliciesLate) else {}

        def mean(policy: Policy, seed: int) -> float:
            return mean_return(self.evaluators[seed](policy, seed, Stream.EVALUATION, VALIDATION_TICK))

        def play(seed: int) -> Validation:
            main = self.policies[seed][MAIN_POLICY]
            kept = mean(from_arrays(main, self.best.arrays[seed]), seed) if self.best.is_stale(seed) else None
            return Validation(mean(main, seed), kept)

        seeds = self.healthy if self.tick >= late.get(MAIN_POLICY, 0) else []
        return dict(zip(seeds, map(play, seeds) if self.on_host else self._map(play, seeds), strict=True))

    def clear_metrics(self) -> None:
        for batch in self.batches:
            batch.clear_metrics()

    def save(self, parent: Path) -> None:
        config, step = self.plan.config, self.plan.steps_at(self.tick)
        # A step that a signal left unevaluated is saved again, if it has been validated since.
        is_saved = (parent / str(step)).exists() and not self.best.unsaved
        if is_saved or any(report.env_broke_at for report in self.reports.values()):
            return
        # The episodes in flight go too, since what is left out would have no start for them.
        left_out = [*self.optional, "envs", "percept"] if self.optional and not config.checkpoint_replay else []
        layouts = {path: node.field_names() for path, node in packed_nodes(self.batches[0].states).items()}
        manifest = {
            "layouts": layouts,
            "left_out": left_out,
            "best": self.best.manifest(),
            "origin": self.origin_record,
            "data": self.plan.dataset and self.plan.dataset.fingerprint,
        }
        checkpoint = Checkpoint(parent / str(step), config, self.plan.env.spaces, step, self.failed, manifest)
        own = [(seed, self.policies[seed]) for seed in config.seed_values]
        policies = stacked([self.best.stored_arrays(seed, each[MAIN_POLICY]) | to_arrays(each) for seed, each in own])
        checkpoint.write(policies, self._states(left_out))
        self.best.unsaved = False

    def roll_back(self, checkpoint: Checkpoint | None) -> None:
        """Returns to `checkpoint` or the start, for when the states have taken in a broken step."""
        self.batches.clear()
        self._restore(checkpoint)

    def _restore(self, checkpoint: Checkpoint | None) -> None:
        program, config, self.refilling = self.plan.program, self.plan.config, False

        def restored(seeds: list[int], device: Any) -> SeedBatch:
            if checkpoint is None:
                fresh = SeedBatch(program, seeds, device)
                if self.origin:
                    fresh.inherit(self.origin.states)
                return fresh
            arrays = checkpoint.states(seeds, shapes := state_shapes(program, len(seeds), device))
            if named_leaves(shapes).keys() <= arrays.keys() or not checkpoint.manifest["left_out"]:
                return SeedBatch(program, seeds, device, from_arrays(shapes, arrays))
            fresh, self.refilling = SeedBatch(program, seeds, device), True
            fresh.refill(from_arrays(fresh.states, arrays, checkpoint.manifest["left_out"]))
            return fresh

        self.batches = [restored(*home) for home in self.homes]
        self.best = BestPolicies(config, checkpoint)
        self.failed = {} if checkpoint is None else dict(checkpoint.failed)
        self._inspect(0 if checkpoint is None else checkpoint.step // config.agent.envs)
        stored = checkpoint.policies() if checkpoint else {}
        for seed in checkpoint.failed if checkpoint else ():
            kept, now = rows(stored, seed - config.seed), self.reports[seed].policies
            self.policies[seed] = {k: from_arrays(x, own) if (own := inside(kept, k)) else x for k, x in now.items()}

    def _announce_start(self) -> None:
        if record := self.origin_record:
            _log.info(f"Starting from the weights of {record['path']} at step {record['step']:,}.")
        if dataset := self.plan.dataset:
            _log.info("\n".join(describe(dataset)))
            self.warn(dataset.warnings)
        for line in self.encoders:
            _log.info(f"The {line}")
        if isinstance(action := self.plan.env.spaces.action, Box) and action.has_nominal_bounds:
            message = (
                "The action's bounds, a million or more either way, are taken to mean unbounded, so actions start "
                "near 1 in size. If the whole range matters, wrap the environment in RescaleAction."
            )
            self.warn([message])

    def _announce(self, step: int) -> None:
        opening, optional = f"Resuming from step {step:,}", " and ".join(self.optional).replace("agent.", "")
        if self.refilling:
            message = (
                f"{opening} with an empty {optional}, because checkpoint_replay was off. The policy collects "
                f"{self.plan.steps_at(self.plan.agent.pace.warmup_ticks):,} steps before learning goes on."
            )
            warnings.warn(message, RunWarning, stacklevel=2)
        else:
            _log.info(f"{opening}{f', with its saved {optional}' * bool(optional)}.")

    @functools.cached_property
    def optional(self) -> list[str]:
        return optional_paths(self.plan, self.batches[0].states)

    def _states(self, left_out: list[str]) -> Iterable:
        for batch in self.batches:
            arrays = to_arrays(batch.states, left_out)
            yield from ((seed, rows(arrays, row)) for row, seed in enumerate(batch.seeds))

    def _inspect(self, tick: int) -> None:
        self.tick = tick
        for batch in self.batches:
            self.reports |= batch.reports()
        for seed in self.healthy:
            report = self.reports[seed]
            self.warn(text for text, due in report.status.warnings.items() if due)
            largest = self.largest_rewards[seed] = max(self.largest_rewards[seed], float(report.metrics.largest_reward))
            good = report.finite and not report.diverged_at
            if good or seed not in self.policies:
                self.policies[seed] = report.policies
            if not good and not report.env_broke_at:
                self.failed[seed] = self.plan.steps_at(int(report.diverged_at) or self.tick)
                why = divergence(report, largest, traits(self.plan.config.agent).main_policy)
                warnings.warn(f"Seed {seed} diverged at step {self.failed[seed]:,}: {why}", RunWarning, stacklevel=2)
        if self.checks_rewards and implements(agent := self.plan.agent, ChecksRewards):
            largest = max((self.largest_rewards[seed] for seed in self.healthy), default=0)
            if math.isfinite(largest) and (message := agent.reward_warning(largest, tick >= self.plan.ticks)):
                self.checks_rewards = False
                self.warn([message])

    def warn(self, messages: Iterable[str]) -> None:
        for message in [message for message in messages if message not in self.warned]:
            self.warned.append(message)
            warnings.warn(message, RunWarning, stacklevel=3)

    def _map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        # `disable_jit` holds only in the thread that asked for it.
        if len(items) == 1 or self.plan.config.debug:
            return list(map(function, items))
        return list(self.threads.map(function, items))


class BrokenStep(EnvError):
    """A compiled environment returned a number that is not finite, and the agent has taken it in."""

    def __init__(self, tick: int) -> None:
        super().__init__(
            "an observation or reward holds NaN or infinity, or a space of whole numbers was given a fraction or a "
            "value out of its range (jaxdaw.check_env says which)"
        )
        self.tick = tick
