"""Plans a run that may start from another's weights."""

import os
from collections.abc import Mapping
from typing import Any

from jaxdaw.errors import InputError
from jaxdaw.runs.execution.origin import Origin, open_source, read_origin, require_same_spaces
from jaxdaw.runs.execution.plan import Plan, make_plan
from jaxdaw.runs.inert import inert_in
from jaxdaw.runs.storage.checkpoint import Checkpoint
from jaxdaw.runs.stored import Run
from jaxdaw.settings.config import Config


def with_source_as_text(options: Mapping[str, Any]) -> dict[str, Any]:
    """From Python, `init_from` may be a path or a run, but a config holds text."""
    source = options.get("init_from")
    source = source.path if isinstance(source, Run) else source
    return {**options, "init_from": os.fspath(source)} if isinstance(source, os.PathLike) else dict(options)


def plan_with_origin(
    config: Config, objects: Mapping[str, Any], checkpoint: Checkpoint | None = None, *, one_source: bool = False
) -> tuple[Plan, Origin | None]:
    """A run that goes on from its own `checkpoint` no longer needs its source.

    `one_source` is for seeds that are not known in advance, and so cannot each start from their namesake.
    """
    if config.init_from is None and config.init_seed is not None:
        raise InputError("init_seed picks a seed of the run in init_from, which is not set. Add --init-from DIR.")
    if config.init_from is None or checkpoint is not None:
        return make_plan(config, objects, checkpoint and checkpoint.spaces), None
    plan = make_plan(config, objects)
    try:
        source = open_source(config)
        if one_source and config.init_seed is None and source.config.seeds > 1:
            raise InputError(f"It has {source.config.seeds} seeds, and a Trainer starts from one. Give init_seed.")
        require_same_spaces(plan.env.spaces, source)
        if source.spaces.rules != plan.env.spaces.rules:
            # An older release's weights expect observations and actions as that release scaled them.
            plan = make_plan(config, objects, source.spaces)
        return plan, read_origin(plan, objects, source, inert_in(plan, objects))
    except InputError as error:
        raise InputError(f"Cannot start from init_from. {error}") from None
