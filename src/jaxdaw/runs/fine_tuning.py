"""Plans a run that may start from another's weights."""

from collections.abc import Mapping
from typing import Any

from jaxdaw.core.policy_state import agent_spaces
from jaxdaw.core.spaces import Spaces
from jaxdaw.errors import InputError
from jaxdaw.policies.matching import require_same_spaces
from jaxdaw.runs.execution.origin import Origin, folder_of, open_source, read_origin
from jaxdaw.runs.execution.plan import Plan, make_plan
from jaxdaw.runs.inert import inert_in
from jaxdaw.runs.storage.checkpoint import Checkpoint
from jaxdaw.settings.agents import traits
from jaxdaw.settings.config import Config


def plan_with_origin(
    config: Config, objects: Mapping[str, Any], checkpoint: Checkpoint | None = None, *, one_source: bool = False
) -> tuple[Plan, Origin | None]:
    """A run that goes on from its own `checkpoint` no longer needs its source.

    `one_source` is for seeds that are not known in advance, and so cannot each start from the source's same seed.
    """
    if config.init_from is None and config.init_seed is not None:
        raise InputError("init_seed picks a seed of the run in init_from, which is not set. Add --init-from DIR.")
    if checkpoint is not None:
        plan = make_plan(config, objects, checkpoint.spaces, checkpoint.manifest.get("data"))
        _require_same_limits(plan, checkpoint)
        return plan, None
    plan = make_plan(config, objects)
    if config.init_from is None:
        return plan, None
    try:
        source = open_source(config)
        if one_source and config.init_seed is None and source.config.seeds > 1:
            raise InputError(f"It has {source.config.seeds} seeds, and a Trainer starts from one. Give init_seed.")
        task = plan.task
        require_same_spaces(task.spaces, source.spaces, found_in=task.name, trained_in=str(folder_of(source)))
        _require_same_features(plan, source)
        if source.spaces.rules != task.spaces.rules and not traits(config.agent).learns_in_raw_units:
            # An older release's weights expect observations and actions as that release scaled them.
            plan = make_plan(config, objects, source.spaces)
        return plan, read_origin(plan, objects, source, inert_in(plan, objects))
    except InputError as error:
        raise InputError(f"Cannot start from init_from. {error}") from None


def _require_same_limits(plan: Plan, checkpoint: Checkpoint) -> None:
    """Those that an environment carries are in no config, so no edit of one shows that they have changed."""
    if plan.task.spaces.limits != checkpoint.spaces.limits:
        raise InputError(
            f"This run was trained under the limits {list(checkpoint.spaces.limits)}, but with {plan.task.name} they "
            f"are now {list(plan.task.spaces.limits)}. Put the environment's back, or start a new run with --init-from."
        )


def _require_same_features(plan: Plan, source: Checkpoint) -> None:
    """A wanted constant, a sum's clamp and a rate limit's size may change, since no weight stands for them."""

    def added(spaces: Spaces) -> tuple:
        pairs = [(pair.measured, pair.wanted) for pair in spaces.tracked]
        return pairs, spaces.size, spaces.added and spaces.added.totals

    theirs = source.config
    if added(plan.program.spaces) != added(agent_spaces(source.spaces, theirs)) or plan.config.lags != theirs.lags:
        has_limits = source.spaces.limits or plan.task.spaces.limits
        limits = f", under the limits {list(source.spaces.limits)}" if has_limits else ""
        raise InputError(
            f"{folder_of(source)} was trained with track {list(theirs.track)}, lags {theirs.lags} and rate_limit "
            f"{list(theirs.rate_limit)}{limits}, which give its policy other features than this run's. Set the same."
        )
