"""Ends a run that has a fallback: it stores the ranges, and scores each policy and its rule as one."""

from typing import Any

from jaxdaw.core.outputs import ALONE_POLICY, MAIN_POLICY, column_of
from jaxdaw.envs.registry import Env
from jaxdaw.policies.player import Player
from jaxdaw.runs.evaluation.recording import record
from jaxdaw.runs.execution.plan import Plan
from jaxdaw.runs.limits import limits_summary
from jaxdaw.runs.logs.evaluation_rows import figures_of
from jaxdaw.runs.scenario_scores import scenarios_summary
from jaxdaw.runs.stored import Run

_HANDED_OVER = "handed_over"
_RETURN_ALONE = column_of("eval_return", ALONE_POLICY)


def finish_fallback(run: Run, plan: Plan, summary: dict[str, Any]) -> dict[str, Any]:
    """Returns the summary, with the scores of what ships in place of those of the policies alone."""
    assert run.contents.fallback_policies is not None
    run.contents.fallback_policies.store_ranges()
    env = plan.task.env
    if env is None:
        return summary
    healthy = [seed for seed in run.seeds if seed not in run.failed_seeds]
    players = {seed: run.contents.player(seed, MAIN_POLICY, seed, greedy=run.config.eval_greedy) for seed in healthy}
    figures = {seed: _figures(run, env, seed, player) for seed, player in players.items()}

    def column(name: str) -> list[float | None]:
        return [figures[seed][name] if seed in figures else None for seed in run.seeds]

    scores: dict[str, Any] = {"eval_return": column("return_mean"), "eval_length": column("length_mean")}
    if env.spaces.limits:
        scores |= limits_summary(env.spaces.limits, run.seeds, column)
    scores |= scenarios_summary(plan, players)
    for name, scenario in scores.get("scenarios", {}).items():
        scenario[column_of("return", ALONE_POLICY)] = summary["scenarios"][name]["return"]
    outputs = {name: column(name) for name in (_RETURN_ALONE, _HANDED_OVER)}
    return summary | scores | outputs | {"outputs": [*summary["outputs"], *outputs]}


def _figures(run: Run, env: Env, seed: int, player: Player) -> dict[str, float]:
    request = run.contents.request(None, None, seed, greedy=run.config.eval_greedy)
    together = record(env, player, request)
    alone = record(env, run.contents.player(seed, ALONE_POLICY, seed), request)
    assert together.handed_over is not None
    return figures_of(together.episodes, env.spaces) | {
        _RETURN_ALONE: figures_of(alone.episodes, env.spaces)["return_mean"],
        _HANDED_OVER: float(together.handed_over.sum() / together.episodes.lengths.sum()),
    }
