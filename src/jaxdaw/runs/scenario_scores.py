"""What a finished run's summary says of each scenario, from episodes that had no part in training or choosing."""

import contextlib
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxdaw.core.keys import Stream
from jaxdaw.core.limits import excess_of
from jaxdaw.envs.registry import Env
from jaxdaw.policies.player import Player, runs_on_host
from jaxdaw.runs.evaluation.evaluator import Evaluator
from jaxdaw.runs.evaluation.limit import EpisodeLimit
from jaxdaw.runs.evaluation.recording import Request, record_cut
from jaxdaw.runs.evaluation.starts import from_seeds
from jaxdaw.runs.execution.plan import Plan

Figures = dict[str, Float[np.ndarray, " scenarios"]]


def scenarios_summary(plan: Plan, policies: Mapping[int, Player]) -> dict[str, Any]:
    """`policies` are the main ones of the healthy seeds, with any fallback. Each figure is a list by seed."""
    scenarios = {}
    for env in filter(None, (plan.task.env, plan.task.held_out)):
        if env.scenario_draws is None or not policies:
            return {}
        by_seed = _play(plan, env, policies)
        for index, (name, scenario) in enumerate(env.scenario_draws.scenarios.items()):
            scenarios[name] = {"held_out": scenario.held_out}
            for figure in next(iter(by_seed.values())):
                values = {seed: figures[figure][index] for seed, figures in by_seed.items()}
                scenarios[name][figure] = [_number(values.get(seed, math.nan)) for seed in plan.config.seed_values]
    summary: dict[str, Any] = {"scenarios": scenarios} if scenarios else {}
    if plan.against is not None:
        margins = np.array([each["margin"] for each in scenarios.values() if not each["held_out"]], float)
        summary["worst_margin"] = list(map(_number, margins.min(axis=0)))
    return summary


def _play(plan: Plan, env: Env, policies: Mapping[int, Player]) -> dict[int, Figures]:
    config = plan.config
    evaluator = Evaluator(env, config.eval_episodes, config.eval_episode_steps, greedy=config.eval_greedy)
    with contextlib.closing(evaluator):
        return {seed: _figures(plan, evaluator, policy, seed) for seed, policy in policies.items()}


def _figures(plan: Plan, evaluator: Evaluator, policy: Player, seed: int) -> Figures:
    env = evaluator.env
    assert env.scenario_draws is not None
    seeds = env.scenario_draws.in_turn([seed, Stream.PLAY, plan.ticks], plan.config.eval_episodes)
    limit = EpisodeLimit(env.name, evaluator.max_steps)

    def play(count: int, steps: int) -> Any:
        own = seeds.ravel()[:count]
        if runs_on_host(policy):
            return record_cut(from_seeds(env, own), policy, Request(count, steps))
        return evaluator.from_seeds(policy, own, steps)

    played = limit.play(play, seeds.size)
    returns = np.asarray(played.episodes.returns, float).reshape(seeds.shape)
    figures = {"return": returns.mean(axis=0)}
    if plan.against is not None:
        baseline = plan.against.returns(env, seeds.ravel(), limit.steps).reshape(seeds.shape)
        margins = returns - baseline
        errors = margins.std(axis=0) / math.sqrt(len(margins) - 1) if len(margins) > 1 else np.nan * margins[0]
        figures |= {"baseline_return": baseline.mean(axis=0), "margin": margins.mean(axis=0), "standard_error": errors}
    if env.spaces.limits:
        figures["broken_share"] = (excess_of(played.episodes) > 0).any(axis=1).reshape(seeds.shape).mean(axis=0)
    if runs_on_host(policy):
        steps = played.episodes.lengths.reshape(seeds.shape).sum(axis=0)
        figures["handed_over"] = played.handed_over.reshape(seeds.shape).sum(axis=0) / steps
    return figures


def _number(value: float) -> float | None:
    return float(f"{value:.7g}") if math.isfinite(value) else None
