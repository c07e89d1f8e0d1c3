"""Ends a run that has a fallback: it stores the ranges, and scores each policy and its rule as one."""

from typing import Any

from jaxdaw.core.keys import Stream, host_seeds
from jaxdaw.core.outputs import ALONE_POLICY, MAIN_POLICY, column_of
from jaxdaw.envs.registry import Env
from jaxdaw.policies.player import Player
from jaxdaw.runs.evaluation.recording import Recording, Request, record
from jaxdaw.runs.evaluation.totals import joined
from jaxdaw.runs.execution.plan import Plan
from jaxdaw.runs.limits import limits_summary
from jaxdaw.runs.logs.evaluation_rows import figures_of
from jaxdaw.runs.scenario_scores import scenarios_summary
from jaxdaw.runs.stored import Run

_HANDED_OVER = "handed_over"


def finish_fallback(run: Run, plan: Plan, summary: dict[str, Any]) -> dict[str, Any]:
    """Returns the summary, with the scores of what ships in place of those of the policies alone."""
    assert run.contents.fallback_policies is not None
    run.contents.fallback_policies.store_ranges()
    env = plan.task.env
    if env is None:
        return summary
    healthy = [seed for seed in run.seeds if seed not in run.failed_seeds]
    players = {seed: run.contents.player(seed, MAIN_POLICY, seed, greedy=run.config.eval_greedy) for seed in healthy}
    tick = run.steps // run.config.agent.envs
    figures = {seed: _figures(plan, env, player, seed, tick) for seed, player in players.items()}

    def column(name: str) -> list[float | None]:
        return [figures[seed][name] if seed in figures else None for seed in run.seeds]

    scores: dict[str, Any] = {"eval_return": column("return_mean"), "eval_length": column("length_mean")}
    if env.spaces.limits:
        scores |= limits_summary(env.spaces.limits, run.seeds, column)
    scores |= scenarios_summary(plan, players)
    for name, scenario in scores.get("scenarios", {}).items():
        scenario[column_of("return", ALONE_POLICY)] = summary["scenarios"][name]["return"]
    outputs = {column_of("eval_return", ALONE_POLICY): summary["eval_return"], _HANDED_OVER: column(_HANDED_OVER)}
    return summary | scores | outputs | {"outputs": [*summary["outputs"], *outputs]}


def _figures(plan: Plan, env: Env, player: Player, seed: int, tick: int) -> dict[str, float]:
    """Plays the episodes of the seed's final evaluation, which its policy has played alone."""
    config = plan.config
    sets: list[Recording] = []
    while not sets or sum(each.episodes.lengths.sum() for each in sets) < config.eval_least_steps:
        request = Request(config.eval_episodes, config.eval_episode_steps, seed, stream=Stream.EVALUATION, tick=tick)
        sets.append(record(env, player, request))
        (seed,) = host_seeds(seed, Stream.EVALUATION, tick, 1)
    handed_over: Any
    episodes, handed_over = joined((each.episodes, each.handed_over) for each in sets)
    return figures_of(episodes, env.spaces) | {_HANDED_OVER: float(handed_over.sum() / episodes.lengths.sum())}
