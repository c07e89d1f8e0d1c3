"""Whether today's code still computes what a stored result was measured with.

A fingerprint is what a few seeded updates log. It is kept as numbers and compared loosely, where a hash would differ
from one CPU to the next. So it sees another random stream, loss, network or task, but not another rounding or speed.
The small convolutions are the exception: on a plain background their sums are zero but for rounding, just at the ReLU.
"""

import contextlib
import dataclasses
import json
import math
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import jaxdaw
from jaxdaw.runs.execution.plan import make_plan
from jaxdaw.runs.logs.csv_log import Row
from jaxdaw.runs.storage.checkpoint import latest_checkpoint
from jaxdaw.runs.storage.names import CHECKPOINTS
from jaxdaw.settings.config import Config
from jaxdaw.settings.fields import dotted
from jaxdaw.settings.migrations import CONFIGS
from jaxdaw.settings.ppo import PPO
from jaxdaw.settings.sources import build_config
from jaxdaw.settings.tree_search import TreeSearch

Basis = dict[str, list[dict[str, Any]]]


def settings_of(config: Config) -> dict[str, Any]:
    return json.loads(json.dumps({key: x for key, x in dotted(config.as_dict()) if key not in CONFIGS.stamp}))


def first_rows(config: Config) -> list[Row]:
    """The log up to the first updates."""
    if (plan := make_plan(config, {})).stage_ends:
        return shrunk_rows(config)
    # A learner of whole episodes makes no update until one has ended.
    for ticks in (2**power for power in range(5, 16)):
        steps = plan.steps_at(max(getattr(config.agent, "rollout_ticks", 0), plan.agent.pace.warmup_ticks + ticks))
        with trained(config, log_steps=steps, eval_steps=2**30, callback=lambda at, end=steps: at.steps >= end) as run:
            if (rows := run.metrics())[-1]["updates"]:
                return rows
    raise ValueError(f"{config.agent.name} made no update on {config.env}, so it has no fingerprint.")


def shrunk_rows(config: Config) -> list[Row]:
    """A run with stages is shrunk, to pass through them all. Its log then says little, so its final state is added."""
    tiny = build_config(config, {"debug": True})
    if isinstance(config.agent, TreeSearch) and config.agent.teacher_share:
        # `debug` leaves a search without its teacher.
        tiny = build_config(tiny, {"agent": {"teacher_share": 0.25, "teacher": PPO.tiny}})
    with trained(dataclasses.replace(tiny, debug=False, chosen={})) as run:
        checkpoint = latest_checkpoint(run.path / CHECKPOINTS, with_states=True)
        assert checkpoint is not None
        floats = {name: x for name, x in checkpoint.state(config.seed).items() if x.dtype.kind == "f"}
        return [*run.metrics(), {name: np.abs(x[np.isfinite(x)]).sum(dtype=float) for name, x in floats.items()}]


@contextlib.contextmanager
def trained(config: Config, **options: Any) -> Iterator[jaxdaw.Run]:
    with tempfile.TemporaryDirectory() as out, warnings.catch_warnings(action="ignore", category=jaxdaw.RunWarning):
        yield jaxdaw.train(config, out=out, **options)


def fingerprint(config: Config) -> dict[str, float]:
    """The total of each column."""
    rows = first_rows(build_config(config, {"seed": 0, "seeds": 1}))
    totals: dict[str, float] = {}
    for name, value in (item for row in rows for item in row.items()):
        if isinstance(value, int | float) and math.isfinite(value):
            totals[name] = totals.get(name, 0) + value
    return {name: float(f"{total:.6g}") for name, total in totals.items()}


def basis_of(configs: Sequence[Config]) -> Basis:
    return {"settings": [*map(settings_of, configs)], "fingerprints": [*map(fingerprint, configs)]}


def changed_setting(stored: Basis, configs: Sequence[Config]) -> str | None:
    """A setting that was added since does not count, as its default keeps the old behaviour."""
    if len(stored["settings"]) != len(configs):
        return "the number of runs"
    pairs = zip(stored["settings"], map(settings_of, configs), strict=True)
    return next((name for old, new in pairs for name in old if new.get(name, ...) != old[name]), None)


def change_since(stored: Basis, configs: Sequence[Config]) -> str | None:
    if setting := changed_setting(stored, configs):
        return setting
    for old, new in zip(stored["fingerprints"], map(fingerprint, configs), strict=True):
        for name in old:
            if not math.isclose(old[name], new.get(name, math.nan), rel_tol=1e-3, abs_tol=1e-5):
                return f"the fingerprint's {name}"
    return None
