"""Evaluates the seeds of a run in training, each on its own device."""

import functools
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from jaxdaw.agents.common.hooks import TrainsPoliciesLate
from jaxdaw.core.hooks import implements
from jaxdaw.core.keys import Stream
from jaxdaw.core.outputs import BEST_POLICY, MAIN_POLICY, Trial
from jaxdaw.core.steps import Episodes
from jaxdaw.envs.host.placement import Placement
from jaxdaw.envs.host.source import HostEnv
from jaxdaw.envs.registry import Env
from jaxdaw.policies.protocol import Policy
from jaxdaw.runs.evaluation.evaluator import Evaluator
from jaxdaw.runs.execution.best import CONFIRMATION_TICKS, VALIDATION_TICK, Scores, Validation, least_mean, mean_return
from jaxdaw.runs.execution.seed_pool import SeedPool
from jaxdaw.runs.logs.evaluation_rows import figures_of
from jaxdaw.runs.play_off import PlayOff, play_off

T = TypeVar("T")


class SeedEvaluators:
    def __init__(self, pool: SeedPool, env: Env, placement: Placement | None, stop: threading.Event) -> None:
        """Opens host environments and compiles, so that an evaluation only has to run."""
        self.pool = pool
        self.env = env
        config = pool.plan.config
        by_device = {}
        for device in dict.fromkeys(share.device for share in pool.shares):
            evaluator = Evaluator(
                env,
                config.eval_episodes,
                config.eval_episode_steps,
                greedy=config.eval_greedy,
                placement=placement,
                stop=stop,
                device=device,
            )
            pool.cleanup.callback(evaluator.close)
            for policy in pool.evaluated(config.seed).values():
                evaluator.compile(policy, Stream.EVALUATION)
            by_device[device] = evaluator
        self._by_seed = {seed: by_device[share.device] for share in pool.shares for seed in share.seeds}

    def evaluate(self) -> dict[int, dict[str, Trial]]:
        """Plays all of each seed's policies, from the same starts."""
        pool = self.pool

        def trial(policy: Policy, seed: int) -> Trial:
            started = time.perf_counter()
            episodes = self._evaluation(policy, seed)
            return Trial(episodes, time.perf_counter() - started)

        def play(seed: int) -> dict[str, Trial]:
            return {name: trial(policy, seed) for name, policy in pool.evaluated(seed).items()}

        pool.driver.make_way()
        return self._for_seeds(pool.healthy, play)

    def validate(self) -> dict[int, Validation]:
        """Plays each main policy on its seed's fixed episodes, unless it is not yet meant to be any good."""
        pool = self.pool
        agent = pool.plan.agent
        if implements(agent, TrainsPoliciesLate):
            trained_at = agent.untrained_until(pool.plan.clock(pool.tick)).get(MAIN_POLICY, 0)
            if pool.tick < trained_at:
                return {}

        def play(seed: int) -> Validation:
            kept = None
            if pool.best.is_stale(seed):
                kept = self._scores(pool.best_policy(seed), seed)
            return Validation(self._scores(pool.policies[seed][MAIN_POLICY], seed), kept)

        return self._for_seeds(pool.healthy, play)

    def play_off(self) -> dict[int, PlayOff]:
        """Sets each seed's last policy against its best. A seed that diverged enters its last good one."""
        pool = self.pool

        def play(seed: int) -> PlayOff:
            if seed not in pool.failed and pool.best.records[seed].step == pool.plan.steps_at(pool.tick):
                return PlayOff(episodes=0)
            best = pool.best_policy(seed)
            result = play_off(
                pool.policies[seed][MAIN_POLICY],
                best,
                lambda policy, tick: self._by_seed[seed](policy, seed, Stream.EVALUATION, tick),
                # A seed that diverged has not learned from its largest reward.
                0 if seed in pool.failed else pool.largest_rewards[seed],
            )
            if result.winner == BEST_POLICY and seed not in pool.failed:
                return result._replace(figures=figures_of(self._evaluation(best, seed), pool.plan.task.spaces))
            return result

        pool.driver.make_way()
        return self._for_seeds(sorted(pool.best.records), play)

    def _scores(self, policy: Policy, seed: int) -> Scores:
        """The first policy to reach a return on the same few episodes is often only lucky, so it plays others too."""
        config = self.pool.plan.config
        play = functools.partial(self._by_seed[seed], policy, seed, Stream.EVALUATION)
        mean = mean_return(play(VALIDATION_TICK))
        if config.plays_off and config.stop_at_return is not None and mean >= config.stop_at_return:
            return Scores(mean, least_mean([play(tick) for tick in CONFIRMATION_TICKS]))
        return Scores(mean, None)

    def _evaluation(self, policy: Policy, seed: int) -> Episodes:
        pool = self.pool
        return self._by_seed[seed](policy, seed, Stream.EVALUATION, pool.tick, pool.plan.config.eval_least_steps)

    def _for_seeds(self, seeds: list[int], play: Callable[[int], T]) -> dict[int, T]:
        # Seeds share the copies of a host environment, so they take turns.
        results = map(play, seeds) if isinstance(self.env, HostEnv) else self.pool.on_threads(play, seeds)
        return dict(zip(seeds, results, strict=True))
