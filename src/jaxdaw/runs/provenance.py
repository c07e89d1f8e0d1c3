"""Checks that what a run was made from is still the same when it continues."""

from jaxdaw.envs.registry import fingerprint_of
from jaxdaw.errors import InputError
from jaxdaw.policies.outside import source_name
from jaxdaw.runs.execution.plan import Plan
from jaxdaw.runs.storage.checkpoint import Checkpoint

_REMEDY = "Put that back, or start a new run on this one with --init-from."


def require_same_sources(plan: Plan, checkpoint: Checkpoint) -> None:
    _require_same_log(plan, checkpoint)
    _require_same_simulator(plan, checkpoint)
    _require_same_teacher(plan, checkpoint)
    _require_same_baseline(plan, checkpoint)
    _require_same_names(plan, checkpoint)


def _require_same_log(plan: Plan, checkpoint: Checkpoint) -> None:
    if checkpoint.manifest.get("data") != plan.task.fingerprint:
        log = plan.config.data or checkpoint.config.data
        raise InputError(f"The log {log} is not the one that this run has learned from. {_REMEDY}")


def _require_same_simulator(plan: Plan, checkpoint: Checkpoint) -> None:
    if checkpoint.manifest.get("simulator") != fingerprint_of(plan.task.env):
        raise InputError(f"The simulator {plan.task.name} has been fitted again since this run began in it. {_REMEDY}")


def _require_same_teacher(plan: Plan, checkpoint: Checkpoint) -> None:
    stored = checkpoint.manifest.get("teacher")
    if plan.teacher is not None and stored is not None and plan.teacher.differs_from(stored):
        name = source_name(plan.teacher.source)
        raise InputError(f"The teacher {name} has changed since this run began to learn from it. {_REMEDY}")


def _require_same_baseline(plan: Plan, checkpoint: Checkpoint) -> None:
    if plan.against is not None and plan.against.checksum != checkpoint.manifest.get("against"):
        raise InputError(f"The baseline {plan.against.name} has changed since this run began against it. {_REMEDY}")


def _require_same_names(plan: Plan, checkpoint: Checkpoint) -> None:
    """An environment may gain names, since that says nothing against the weights."""
    for kind in ("feature_names", "action_names"):
        found = getattr(plan.task.spaces, kind)
        trained = getattr(checkpoint.spaces, kind)
        if trained and list(map(str.casefold, found)) != list(map(str.casefold, trained)):
            raise InputError(
                f"The {kind} of {plan.task.name} are {found!s:.400}, but this run was trained on {trained!s:.400}. "
                "Put those back, or start a new run."
            )
