"""A named task's preset keeps the clips that it was tuned with. On another task, they could hide a rare large loss."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from jaxdaw.settings.choices import values_of
from jaxdaw.settings.conditional import not_given
from jaxdaw.settings.config import Config
from jaxdaw.settings.fields import updated

# The settings that can change what a reward counts for, by the ends of their names.
_CLIPS = (
    ".max_gradient_norm",
    ".square_decay",
    ".loss.kind",
    ".error_clip",
    ".unbiased_mean",
    ".rewards.clip",
    ".normalise_rewards",
    ".reward_scaling",
    ".centre_rewards",
    ".scaled_reward_clip",
    ".normalise_advantages",
    ".scale_advantages",
    ".rescale_values",
    ".priority_exponent",
    ".importance_start",
    ".importance_end",
)
# A preset for one task of these is meant for the others too.
_SUITES = ("atari", "popgym")


def with_clips_listed(preset: Config) -> Config:
    """`preset`, with the clips in which it differs from its agent's defaults listed in `task_clips`."""
    values = values_of(preset)
    defaults = _defaults(preset)
    clips = [name for name in defaults if name.endswith(_CLIPS) and name in values]
    return dataclasses.replace(preset, task_clips=tuple(name for name in clips if values[name] != defaults[name]))


def with_clips_after(before: Config, after: Config, changes: Mapping[str, Any]) -> Config:
    """`after`, which is `before` with `changes`. On another task, the clips that those do not give are undone."""
    if not before.task_clips:
        return after
    clips = not_given(before, after.task_clips, changes)
    if _task(after.env) == _task(before.env):
        return dataclasses.replace(after, task_clips=tuple(clips))
    defaults = {name: value for name, value in _defaults(after).items() if name in clips}
    return dataclasses.replace(updated(after, defaults), task_clips=())


def _defaults(config: Config) -> dict[str, Any]:
    return values_of(Config(agent=type(config.agent)()))


def _task(env: str | None) -> str | None:
    if env is None:
        return None
    name = env.removeprefix("gymnasium/")
    is_own = ":" in name
    return next((suite for suite in _SUITES if name.startswith(suite) and not is_own), name)
