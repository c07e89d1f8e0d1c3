"""What a run folder holds that can be played: its policies, and the environment that they play in.

This is the inside of a `Run`, for the code that evaluates, compares, teaches from and exports one.
"""

import dataclasses
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from jaxdaw.core.spaces import Spaces
from jaxdaw.datasets.plants.row_sample import RowSample
from jaxdaw.envs.registry import Env, fingerprint_of, open_env, with_limits
from jaxdaw.errors import InputError, RunWarning
from jaxdaw.policies.loaded import LoadedPolicy
from jaxdaw.policies.matching import Match, match_spaces
from jaxdaw.policies.outside import OutsidePolicy
from jaxdaw.policies.player import Player
from jaxdaw.policies.protocol import Policy
from jaxdaw.policies.trained_range import TrainedRange
from jaxdaw.policies.translated import translated
from jaxdaw.runs.evaluation.recording import Request
from jaxdaw.runs.fallback.policies import PoliciesWithFallback
from jaxdaw.runs.fallback.rule import Rule
from jaxdaw.runs.lineage import stored_own_rows
from jaxdaw.runs.objects import require_objects, respelt_objects
from jaxdaw.runs.storage.checkpoint import Checkpoint
from jaxdaw.runs.storage.edits import FIXED, TASK, edits, listed
from jaxdaw.runs.storage.folder import Folder
from jaxdaw.runs.stored_agent import AgentPolicies
from jaxdaw.runs.stored_baseline import BaselinePolicies
from jaxdaw.runs.task import as_trained, open_config_env
from jaxdaw.settings.config import Config
from jaxdaw.settings.fields import updated
from jaxdaw.settings.numerals import check_option

_EVALUATION = ("eval_episodes", "eval_episode_steps", "eval_greedy", "eval_least_steps")


class StoredPolicies(Protocol):
    """The policies of a checkpoint, by seed and name: an agent's, or a baseline's one."""

    @property
    def names(self) -> list[str]: ...

    def player(self, seed: int, name: str, playing_seed: int, *, greedy: bool = True) -> Player:
        """`playing_seed` and `greedy` are for a player that draws its own random numbers."""
        ...

    def loaded(self, seed: int, name: str, *, greedy: bool) -> LoadedPolicy | OutsidePolicy:
        """The policy as a user calls it, on raw observations."""
        ...

    def weights(self, seed: int, name: str) -> Policy:
        """The policy as a pytree, which an export is made from."""
        ...


class EnvSource(NamedTuple):
    env: Any
    """An id, a factory or an object."""
    options: dict[str, Any]


class Contents:
    def __init__(
        self, folder: Folder, checkpoint: Checkpoint, objects: Mapping[str, Any], fallback: Rule | None = None
    ) -> None:
        """`fallback` takes the place of the run's own, if it has one."""
        self.folder = folder
        self.checkpoint = checkpoint
        self.config = checkpoint.config
        self.spaces = checkpoint.spaces
        self.objects = respelt_objects(objects, self.config)
        require_objects(self.config, self.objects, needed=())
        self.playing = _as_edited(folder, self.config)
        """The config with which the run plays."""
        kind = BaselinePolicies if self.config.is_baseline else AgentPolicies
        self.policies: StoredPolicies = kind(checkpoint, self.objects)
        self.fallback_policies: PoliciesWithFallback | None = None
        if fallback is not None or self.config.has_fallback:
            self.fallback_policies = PoliciesWithFallback(folder.whole_path, checkpoint, self.objects, fallback)
            self.policies = self.fallback_policies

    @property
    def path(self) -> Path:
        return self.folder.path

    @property
    def policy_names(self) -> list[str]:
        return self.policies.names

    @property
    def row_sample(self) -> RowSample | None:
        """Some of the rows of a plant's log that the run learned from, if it did."""
        return stored_own_rows(self.checkpoint)

    @property
    def fallback_name(self) -> str | None:
        """That of a run or a file leaves out the folders that lead to it, since exports show it to others."""
        return None if self.fallback_policies is None else Path(self.fallback_policies.rule.name).name

    def loaded(self, seed: int, name: str, *, greedy: bool) -> LoadedPolicy | OutsidePolicy:
        self._check_seed(seed)
        return self.policies.loaded(seed, name, greedy=greedy)

    def weights(self, seed: int, name: str) -> Policy:
        self._check_seed(seed)
        return self.policies.weights(seed, name)

    def player(self, seed: int, name: str, playing_seed: int, *, greedy: bool = True) -> Player:
        """One seed's policy, for the spaces that it was trained on."""
        self._check_seed(seed)
        return self.policies.player(seed, name, playing_seed, greedy=greedy)

    def trained_range(self, seed: int, name: str) -> TrainedRange | None:
        """`None` unless the policy hands over outside it."""
        return None if self.fallback_policies is None else self.fallback_policies.trained_range(seed, name)

    def match(self, spaces: Spaces, found_in: str) -> Match:
        """Refuses spaces in which the run's policies cannot act."""
        from_table = self.config.data is not None and not self.config.has_env
        # A simulator, too, knows only the actions that were logged.
        inferred = from_table or self.checkpoint.manifest.get("simulator") is not None
        return match_spaces(spaces, self.spaces, found_in=found_in, trained_in=str(self.path), inferred=inferred)

    def in_env(self, player: Player, env: Env) -> Player:
        """One of the run's players, for an environment that `fitted` gave."""
        return translated(player, self.match(env.spaces, env.name))

    def fitted(self, env: Env) -> Env:
        """The environment as the run saw its own, if the run can play in it."""
        self.match(env.spaces, env.name)
        return with_limits(as_trained(env, self.spaces), self.spaces.limits)

    def open_env(self, other: Any = None, options: Mapping[str, Any] | None = None) -> Env:
        """The run's own environment or `other`, ready to be played."""
        source = self.env_source(other, options)
        if other is None and source.options == self.playing.env_options:
            env = open_config_env(self.playing, {"env": source.env})
        else:
            env = open_env(source.env, source.options, use_masks=self.config.action_masks)
        if other is None:
            self._warn_if_refitted(env)
        return self.fitted(env)

    def env_source(self, other: Any = None, options: Mapping[str, Any] | None = None) -> EnvSource:
        """`options` go on top of the run's own, but another environment takes none of those."""
        options = options or {}
        if not isinstance(options, Mapping):
            raise InputError(f"env_options is {options!r}, but must map names to values.")
        check_option(dict(options), "env_options")
        # They reach the environment in the form that they would in training.
        options = dict(dataclasses.replace(self.playing, env_options=options).env_options)
        if other is not None:
            return EnvSource(other, options)
        if self.config.data is not None and not self.playing.has_env:
            raise InputError(
                f"{self.path} learned from a log alone. Name an environment to play in with --env, or estimate its "
                "value with `jaxdaw eval --data`."
            )
        env = self.playing.env
        if env == self.config.env:
            require_objects(self.config, self.objects, ("env",))
            env = self.objects.get("env", env)
        return EnvSource(env, {**self.playing.env_options, **options})

    def request(self, episodes: Any, episode_steps: Any, seed: Any, **rest: Any) -> Request:
        """The numbers may be text, and are checked as settings are. The run's own stand in for any that is `None`."""
        given = {"eval_episodes": episodes, "eval_episode_steps": episode_steps, "seed": seed, "seeds": 1}
        config = updated(self.playing, {name: value for name, value in given.items() if value is not None})
        return Request(config.eval_episodes, config.eval_episode_steps, config.seed, **rest)

    def _warn_if_refitted(self, env: Env) -> None:
        trained_in = self.checkpoint.manifest.get("simulator")
        if None not in (trained_in, fingerprint_of(env)) and trained_in != fingerprint_of(env):
            message = f"{env.name} has been fitted again since {self.path} was trained in it. It plays in the new fit."
            warnings.warn(message, RunWarning, stacklevel=1)

    def _check_seed(self, seed: int) -> None:
        seeds = self.config.seed_values
        if seed not in list(seeds):
            trained = f"{seeds[0]} to {seeds[-1]}" if len(seeds) > 1 else seeds[0]
            raise InputError(f"seed is {seed!r}, but this run trained {trained}.")
        if seed in self.checkpoint.failed:
            message = (
                f"In {self.path}: Seed {seed} diverged, so it plays its last good policy or a better one from earlier."
            )
            # Python shows a warning once for each line that it comes from, and one command may ask in several ways.
            warnings.warn(message, RunWarning, stacklevel=1)


def _as_edited(folder: Folder, trained: Config) -> Config:
    """What was trained, with the environment and the evaluation settings that the run's `config.yaml` has now."""
    try:
        config = folder.read_config()
    except InputError as error:
        warnings.warn(f"{error} The checkpoint's own settings are used.", RunWarning, stacklevel=5)
        return trained
    if found := edits(config, trained, TASK):
        message = f"{listed(found)} Evaluating and watching play the edited task, with the policy as it was trained."
        warnings.warn(message, RunWarning, stacklevel=5)
    if found := edits(config, trained, set(FIXED) - set(TASK)):
        message = f"{listed(found)} The edit has no effect on this run. To use it, train a new one from the file."
        warnings.warn(message, RunWarning, stacklevel=5)
    return dataclasses.replace(trained, **{name: getattr(config, name) for name in (*TASK, *_EVALUATION)})
