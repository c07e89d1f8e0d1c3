"""All the seeds of a run: advancing them, noticing which have failed, and saving them."""

import contextlib
import functools
import logging
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from jaxdaw.agents.protocol import Policy, Staged, ask
from jaxdaw.core.keys import Stream
from jaxdaw.core.outputs import Trial
from jaxdaw.envs.host.source import HostEnv
from jaxdaw.errors import EnvError, RunWarning
from jaxdaw.runs.arrays import from_arrays, rows, stacked, to_arrays
from jaxdaw.runs.checkpoint import Checkpoint
from jaxdaw.runs.cores import core_count
from jaxdaw.runs.devices import check_memory, find_devices
from jaxdaw.runs.evaluation import Evaluator
from jaxdaw.runs.groups import Group, Report, compile_advance, split_seeds, state_shapes
from jaxdaw.runs.host_driver import HostDriver
from jaxdaw.runs.plan import Plan
from jaxdaw.settings.config import Config

_log = logging.getLogger("jaxdaw")


def check_fits(plan: Plan, at_once: int = 1) -> None:
    devices = find_devices(plan.config.device)
    state, working = state_shapes(plan.program, 1, devices[0]), ask(plan.agent, "working_bytes") or 0
    check_memory(state, working, plan.config, devices, on_host=isinstance(plan.env, HostEnv), at_once=at_once)


class Fleet:
    def __init__(self, plan: Plan, checkpoint: Checkpoint | None, cleanup: contextlib.ExitStack) -> None:
        self.plan, self.cleanup = plan, cleanup
        self.on_host = isinstance(plan.env, HostEnv)
        self.shares = split_seeds(plan.config.seed_values, find_devices(plan.config.device), on_host=self.on_host)
        self.threads = cleanup.enter_context(ThreadPoolExecutor(max(core_count(), len({d for _, d in self.shares}))))
        self.failed: dict[int, int] = {}
        self.warned: list[str] = []
        self.reports: dict[int, Report] = {}
        self.policies: dict[int, dict[str, Policy]] = {}
        """Each seed's last good policies."""
        trains = checkpoint is None or checkpoint.step < plan.steps_at(plan.ticks)
        compiles = trains and not self.on_host and not plan.config.debug
        kinds = {(len(seeds), device) for seeds, device in self.shares if compiles}
        self.compiling = [self.threads.submit(compile_advance, plan.program, *kind) for kind in kinds]
        self._restore(checkpoint)
        if checkpoint is not None and trains:
            self._announce(checkpoint)

    @property
    def healthy(self) -> list[int]:
        return [seed for seed in self.plan.config.seed_values if seed not in self.failed]

    def start(self, stop: threading.Event) -> None:
        """Opens host environments and compiles, so that `advance` and `evaluate` only run."""
        config, env = self.plan.config, self.plan.env
        evaluator = Evaluator(
            env,
            config.eval_episodes,
            config.eval_episode_steps,
            greedy=config.eval_greedy,
            workers=config.env_workers,
            stop=stop,
        )
        self.evaluator = self.cleanup.enter_context(contextlib.closing(evaluator))
        if isinstance(env, HostEnv):
            driver = HostDriver(self.groups[0], env, config.env_workers)
            self.driver = self.cleanup.enter_context(contextlib.closing(driver))
            return
        for policy in self.policies[config.seed].values():
            evaluator.compile(policy, Stream.EVALUATION)
        for job in self.compiling:
            job.result()
        self._map(lambda group: group.advance(0), self.groups)

    def advance(self, ticks: int) -> None:
        if self.on_host:
            try:
                self.driver.advance(ticks)
            finally:
                self.tick = self.driver.tick
                self._inspect()
        else:
            self._map(lambda group: group.advance(ticks), self.groups)
            self.tick += ticks
            self._inspect()
            if broken := [int(report.env_broke_at) for report in self.reports.values() if report.env_broke_at]:
                raise BrokenStep(min(broken))

    def hand_over(self) -> None:
        agent, clock = self.plan.agent, self.plan.clock(self.tick)
        assert isinstance(agent, Staged)
        change = functools.partial(agent.hand_over, clock=clock)
        self._map(lambda group: group.change_agents(change, self.healthy), self.groups)
        self._inspect()

    def evaluate(self) -> dict[int, dict[str, Trial]]:
        """All of a seed's policies play from the same starts."""

        def trial(policy: Policy, seed: int) -> Trial:
            started = time.perf_counter()
            episodes = self.evaluator(policy, seed, Stream.EVALUATION, self.tick, self.plan.config.eval_least_steps)
            return Trial(episodes, time.perf_counter() - started)

        def play(seed: int) -> dict[str, Trial]:
            return {name: trial(policy, seed) for name, policy in self.policies[seed].items()}

        seeds = self.healthy
        return dict(zip(seeds, map(play, seeds) if self.on_host else self._map(play, seeds), strict=True))

    def clear_tallies(self) -> None:
        for group in self.groups:
            group.clear_tally()

    def save(self, parent: Path) -> None:
        step = self.plan.steps_at(self.tick)
        checkpoint = Checkpoint(parent / str(step), self.plan.config, self.plan.env.spaces, step, self.failed)
        spoilt = any(report.env_broke_at for report in self.reports.values())
        if not checkpoint.path.exists() and not spoilt:
            policies = stacked([to_arrays(self.policies[seed]) for seed in self.plan.config.seed_values])
            checkpoint.write(policies, self._states())

    def roll_back(self, checkpoint: Checkpoint | None) -> None:
        """Returns to `checkpoint` or the start, for when the states have taken in a broken step."""
        self.groups.clear()
        self._restore(checkpoint)

    def _restore(self, checkpoint: Checkpoint | None) -> None:
        program = self.plan.program
        left_out = () if checkpoint is None else self._left_out(checkpoint.config)

        def group(seeds: list[int], device: Any) -> Group:
            if checkpoint is None:
                return Group(program, seeds, device)
            arrays = stacked([checkpoint.state(seed) for seed in seeds])
            if not left_out:
                return Group(program, seeds, device, from_arrays(state_shapes(program, len(seeds), device), arrays))
            fresh = Group(program, seeds, device)
            fresh.refill(from_arrays(fresh.states, arrays, left_out))
            return fresh

        self.groups = [group(*share) for share in self.shares]
        self.tick = 0 if checkpoint is None else checkpoint.step // self.plan.config.agent.envs
        self.failed = {} if checkpoint is None else dict(checkpoint.failed)
        self._inspect()
        if checkpoint is not None:
            kept = checkpoint.policies()
            for seed in checkpoint.failed:
                self.policies[seed] = from_arrays(self.reports[seed].policies, rows(kept, seed - self.plan.config.seed))

    def _announce(self, checkpoint: Checkpoint) -> None:
        opening = f"Resuming from step {checkpoint.step:,}"
        if self._left_out(checkpoint.config):
            steps = self.plan.steps_at(self.plan.agent.pace.warmup_ticks)
            message = (
                f"{opening} with an empty replay, because checkpoint_replay was off. The policy collects "
                f"{steps:,} steps before learning goes on."
            )
            warnings.warn(message, RunWarning, stacklevel=2)
        else:
            _log.info(f"{opening}{', with its saved replay' * self._has_replay}.")

    @functools.cached_property
    def _has_replay(self) -> bool:
        return hasattr(state_shapes(self.plan.program, 1, self.shares[0][1]).agent, "replay")

    def _left_out(self, config: Config) -> tuple[str, ...]:
        """The episodes in flight go with replay, since it would have no start for them."""
        return ("agent.replay", "envs", "percept") if not config.checkpoint_replay and self._has_replay else ()

    def _states(self) -> Iterable:
        for group in self.groups:
            arrays = to_arrays(group.states, self._left_out(self.plan.config))
            yield from ((seed, rows(arrays, row)) for row, seed in enumerate(group.seeds))

    def _inspect(self) -> None:
        for group in self.groups:
            self.reports |= group.reports()
        for seed in self.healthy:
            report = self.reports[seed]
            for message in [text for text, due in report.status.warnings.items() if due and text not in self.warned]:
                self.warned.append(message)
                warnings.warn(message, RunWarning, stacklevel=2)
            good = report.finite and not report.diverged_at
            if good or seed not in self.policies:
                self.policies[seed] = report.policies
            if not good and not report.env_broke_at:
                self.failed[seed] = self.plan.steps_at(int(report.diverged_at) or self.tick)
                message = (
                    f"Seed {seed} diverged at step {self.failed[seed]:,}: its loss or weights are not finite. "
                    "Its last good policy is kept. A lower learning rate may help."
                )
                warnings.warn(message, RunWarning, stacklevel=2)

    def _map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        # `disable_jit` holds only in the thread that asked for it.
        if len(items) == 1 or self.plan.config.debug:
            return list(map(function, items))
        return list(self.threads.map(function, items))


class BrokenStep(EnvError):
    """A compiled environment returned a number that is not finite, and the agent has taken it in."""

    def __init__(self, tick: int) -> None:
        super().__init__("an observation or reward holds NaN or infinity")
        self.tick = tick
