"""Evaluates the seeds of a run in training, each on its own device. Seeds that train as a batch play as one."""

import functools
import threading
import time
from collections.abc import Callable, Collection, Mapping
from typing import TypeVar

import numpy as np
from jaxtyping import Float, UInt32

from jaxdaw.agents.common.hooks import TrainsPoliciesLate
from jaxdaw.core.hooks import implements
from jaxdaw.core.keys import Stream
from jaxdaw.core.limits import Breach, breach_of, excess_of
from jaxdaw.core.outputs import BEST_POLICY, MAIN_POLICY, Trial
from jaxdaw.core.steps import Episodes
from jaxdaw.envs.host.placement import Placement
from jaxdaw.envs.host.source import HostEnv
from jaxdaw.envs.registry import Env
from jaxdaw.policies.protocol import Policy
from jaxdaw.runs.evaluation.evaluator import Evaluator, PlaysSeeds
from jaxdaw.runs.execution.best import CONFIRMATION_TICKS, VALIDATION_TICK, Scores, Validation, least_mean, mean_return
from jaxdaw.runs.execution.seed_pool import SeedPool
from jaxdaw.runs.logs.evaluation_rows import figures_of
from jaxdaw.runs.play_off import PlayOff, play_off, worst_margins

T = TypeVar("T")

_LEAST_LIMITED_EPISODES = 120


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
            by_device[device] = evaluator
        self._by_seed = {seed: by_device[share.device] for share in pool.shares for seed in share.seeds}
        self._groups = [share.seeds for share in pool.shares]
        """The seeds that play together. Those that have failed stay, so that nothing is compiled again."""
        if isinstance(env, HostEnv):
            self._groups = [[seed] for seed in config.seed_values]
        for evaluator, size in dict.fromkeys((self._by_seed[group[0]], len(group)) for group in self._groups):
            for policy in pool.evaluated(config.seed).values():
                evaluator.compile(policy, Stream.EVALUATION, size)

    def evaluate(self) -> dict[int, dict[str, Trial]]:
        """Plays all of each seed's policies, from the same starts."""
        pool = self.pool

        def play_group(group: list[int], seeds: list[int]) -> dict[int, dict[str, Trial]]:
            trials = {seed: {} for seed in seeds}
            for name in pool.evaluated(seeds[0]):
                started = time.perf_counter()
                play = self._together({seed: pool.policies[seed][name] for seed in group})
                played = {seed: self._evaluation(play, seed) for seed in seeds}
                seconds = (time.perf_counter() - started) / len(seeds)
                for seed in seeds:
                    trials[seed][name] = Trial(played[seed], seconds)
            return trials

        pool.driver.make_way()
        return self._for_seeds(pool.healthy, play_group)

    def validate(self) -> dict[int, Validation]:
        """Plays each main policy on its seed's fixed episodes, unless it is not yet meant to be any good."""
        pool = self.pool
        agent = pool.plan.agent
        if implements(agent, TrainsPoliciesLate):
            trained_at = agent.untrained_until(pool.plan.clock(pool.tick)).get(MAIN_POLICY, 0)
            if pool.tick < trained_at:
                return {}

        def play_group(group: list[int], seeds: list[int]) -> dict[int, Validation]:
            last = self._last_policies(group)
            stale = [seed for seed in seeds if pool.best.is_stale(seed)]
            play_last = self._together(last)
            play_kept = self._together(last | {seed: pool.best_policy(seed) for seed in stale})
            kept = {seed: self._scores(play_kept, pool.best_policy(seed), seed) for seed in stale}
            return {seed: Validation(self._scores(play_last, last[seed], seed), kept.get(seed)) for seed in seeds}

        return self._for_seeds(pool.healthy, play_group)

    def play_off(self) -> dict[int, PlayOff]:
        """Sets each seed's last policy against its best. A seed that diverged enters its last good one."""
        pool = self.pool

        def play_group(group: list[int], seeds: list[int]) -> dict[int, PlayOff]:
            step = pool.plan.steps_at(pool.tick)
            open_seeds = [seed for seed in seeds if seed in pool.failed or pool.best.records[seed].step != step]
            last = self._last_policies(group)
            play_last = self._together(last)
            play_best = self._together(last | {seed: pool.best_policy(seed) for seed in open_seeds})
            results = {seed: self._play_off(play_last, play_best, seed) for seed in open_seeds}
            return {seed: results.get(seed, PlayOff(episodes=0)) for seed in seeds}

        pool.driver.make_way()
        return self._for_seeds(sorted(pool.best.records), play_group)

    def _play_off(self, last: PlaysSeeds, best: PlaysSeeds, seed: int) -> PlayOff:
        pool = self.pool
        # A seed that diverged has not learned from its largest reward.
        largest_reward = 0 if seed in pool.failed else pool.largest_rewards[seed]
        if pool.plan.against is None:
            result = play_off(last, best, lambda play, tick: play(seed, tick), largest_reward)
        else:
            result = play_off(
                pool.policies[seed][MAIN_POLICY],
                pool.best_policy(seed),
                lambda policy, tick: self._in_each_scenario(policy, seed, tick),
                largest_reward,
                baseline=lambda tick: self._baseline_returns(seed, tick),
            )
        if result.winner == BEST_POLICY and seed not in pool.failed:
            return result._replace(figures=figures_of(self._evaluation(best, seed), pool.plan.task.spaces))
        return result

    def _scores(self, play: PlaysSeeds, policy: Policy, seed: int) -> Scores:
        """The first policy to reach a return on the same few episodes is often only lucky, so it plays others too."""
        config = self.pool.plan.config
        episodes = play(seed, VALIDATION_TICK)
        mean = mean_return(episodes)
        if self.pool.plan.against is None:
            scores = Scores(mean, None, _confirmed_breach(episodes, functools.partial(play, seed)))
        else:
            in_each = self._in_each_scenario(policy, seed, VALIDATION_TICK)
            margins = worst_margins(in_each.returns, self._baseline_returns(seed, VALIDATION_TICK))
            scores = Scores(mean, None, breach_of(excess_of(in_each)), float(margins.mean()))
        if config.plays_off and config.stop_at_return is not None and mean >= config.stop_at_return:
            return scores._replace(confirmed_return=least_mean([play(seed, tick) for tick in CONFIRMATION_TICKS]))
        return scores

    def _in_each_scenario(self, policy: Policy, seed: int, tick: int) -> Episodes:
        evaluator = self._by_seed[seed]
        return evaluator.from_seeds(policy, self._in_turn(seed, tick).ravel(), evaluator.longest_for(seed)).episodes

    def _baseline_returns(self, seed: int, tick: int) -> Float[np.ndarray, "episodes scenarios"]:
        against = self.pool.plan.against
        assert against is not None
        seeds = self._in_turn(seed, tick)
        return against.returns(self.env, seeds.ravel(), self._by_seed[seed].longest_for(seed)).reshape(seeds.shape)

    def _in_turn(self, seed: int, tick: int) -> UInt32[np.ndarray, "episodes scenarios"]:
        assert self.env.scenario_draws is not None
        return self.env.scenario_draws.in_turn([seed, Stream.EVALUATION, tick], self.pool.plan.config.eval_episodes)

    def _evaluation(self, play: PlaysSeeds, seed: int) -> Episodes:
        return play(seed, self.pool.tick, self.pool.plan.config.eval_least_steps)

    def _last_policies(self, group: list[int]) -> dict[int, Policy]:
        return {seed: self.pool.policies[seed][MAIN_POLICY] for seed in group}

    def _together(self, policies: Mapping[int, Policy]) -> PlaysSeeds:
        return self._by_seed[min(policies)].together(policies, Stream.EVALUATION)

    def _for_seeds(self, seeds: Collection[int], play: Callable[[list[int], list[int]], dict[int, T]]) -> dict[int, T]:
        """`play` is given a whole group, and those of its seeds that are wanted."""
        wanted = set(seeds)
        groups = [group for group in self._groups if wanted.intersection(group)]

        def play_group(group: list[int]) -> dict[int, T]:
            return play(group, [seed for seed in group if seed in wanted])

        # Seeds share the copies of a host environment, so they take turns.
        by_group = (
            map(play_group, groups) if isinstance(self.env, HostEnv) else self.pool.on_threads(play_group, groups)
        )
        return {seed: result for results in by_group for seed, result in results.items()}


def _confirmed_breach(episodes: Episodes, play: Callable[[int], Episodes]) -> Breach:
    """A policy that has kept its limits on a few episodes plays more, since the best of such is often only lucky."""
    excess = excess_of(episodes)
    for tick in CONFIRMATION_TICKS:
        if not excess.size or len(excess) >= _LEAST_LIMITED_EPISODES or (excess > 0).any():
            break
        excess = np.concatenate([excess, excess_of(play(tick))])
    return breach_of(excess)
