"""Refuses an `env_info` name that a Gymnasium environment does not have. Such an environment declares none."""

import contextlib
import difflib

from jaxdaw.envs.host.masks import declares_no_mask
from jaxdaw.envs.host.source import HostEnv
from jaxdaw.envs.host.sync import SyncVectorEnv
from jaxdaw.errors import InputError, unknown
from jaxdaw.policies.outside import RANDOM, OutsidePlayer, open_outside
from jaxdaw.runs.evaluation.recording import Request, record_once
from jaxdaw.runs.execution.plan import Plan
from jaxdaw.runs.stored import Run

# Most entries come with every step, and a slow simulator should then make only one.
_TRIAL_STEPS = (1, 1000)
_SIMILARITY = 0.7
_IF_RARE = "If the entry is only rare, put it in every step's info, as NaN where it has no value."


def refuse_misspelt_info(plan: Plan) -> None:
    """Refuses a name that a random episode lacks, if it has a similar one. Any other may still come in training."""
    env = plan.task.source
    wanted = plan.config.env_info
    if not wanted or not isinstance(env, HostEnv) or _forbids_trials(env):
        return
    offered: dict[str, bool] = {}
    for steps in _TRIAL_STEPS:
        offered |= record_once(env, OutsidePlayer(open_outside(RANDOM, env.spaces)), Request(1, steps)).offered
        if offered.keys() >= set(wanted):
            return
    others = [name.casefold() for name in offered if name not in wanted]
    for name in wanted:
        if name not in offered and difflib.get_close_matches(name.casefold(), others, cutoff=_SIMILARITY):
            raise InputError(f"{unknown('env_info', name, offered)} {_IF_RARE}")


def _forbids_trials(env: HostEnv) -> bool:
    """`action_masks = False` is how an environment says that it must not be stepped before the run."""
    with contextlib.closing(SyncVectorEnv(env, 1)) as vector:
        return declares_no_mask(vector.envs[0])


def refuse_unseen_info(plan: Plan, run: Run) -> None:
    """Refuses a name that no step of a finished run had."""
    if not (plan.config.env_info and plan.task.trains_on_host and run.summary["finished"]):
        return
    rows = run.metrics()
    for name in plan.config.env_info:
        if rows and all(row.get(f"info.{name}") is None for row in rows):
            raise InputError(
                f"env_info asks for {name!r}, but no step of {plan.task.name} had that in its info. The run is whole "
                f"in {run.path}, with that column empty. Check the spelling of --env-info. {_IF_RARE}"
            )
