"""Ends a run that has a fallback: it stores the ranges, and scores each policy and its rule as one."""

from typing import Any

from jaxdaw.core.outputs import ALONE_POLICY, MAIN_POLICY, column_of
from jaxdaw.envs.registry import Env
from jaxdaw.runs.evaluation.recording import record
from jaxdaw.runs.limits import limits_summary
from jaxdaw.runs.logs.evaluation_rows import figures_of
from jaxdaw.runs.stored import Run

_HANDED_OVER = "handed_over"
_RETURN_ALONE = column_of("eval_return", ALONE_POLICY)


def finish_fallback(run: Run, summary: dict[str, Any]) -> dict[str, Any]:
    """Returns the summary, with the scores of what ships in place of those of the policies alone."""
    assert run.contents.fallback_policies is not None
    run.contents.fallback_policies.store_ranges()
    if not run.config.has_env:
        return summary
    env = run.contents.open_env()
    figures = {seed: _figures(run, env, seed) for seed in run.seeds if seed not in run.failed_seeds}

    def column(name: str) -> list[float | None]:
        return [figures[seed][name] if seed in figures else None for seed in run.seeds]

    scores = {"eval_return": column("return_mean"), "eval_length": column("length_mean")}
    if env.spaces.limits:
        scores |= limits_summary(env.spaces.limits, run.seeds, column)
    outputs = {name: column(name) for name in (_RETURN_ALONE, _HANDED_OVER)}
    return summary | scores | outputs | {"outputs": [*summary["outputs"], *outputs]}


def _figures(run: Run, env: Env, seed: int) -> dict[str, float]:
    greedy = run.config.eval_greedy
    request = run.contents.request(None, None, seed, greedy=greedy)
    together = record(env, run.contents.player(seed, MAIN_POLICY, seed, greedy=greedy), request)
    alone = record(env, run.contents.player(seed, ALONE_POLICY, seed), request)
    assert together.handed_over is not None
    return figures_of(together.episodes, env.spaces) | {
        _RETURN_ALONE: figures_of(alone.episodes, env.spaces)["return_mean"],
        _HANDED_OVER: float(together.handed_over.sum() / together.episodes.lengths.sum()),
    }
