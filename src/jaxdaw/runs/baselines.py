"""Makes a run folder of a policy that was not trained here, so that it can be used as any run is."""

import contextlib
import dataclasses
import os
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxdaw.core.spaces import Spaces
from jaxdaw.core.steps import Episodes
from jaxdaw.envs.problems import report_problems
from jaxdaw.envs.registry import Env, env_id_of, fingerprint_of
from jaxdaw.errors import InputError
from jaxdaw.policies.outside import OutsidePlayer, by_name, open_outside, source_name
from jaxdaw.runs.evaluation.quantities import keys_of, read_quantities, require_offered
from jaxdaw.runs.evaluation.recording import Request, record
from jaxdaw.runs.limits import limits_summary
from jaxdaw.runs.logs.csv_log import Log
from jaxdaw.runs.logs.evaluation_rows import HUMAN_NORMALISED, figures_of
from jaxdaw.runs.logs.versions import package_versions
from jaxdaw.runs.storage import names
from jaxdaw.runs.storage.checkpoint import Checkpoint
from jaxdaw.runs.storage.files import write_json
from jaxdaw.runs.storage.folder import Folder, working_folder
from jaxdaw.runs.stored import Run, load, with_verdicts
from jaxdaw.runs.stored_baseline import POLICY_OBJECT, stored_form
from jaxdaw.runs.systems import require_posix
from jaxdaw.runs.task import open_config_env, simulated_rows
from jaxdaw.runs.verdicts.judging import plant_of
from jaxdaw.settings.baseline import Baseline
from jaxdaw.settings.config import Config
from jaxdaw.settings.migrations import SUMMARIES
from jaxdaw.settings.scenarios import Scenarios
from jaxdaw.settings.sources import build_config

Keywords = Mapping[str, float]


def baseline(
    source: str | os.PathLike | Callable[..., Any],
    /,
    env: Any = None,
    *,
    out: str | os.PathLike | None = None,
    env_options: Mapping[str, Any] | None = None,
    scenarios: Scenarios | None = None,
    env_info: str | Sequence[str] = (),
    limits: str | Sequence[str] = (),
    episodes: int | None = None,
    episode_steps: int | None = None,
    seed: int = 0,
    action_masks: bool = True,
    onnx: Mapping[str, str] | None = None,
) -> Run:
    """Scores `module:function`, `FILE.onnx`, `random` or a callable, and stores it as a run that made no steps.

    A function takes a raw observation and returns an action. An object or class with `reset()` may keep state.
    `seed` picks the episodes of the stored score, and `env_info` names the quantities that reports show.
    `onnx` says how a model is read, as in `{"output": "mean", "gives": "scaled"}`.
    """
    options = {"env_options": env_options, "env_info": env_info, "episodes": episodes, "episode_steps": episode_steps}
    options |= {"scenarios": scenarios, "limits": limits, "seed": seed, "action_masks": action_masks, "onnx": onnx}
    return stored_rule(source, env, None, out=out, **options)


def stored_rule(
    source: Any,
    env: Any,
    search: Callable[[Env, Config], Keywords] | None,
    *,
    out: str | os.PathLike | None,
    env_options: Mapping[str, Any] | None = None,
    scenarios: Scenarios | None = None,
    env_info: str | Sequence[str] = (),
    limits: str | Sequence[str] = (),
    episodes: int | None = None,
    episode_steps: int | None = None,
    seed: int = 0,
    action_masks: bool = True,
    onnx: Mapping[str, str] | None = None,
) -> Run:
    """`search` finds keyword arguments for the rule, once all else has been checked."""
    require_posix()
    started = time.monotonic()
    home = working_folder()
    source = by_name(source)
    env = env_id_of(env)
    quantities = read_quantities(env_info)
    objects = {}
    if not isinstance(env, str | None):
        objects["env"] = env
    if not isinstance(source, str):
        objects[POLICY_OBJECT] = source
    changes = {
        "env": None if "env" in objects else env,
        "env_options": env_options,
        "scenarios": scenarios,
        "env_info": keys_of(quantities),
        "limits": limits,
        "eval_episodes": episodes,
        "eval_episode_steps": episode_steps,
        "action_masks": action_masks,
        "onnx": onnx,
    }
    config = build_config(
        Config(agent=Baseline(source=source_name(source)), steps=1, seed=seed, python_objects=tuple(sorted(objects))),
        {name: value for name, value in changes.items() if value is not None},
    )
    if out is not None:
        _require_room(Folder(Path(out).expanduser()), config)
    opened = open_config_env(config, objects)
    report_problems(opened.name, opened.problems)
    if search is not None:
        config = dataclasses.replace(
            config, agent=Baseline(source=config.agent.source, keywords=search(opened, config))
        )
    policy = open_outside(source, opened.spaces, config.seed, onnx=config.onnx, keywords=config.agent.keywords)
    player = OutsidePlayer(policy)
    arrays, manifest = stored_form(source)
    if search is not None:
        manifest |= {"row_sample": simulated_rows(config.env)}
    request = Request(config.eval_episodes, config.eval_episode_steps, config.seed, quantities=quantities)
    played = record(opened, player, request)
    require_offered(quantities, played.offered, opened.name)

    folder = Folder.create(out, f"{Baseline.name}-{opened.name}", home)
    with folder.locked():
        _require_room(folder, config)
        checkpoint = Checkpoint(folder / names.CHECKPOINTS / "0", config, opened.spaces, 0, {}, manifest)
        try:
            folder.write_config(config)
            checkpoint.write(arrays, [])
            summary = _write_logs(
                folder, config, opened.name, opened.spaces, played.episodes, time.monotonic() - started
            )
            if plant_of(config):
                summary |= {"simulated": True, "simulator": fingerprint_of(opened)}
                summary = with_verdicts(load(folder.path, **objects), summary)
            write_json(folder / names.SUMMARY, summary)
        except OSError as error:
            raise folder.cannot_write(error) from None
    return load(folder.path, **objects)


def _require_room(folder: Folder, config: Config) -> None:
    """The summary is written last, so the same baseline without one was interrupted, and is saved again."""
    with contextlib.suppress(InputError):
        stored = folder.read_config()
        is_same = stored.is_baseline and (stored.agent.source, stored.env) == (config.agent.source, config.env)
        if is_same and not (folder / names.SUMMARY).exists():
            return
    folder.require_unused()


def _write_logs(
    folder: Folder, config: Config, env: str, spaces: Spaces, played: Episodes, seconds: float
) -> dict[str, Any]:
    """Returns the summary."""
    row = {"step": 0, "seed": config.seed, **figures_of(played, spaces)}
    logs = {
        names.EVALUATIONS: row,
        names.METRICS: {"step": 0, "seed": config.seed, "episode_return": None},
        names.TIMING: {"step": 0, "total": seconds},
    }
    for name, values in logs.items():
        Log(folder / name, list(values), keep_until=-1).append([values])
    outputs = {HUMAN_NORMALISED: [row[HUMAN_NORMALISED]]} if HUMAN_NORMALISED in row else {}
    summary = {
        **SUMMARIES.stamp,
        "agent": Baseline.name,
        "source": config.agent.source,
        **({"keywords": dict(config.agent.keywords)} if config.agent.keywords else {}),
        "env": env,
        "steps": 0,
        "updates": 0,
        "finished": True,
        "seeds": [config.seed],
        "failed_seeds": [],
        "eval_return": [row["return_mean"]],
        "seconds": {"compile": 0.0, "train": 0.0, "eval": round(seconds, 3), "total": round(seconds, 3)},
        "versions": package_versions(),
    }
    if spaces.limits:
        summary |= limits_summary(spaces.limits, [config.seed], lambda column: [row[column]])
    return summary | outputs | {"outputs": list(outputs)}
