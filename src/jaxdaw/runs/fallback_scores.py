"""Ends a run that has a fallback: it stores the ranges, and scores each policy and its rule as one."""

from typing import Any

import numpy as np

from jaxdaw.core.outputs import ALONE_POLICY, MAIN_POLICY, column_of
from jaxdaw.runs.evaluation.recording import record
from jaxdaw.runs.limits import limits_summary
from jaxdaw.runs.logs.evaluation_rows import figures_of
from jaxdaw.runs.stored import Run


def finish_fallback(run: Run, summary: dict[str, Any]) -> dict[str, Any]:
    """Returns the summary, with the scores of what ships. Each seed also plays the same episodes alone."""
    contents = run.contents
    assert contents.fallback_policies is not None
    contents.fallback_policies.store_ranges()
    if not run.config.has_env:
        return summary
    env = contents.open_env()
    scores = []
    figures = []
    for seed in run.seeds:
        request = contents.request(None, None, seed, greedy=run.config.eval_greedy)
        players = (
            contents.policies.player(seed, name, seed, greedy=request.greedy) for name in (MAIN_POLICY, ALONE_POLICY)
        )
        together, alone = (record(env, player, request) for player in players)
        figures.append(figures_of(together.episodes, env.spaces))
        own = {
            "eval_return": np.mean(together.episodes.returns, dtype=float),
            "eval_length": np.mean(together.episodes.lengths),
            column_of("eval_return", ALONE_POLICY): np.mean(alone.episodes.returns, dtype=float),
        }
        scores.append({name: None if seed in run.failed_seeds else float(value) for name, value in own.items()})
    columns = {name: [own[name] for own in scores] for name in scores[0]}
    if limits := env.spaces.limits:
        summary = summary | limits_summary(limits, run.seeds, lambda column: [own[column] for own in figures])
    return summary | columns | {"outputs": [*summary["outputs"], *(name for name in columns if name not in summary)]}
