"""Finds the settings that a planned run will not heed, and says so."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from jaxdaw.core.hooks import implements
from jaxdaw.core.outputs import HasOutputs
from jaxdaw.core.spaces import Box, Spaces
from jaxdaw.envs.compiled import CompiledEnv
from jaxdaw.runs.execution.plan import Plan
from jaxdaw.runs.task import open_config_env
from jaxdaw.settings.choices import values_of
from jaxdaw.settings.inert import TaskFacts, inert_settings
from jaxdaw.settings.notices import warn_of_choices

_TRAINER_READS = (
    "agent",
    "env",
    "env_options",
    "scenarios",
    "env_info",
    "limits",
    "action_masks",
    "debug",
    "python_objects",
    "steps",
    "schedule_steps",
    "eval_episodes",
    "eval_episode_steps",
    "init_from",
    "init_seed",
)


def warn_of_inert_settings(plan: Plan, objects: Mapping[str, Any], *, trainer: bool = False) -> None:
    """Warns of each value that the user chose and that has no effect. A `trainer` has no loop, logs or folder."""
    inert = inert_in(plan, objects)
    if trainer:
        for name in values_of(plan.config):
            if name.partition(".")[0] not in _TRAINER_READS or name.endswith("gradients_through_time"):
                inert[name] = "a Trainer leaves seeds, devices, logs, checkpoints and evaluations to your own loop"
    warn_of_choices(plan.config, inert)


def inert_in(plan: Plan, objects: Mapping[str, Any]) -> dict[str, str]:
    """The reason for each setting that has no effect, by its name."""
    config = plan.config
    env = plan.task.env
    is_compiled = isinstance(env, CompiledEnv)
    facts = facts_of(plan.program.spaces)._replace(
        on_host=not is_compiled, draws_outputs=is_compiled and implements(env.env, HasOutputs)
    )
    if env is not None and not config.action_masks:
        # The task's spaces do not say whether there were masks to turn off.
        with_masks = open_config_env(dataclasses.replace(config, action_masks=True), objects)
        facts = facts._replace(masks=with_masks.spaces.masked)
    return inert_settings(config, facts)


def facts_of(spaces: Spaces) -> TaskFacts:
    are_images = [space.is_image for space in spaces.observation if isinstance(space, Box)]
    continuous = math.prod(spaces.action.shape) if isinstance(spaces.action, Box) else 0
    return TaskFacts(continuous, not all(are_images), any(are_images), spaces.lives, spaces.masked)
