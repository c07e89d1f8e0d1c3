"""Makes a run folder of a policy that was not trained here, so that it can be used as any run is."""

import contextlib
import os
import pkgutil
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

from jaxdaw.core.spaces import Spaces
from jaxdaw.core.steps import Episodes
from jaxdaw.envs.problems import report_problems
from jaxdaw.errors import InputError
from jaxdaw.policies.outside import open_outside, source_name
from jaxdaw.runs.evaluation.quantities import keys_of, read_quantities, require_offered
from jaxdaw.runs.evaluation.recording import Request, record
from jaxdaw.runs.execution.plan import open_config_env
from jaxdaw.runs.logs import recorder
from jaxdaw.runs.logs.csv_log import Log
from jaxdaw.runs.storage import names
from jaxdaw.runs.storage.checkpoint import Checkpoint
from jaxdaw.runs.storage.files import write_json
from jaxdaw.runs.storage.folder import Folder
from jaxdaw.runs.stored import Run, load
from jaxdaw.runs.stored_baseline import POLICY_OBJECT, stored_form
from jaxdaw.runs.systems import require_posix
from jaxdaw.settings.baseline import Baseline
from jaxdaw.settings.config import Config
from jaxdaw.settings.migrations import SUMMARIES
from jaxdaw.settings.sources import build_config


def baseline(
    source: str | os.PathLike | Callable[..., Any],
    /,
    env: Any = None,
    *,
    out: str | os.PathLike | None = None,
    env_options: Mapping[str, Any] | None = None,
    env_info: str | Sequence[str] = (),
    episodes: int | None = None,
    episode_steps: int | None = None,
    seed: int = 0,
    action_masks: bool = True,
) -> Run:
    """Scores `module:function`, `FILE.onnx`, `random` or a callable, and stores it as a run that made no steps.

    A function takes a raw observation and returns an action. An object or class with `reset()` may keep state.
    `seed` picks the episodes of the stored score, and `env_info` names the quantities that reports show.
    """
    require_posix()
    started, source, quantities = time.monotonic(), _by_name(source), read_quantities(env_info)
    objects = {name: x for name, x in (("env", env), (POLICY_OBJECT, source)) if not isinstance(x, str | None)}
    changes = {"env": None if "env" in objects else env, "env_options": env_options, "env_info": keys_of(quantities)}
    changes |= {"eval_episodes": episodes, "eval_episode_steps": episode_steps, "action_masks": action_masks}
    config = build_config(
        Config(agent=Baseline(source=source_name(source)), steps=1, seed=seed, python_objects=tuple(sorted(objects))),
        {name: value for name, value in changes.items() if value is not None},
    )
    if out is not None:
        Folder(Path(out).expanduser()).require_unused()
    opened = open_config_env(config, objects)
    report_problems(opened.name, opened.problems)
    policy = open_outside(source, opened.spaces, config.seed)
    arrays, manifest = stored_form(source)
    request = Request(config.eval_episodes, config.eval_episode_steps, config.seed, quantities=quantities)
    played = record(opened, policy, request)
    require_offered(quantities, played.offered, opened.name)

    folder = Folder.create(out, f"{Baseline.name}-{opened.name}")
    with folder.locked():
        folder.require_unused()
        checkpoint = Checkpoint(folder / names.CHECKPOINTS / "0", config, opened.spaces, 0, {}, manifest)
        try:
            folder.write_config(config)
            checkpoint.write(arrays, [])
            _write_records(folder, config, opened.name, opened.spaces, played.episodes, time.monotonic() - started)
        except OSError as error:
            raise folder.cannot_write(error) from None
    return load(folder.path, **objects)


def refuse_training(settings: Baseline, *_: Any) -> NoReturn:
    """It stands where an agent's class would, so that `train`, `resume` and `sweep` all end here."""
    raise InputError(
        f"{settings.source} is a baseline, which has nothing to train or resume. "
        "`jaxdaw eval` plays it, and `--teacher` teaches a tree with it."
    )


def _by_name(source: Any) -> Any:
    """A function that can be imported is stored by its name, so that the command can play it too."""
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    with contextlib.suppress(AttributeError, ImportError, ValueError):
        name = f"{source.__module__}:{source.__qualname__}"
        if source.__module__ != "__main__" and pkgutil.resolve_name(name) is source:
            return name
    return source


def _write_records(folder: Folder, config: Config, env: str, spaces: Spaces, played: Episodes, seconds: float) -> None:
    columns = (*recorder._EVALUATION_COLUMNS, "human_normalised")
    row = {"step": 0, "seed": config.seed, **dict(zip(columns, recorder._statistics(played, spaces), strict=False))}
    logs = {
        names.EVALUATIONS: row,
        names.METRICS: {"step": 0, "seed": config.seed, "episode_return": None},
        names.TIMING: {"step": 0, "total": seconds},
    }
    for name, values in logs.items():
        Log(folder / name, list(values), keep_until=-1).append([values])
    outputs = {name: [row[name]] for name in ("human_normalised",) if name in row}
    summary = {
        **SUMMARIES.stamp,
        "agent": Baseline.name,
        "source": config.agent.source,
        "env": env,
        "steps": 0,
        "updates": 0,
        "finished": True,
        "seeds": [config.seed],
        "failed_seeds": [],
        "eval_return": [row["return_mean"]],
        "seconds": {"compile": 0.0, "train": 0.0, "eval": round(seconds, 3), "total": round(seconds, 3)},
        "versions": recorder._versions(),
    }
    write_json(folder / names.SUMMARY, summary | outputs | {"outputs": list(outputs)})
