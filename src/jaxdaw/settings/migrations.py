"""The formats of stored things, and the migrations of configs. Those of checkpoints are in `runs/storage`."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jaxdaw
from jaxdaw.errors import InputError

Migration = Callable[[dict[str, Any]], dict[str, Any]]

RENAMED_SETTINGS = {"iql": {"greed": "inverse_temperature"}}
"""For each agent, the names that earlier releases gave its settings, and the names that they have in this one."""

# Format 1 had no stamp, but lists every setting. Nobody would write these three together by hand.
_ALWAYS_STORED = {"python_objects", "outputs_at_evaluations", "wandb_tags"}

# The settings that format 2 added, with the values that do what format 1 did. An agent is known by some of its
# settings, since a subclass has a name of its own.
_PLAIN_QUANTILES = {"unbiased_mean": False}
_RAW_REWARDS = {"normalise_rewards": False}
_RMS_REWARDS = {"reward_scaling": "rms"}
_PPO_IN_1 = {"scale_advantages": False, "centre_rewards": False, "scaled_reward_clip": 10.0}
_ADDED_IN_2 = {
    ("gae_lambda", "normalise_advantages"): _PPO_IN_1,
    ("teacher_share", "teacher"): {"teacher": _PPO_IN_1},
    ("q_lambda", "rollout_ticks"): {"normalise_rewards": False},
    ("greedy_ticks", "exploring_ticks", "double"): _RAW_REWARDS | _PLAIN_QUANTILES,
    ("batch_steps", "segment_steps", "reward_scale"): _RAW_REWARDS,
    ("burn_in_steps", "priority_mix", "reward_scale"): _RAW_REWARDS,
    ("active", "passive", "tied_layers"): _RAW_REWARDS | {"active": _PLAIN_QUANTILES, "passive": _PLAIN_QUANTILES},
    ("temperature", "target_entropy", "normalise_rewards"): _RMS_REWARDS,
    ("expectile", "greed", "normalise_rewards"): _RMS_REWARDS,
    ("conservatism", "epsilon", "normalise_rewards"): _RMS_REWARDS | {"inverse_temperature": None},
}
# These act only on a run that has an `init_from`. The config of any other may yet be used to fine-tune.
_WHOLE_WEIGHTS = {"shrink_and_perturb": False}
_ADDED_TO_FINE_TUNING_IN_2 = {
    ("gae_lambda", "normalise_advantages"): _WHOLE_WEIGHTS,
    ("refine_share", "teacher"): {"teacher": _WHOLE_WEIGHTS},
    ("q_lambda", "rollout_ticks"): _WHOLE_WEIGHTS,
}


class Formats(NamedTuple):
    """The formats of one kind of stored thing. The first migration turns format 1 into format 2, and so on."""

    migrations: tuple[Migration, ...] = ()

    @property
    def stamp(self) -> dict[str, Any]:
        """The entries by which a stored thing gives its format and the release that wrote it."""
        return {"format": len(self.migrations) + 1, "release": jaxdaw.__version__}

    def refuse_newer(self, stored: Mapping[str, Any], name: object) -> None:
        found = stored.get("format")
        if isinstance(found, int) and found > self.stamp["format"]:
            writer = f"jaxdaw {stored['release']}" if "release" in stored else "a newer jaxdaw"
            raise InputError(
                f"{name} has format {found}, written by {writer}. This is jaxdaw {jaxdaw.__version__}, which reads "
                f"up to format {self.stamp['format']}. Install that release or a newer jaxdaw."
            )

    def upgraded(self, stored: Mapping[str, Any], name: object) -> dict[str, Any]:
        """`stored` in the current format, without its stamp."""
        self.refuse_newer(stored, name)
        found = stored.get("format", 1)
        if type(found) is not int or found < 1:
            raise InputError(f"{name} has format {found!r}, but that must be a whole number from 1.")
        values = {key: value for key, value in stored.items() if key not in self.stamp}
        for migrate in self.migrations[found - 1 :]:
            values = migrate(values)
        return values


def _from_config_format_1(values: dict[str, Any]) -> dict[str, Any]:
    """The main policy was always the last, agents had fewer settings, and IQL's `inverse_temperature` was `greed`."""
    values = {"main_policy": "last", **values}
    agent = values.get("agent")
    if not isinstance(agent, Mapping):
        return values
    additions = list(_ADDED_IN_2.items())
    if values.get("init_from") is not None:
        additions += _ADDED_TO_FINE_TUNING_IN_2.items()
    for signature, added in additions:
        if agent.keys() >= set(signature):
            agent = _with_defaults(agent, added)
    upgraded = values | {"agent": agent}
    if agent.get("name") != "iql":
        return upgraded
    upgraded["agent"] = _with_key_renamed(agent, "greed", "inverse_temperature")
    if isinstance(values.get("on_host"), Mapping):
        upgraded["on_host"] = _with_key_renamed(values["on_host"], "agent.greed", "agent.inverse_temperature")
    return upgraded


def _with_defaults(values: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """`values` with those of the nested `defaults` that it lacks."""
    filled = dict(values)
    for name, default in defaults.items():
        given = filled.setdefault(name, default)
        if isinstance(default, Mapping) and isinstance(given, Mapping):
            filled[name] = _with_defaults(given, default)
    return filled


def _with_key_renamed(values: Mapping[str, Any], old: str, new: str) -> dict[str, Any]:
    return {new if name == old else name: value for name, value in values.items()}


CONFIGS = Formats((_from_config_format_1,))
SUMMARIES = Formats()
SWEEPS = Formats()
SIMULATORS = Formats()


def upgraded_config(values: Mapping[str, Any]) -> dict[str, Any]:
    """A config's values in the current format. What people write has no stamp, and is taken to be current."""
    is_stored = "format" in values or values.keys() >= _ALWAYS_STORED
    if not is_stored:
        values = {**values, "format": CONFIGS.stamp["format"]}
    return CONFIGS.upgraded(values, "The config")


def refuse_renamed(settings: type, name: str, prefix: str = "") -> None:
    """Tells a user who gives a setting of the class `settings` by an earlier name what it is called."""
    renamed = RENAMED_SETTINGS.get(getattr(settings, "name", ""), {})
    if name in renamed:
        raise InputError(f"{prefix}{name} has been renamed. Write {prefix}{renamed[name]}, with the same value.")
