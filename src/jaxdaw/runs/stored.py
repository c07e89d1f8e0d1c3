"""A run on disk, and what can be done with its policies. Opening one executes nothing from it."""

import contextlib
import dataclasses
import functools
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import numpy as np

from jaxdaw.agents.common.hooks import TrainsPoliciesLate
from jaxdaw.agents.common.protocol import Agent, build_agent, policies_of
from jaxdaw.core.clock import Clock, ticks_in
from jaxdaw.core.hooks import implements
from jaxdaw.core.keys import Stream
from jaxdaw.core.outputs import BEST_POLICY, MAIN_POLICY, column_of
from jaxdaw.core.spaces import Spaces
from jaxdaw.core.steps import Episodes
from jaxdaw.datasets.minari_store import is_minari_id, require_unused, write_minari
from jaxdaw.envs.registry import Env, open_env
from jaxdaw.errors import EnvError, InputError, RunWarning, unknown
from jaxdaw.policies.loaded import LoadedPolicy
from jaxdaw.policies.outside import OutsidePolicy
from jaxdaw.policies.protocol import Policy
from jaxdaw.runs.evaluation.episode import play_episode
from jaxdaw.runs.evaluation.evaluator import Evaluator
from jaxdaw.runs.evaluation.fitting import require_fit
from jaxdaw.runs.evaluation.gif import make_gif
from jaxdaw.runs.evaluation.players import Player
from jaxdaw.runs.evaluation.quantities import keys_of, read_quantities, require_offered
from jaxdaw.runs.evaluation.recording import Request, by_seed, record
from jaxdaw.runs.evaluation.trace import trace_path, traced_features, write_trace
from jaxdaw.runs.execution.plan import (
    agent_parts,
    as_trained,
    mode_of,
    open_config_env,
    require_objects,
    respelt_objects,
)
from jaxdaw.runs.logs.csv_log import Row
from jaxdaw.runs.logs.holes import check_log
from jaxdaw.runs.offline.adapting import adaptation
from jaxdaw.runs.offline.estimating import Estimate, discount_of, estimate
from jaxdaw.runs.offline.opening import data_name, open_dataset
from jaxdaw.runs.storage.arrays import from_arrays, inside, is_under, rows
from jaxdaw.runs.storage.checkpoint import Checkpoint, latest_checkpoint
from jaxdaw.runs.storage.edits import FIXED, TASK, edits, listed
from jaxdaw.runs.storage.files import refuse_records, write_requested
from jaxdaw.runs.storage.folder import Folder
from jaxdaw.runs.storage.names import CHECKPOINTS, EVALUATIONS, METRICS
from jaxdaw.runs.stored_baseline import NoWeights, open_stored
from jaxdaw.settings.agents import traits
from jaxdaw.settings.baseline import Baseline
from jaxdaw.settings.config import Config
from jaxdaw.settings.fields import convert, dotted, updated
from jaxdaw.settings.numerals import check_option

_EVALUATION = ("eval_episodes", "eval_episode_steps", "eval_greedy", "eval_least_steps")


def load(path: str | os.PathLike, /, **objects: Any) -> "Run":
    """Opens a run at its last whole checkpoint. `objects` are Python objects that it was started with."""
    folder = Folder.existing(path)
    # A run in training writes its summary after each checkpoint, so this order never finds the summary ahead.
    reached = folder.read_summary().get("steps", 0)
    checkpoint = latest_checkpoint(folder / CHECKPOINTS, with_states=False)
    if checkpoint is None:
        folder.require_no_lost_checkpoint()
        raise InputError(f"{folder.path} has no checkpoint yet. Train it with `{folder.resume_command}`.")
    if reached > checkpoint.step and not (folder / CHECKPOINTS / str(reached)).exists():
        message = f"The checkpoint of step {reached:,} is gone. Falling back to {checkpoint.path}."
        warnings.warn(message, RunWarning, stacklevel=2)
    return Run(folder, checkpoint, objects)


def _as_edited(folder: Folder, trained: Config) -> Config:
    """The config with which a run plays: what was trained, with the task and the evaluation in its file now."""
    try:
        config = folder.read_config()
    except InputError as error:
        warnings.warn(f"{error} The checkpoint's own settings are used.", RunWarning, stacklevel=4)
        return trained
    if found := edits(config, trained, TASK):
        message = f"{listed(found)} Evaluating and watching play the edited task, with the policy as it was trained."
        warnings.warn(message, RunWarning, stacklevel=4)
    if found := edits(config, trained, set(FIXED) - set(TASK)):
        message = f"{listed(found)} The edit has no effect on this run. To use it, train a new one from the file."
        warnings.warn(message, RunWarning, stacklevel=4)
    return dataclasses.replace(trained, **{name: getattr(config, name) for name in (*TASK, *_EVALUATION)})


class Run:
    def __init__(self, folder: Folder, checkpoint: Checkpoint, objects: dict[str, Any]) -> None:
        require_objects(checkpoint.config, objects := respelt_objects(objects, checkpoint.config), needed=())
        self.path, self.config, self.steps = folder.path, checkpoint.config, checkpoint.step
        self.seeds, self.failed_seeds = list(self.config.seed_values), sorted(checkpoint.failed)
        self.summary = folder.read_summary()
        self._checkpoint, self._spaces, self._objects = checkpoint, checkpoint.spaces, objects
        self._playing = _as_edited(folder, self.config)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r}, steps={self.steps}, seeds={self.seeds})"

    def metrics(self) -> list[Row]:
        return self._log(METRICS)

    def evaluations(self) -> list[Row]:
        return self._log(EVALUATIONS)

    @property
    def is_baseline(self) -> bool:
        """Whether its policy came from outside, and was not trained here."""
        return isinstance(self.config.agent, Baseline)

    def policy(
        self, seed: int | None = None, *, name: str = MAIN_POLICY, greedy: bool = True
    ) -> LoadedPolicy | OutsidePolicy:
        """The policy of one of `seeds`, by default the first. It needs no environment."""
        seed = self.seeds[0] if seed is None else seed
        player = player_of(self, seed, name, seed)
        if isinstance(player, OutsidePolicy):
            return player
        return LoadedPolicy(player, self._spaces, None if greedy else seed)

    def evaluate(
        self,
        episodes: int | None = None,
        *,
        seed: int = 0,
        greedy: bool = True,
        env: Any = None,
        name: str = MAIN_POLICY,
        env_options: Mapping[str, Any] | None = None,
        env_info: str | Sequence[str] = (),
        trace: str | os.PathLike | None = None,
        episode_steps: int | None = None,
    ) -> Episodes:
        """Plays each trained seed on the same fresh episodes, which `seed` picks. Results have a row a seed.

        `env` is another environment with the same spaces, to play in place of the run's own, and `env_options` go
        on top of the run's own. `name` picks the policy, if the agent has several. With `env_info`, the result has
        `.info`, each entry's total by seed and episode. `trace` is a CSV file that gets a row for each step, or
        the id of a new Minari dataset.
        """
        if found := edits(self._playing, self.config, ("eval_greedy", "eval_least_steps")):
            message = f"{listed(found)} That is for evaluations during training. Here, use --stochastic or --episodes."
            warnings.warn(message, RunWarning, stacklevel=2)
        stored = isinstance(trace, str) and is_minari_id(trace)
        if stored:
            require_unused(str(trace))
        quantities, path = read_quantities(env_info), None if trace is None or stored else trace_path(trace)
        request = request_of(self, episodes, episode_steps, seed, greedy=greedy, quantities=quantities)
        players = [player_of(self, trained, name, request.seed) for trained in self.seeds]
        opened = self._env(env, env_options)
        players = [suited(self, player, opened) for player in players]
        if not (quantities or trace or self.is_baseline):
            return _scored(opened, players, request)
        features = traced_features(opened.spaces) if path else {}
        places = list(range(opened.spaces.size) if stored else features)
        request = dataclasses.replace(request, tracked=request.episodes * bool(trace), features=places)
        played = [record(opened, player, request) for player in players]
        require_offered(quantities, {name for each in played for name in each.offered}, opened.name)
        if path:
            groups = [({"seed": own}, each.tracks) for own, each in zip(self.seeds, played, strict=True)]
            write_trace(path, opened.spaces, features.values(), keys_of(quantities), groups)
        if stored:
            write_minari(str(trace), opened.spaces, [track.as_episode() for each in played for track in each.tracks])
        return by_seed(played, quantities)

    def estimate(
        self,
        data: str | os.PathLike | None = None,
        *,
        name: str = MAIN_POLICY,
        gamma: float | None = None,
        **settings: Any,
    ) -> list[Estimate]:
        """Each seed's value by fitted Q evaluation, on all of the log `data`, or on the held-out part of the run's own.

        `settings` are those that say how a log is read, such as `columns`, and `estimate_updates`.
        """
        if data is None and self.config.data is None:
            raise InputError(f"{self.path} did not learn from a log, so name one to judge it by.")
        config = updated(self.config, settings)
        dataset = open_dataset(config, self._spaces, data_name(data))
        for doubt in dataset.warnings:
            warnings.warn(doubt, RunWarning, stacklevel=2)
        is_own = dataset.fingerprint == self._checkpoint.manifest.get("data")
        chosen = dataset.held_out if is_own else np.ones_like(dataset.first)
        how = (
            dataset,
            chosen,
            discount_of(config) if gamma is None else convert(float, gamma, "gamma"),
            max(config.estimate_updates, 1),
        )
        found = [estimate(player_of(self, seed, name, seed), *how) for seed in self.seeds]
        for seed, each in zip(self.seeds, found, strict=True):
            for doubt in each.warnings(how[-1]):
                warnings.warn(f"Seed {seed}: {doubt}", RunWarning, stacklevel=2)
        return found

    def watch(
        self,
        out: str | os.PathLike | None = None,
        *,
        seed: int | None = None,
        env: Any = None,
        name: str = MAIN_POLICY,
        env_options: Mapping[str, Any] | None = None,
    ) -> Path:
        """Writes a GIF of one trained seed playing a greedy episode, by default in the run folder."""
        seed = self.seeds[0] if seed is None else seed
        path = self.path / f"{column_of('watch', name)}-{seed}.gif" if out is None else Path(out).expanduser()
        if path.suffix.lower() != ".gif":
            raise InputError(f"out is {path}, but the gif is a GIF, so its name must end in .gif.")
        refuse_records(path)
        policy, opened = player_of(self, seed, name, seed), self._env(env, env_options)
        gif = make_gif(
            opened.name, play_episode(opened, suited(self, policy, opened), seed), self._playing.eval_episode_steps
        )
        write_requested(path, gif)
        return path

    def human_normalised(self, score: float) -> float | None:
        """0 for random play and 1 for a human's, on the Atari games that have published scores."""
        return self._spaces.human_normalised(score)

    @property
    def policy_names(self) -> list[str]:
        return [MAIN_POLICY] if self.is_baseline else sorted(self._templates[1], key=lambda name: name != MAIN_POLICY)

    @functools.cached_property
    def _agent(self) -> Agent:
        require_objects(self.config, self._objects, traits(self.config.agent).policy_parts)
        parts = {**agent_parts(self.config, self._spaces, self._objects)}
        return build_agent(self.config.agent, self._spaces, parts, mode_of(self.config))

    @functools.cached_property
    def _templates(self) -> tuple[Any, dict[str, Policy]]:
        """The shapes of the agent's state, and of its policies."""
        agent = self._agent
        with jax.enable_x64(False):
            state, policies = jax.eval_shape(lambda: (new := agent.init(jax.random.key(0)), policies_of(agent, new)))
        kept_best = inside(self._checkpoint.policies(), BEST_POLICY)
        return state, ({BEST_POLICY: policies[MAIN_POLICY]} if kept_best else {}) | policies

    def _log(self, name: str) -> list[Row]:
        log = check_log(self.path / name, self.summary, dict(dotted(self.config.as_dict())))
        if log.problems:
            warnings.warn(f"In {self.path}, {' '.join(log.problems)}", RunWarning, stacklevel=3)
        return log.rows

    def _require_policy(self, seed: int, name: str) -> None:
        if seed not in self.seeds:
            trained = f"{self.seeds[0]} to {self.seeds[-1]}" if self.seeds[1:] else self.seeds[0]
            raise InputError(f"seed is {seed!r}, but this run trained {trained}.")
        if name not in self.policy_names:
            raise unknown("policy", name, self.policy_names)

    def _policy(self, seed: int, name: str) -> Policy:
        if self.is_baseline:
            return NoWeights(self.path, self.config.agent.source)
        name, envs = MAIN_POLICY if name == traits(self.config.agent).main_policy else name, self.config.agent.envs
        self._require_policy(seed, name)
        clock = Clock(self.steps // envs, envs, ticks_in(self.config.horizon, envs))
        late = self._agent.untrained_until(clock) if implements(self._agent, TrainsPoliciesLate) else {}
        if clock.tick < late.get(name, 0):
            message = f"The {name} policy is untrained until step {late[name] * envs:,}. This run is at {self.steps:,}."
            warnings.warn(message, RunWarning, stacklevel=3)
        template, stored = self._templates[1][name], inside(self._checkpoint.policies(), name)
        if stored or not jax.tree.leaves(template):
            return jax.device_put(from_arrays(template, rows(stored, self.seeds.index(seed))))
        return self._policy_from_state(seed, name)

    def _policy_from_state(self, seed: int, name: str) -> Policy:
        """For a policy that the agent has gained since the run was stored."""
        checkpoint, shapes = self._checkpoint, {"agent": self._templates[0]}
        if seed in self.failed_seeds or not checkpoint.has_state(seed):
            raise InputError(f"The policy {name!r} is newer than this run, and seed {seed} has no state to make it of.")
        arrays = {k: x for k, x in rows(checkpoint.states([seed], shapes), 0).items() if is_under(k, ["agent"])}
        state = from_arrays(shapes, arrays, checkpoint.manifest["left_out"])
        return eqx.filter_jit(lambda state: policies_of(self._agent, state)[name])(state["agent"])

    def _env(self, other: Any, options: Mapping[str, Any] | None = None) -> Env:
        source, options = task_of(self, other, options)
        if other is not None or options != self._playing.env_options:
            return fitted(self, open_env(source, options, use_masks=self.config.action_masks))
        return fitted(self, open_config_env(self._playing, {"env": source}))


def _scored(env: Env, policies: Sequence[Any], request: Request) -> Episodes:
    try:
        evaluator = Evaluator(env, request.episodes, request.max_steps, greedy=request.greedy)
        with contextlib.closing(evaluator):
            results = [evaluator(policy, request.seed, Stream.PLAY) for policy in policies]
    except EnvError as error:
        raise EnvError(f"The environment {env.name} failed: {error}.") from error
    if not all(np.isfinite(result.returns).all() for result in results):
        raise EnvError(f"The environment {env.name} failed: a reward is NaN or infinite.")
    return jax.tree.map(lambda *each: np.stack(each), *results)


def request_of(run: Run, episodes: Any, episode_steps: Any, seed: Any, **rest: Any) -> Request:
    """The numbers may be text, and are checked as settings are. The run's own stand in for those that are `None`."""
    given = {"eval_episodes": episodes, "eval_episode_steps": episode_steps, "seed": seed, "seeds": 1}
    config = updated(run._playing, {name: value for name, value in given.items() if value is not None})
    return Request(config.eval_episodes, config.eval_episode_steps, config.seed, **rest)


def task_of(run: Run, env: Any = None, options: Mapping[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
    """The environment that a run plays in, and its options. Another environment takes none of the run's own."""
    if not isinstance(options := options or {}, Mapping):
        raise InputError(f"env_options is {options!r}, but must map names to values.")
    check_option(dict(options), "env_options")
    # They reach the environment in the form that they would in training.
    options = dict(dataclasses.replace(run._playing, env_options=options).env_options)
    if env is not None:
        return env, options
    if run.config.data is not None and not run._playing.has_env:
        raise InputError(
            f"{run.path} learned from a log alone. Name an environment to play in with --env, or estimate its value "
            "with `jaxdaw eval --data`."
        )
    if (source := run._playing.env) == run.config.env:
        require_objects(run.config, run._objects, ("env",))
        source = run._objects.get("env", source)
    return source, {**run._playing.env_options, **options}


def fitted(run: Run, env: Env) -> Env:
    """The environment as the run saw its own, if their spaces agree."""
    if adaptation_of(run, env.spaces):
        return env
    require_fit(env, run._spaces, str(run.path))
    return as_trained(env, run._spaces)


def suited(run: Run, player: Any, env: Env) -> Any:
    """One of the run's players, for an environment that `fitted` gave."""
    return adapt(player) if (adapt := adaptation_of(run, env.spaces)) else player


def adaptation_of(run: Run, spaces: Spaces) -> Any:
    return None if run.config.has_env or run.config.data is None else adaptation(run._spaces, spaces)


def player_of(run: Run, seed: int, name: str, playing_seed: int) -> Player:
    """One seed's policy, of either kind. `playing_seed` is for random play."""
    if not run.is_baseline:
        return run._policy(seed, name)
    run._require_policy(seed, name)
    return open_stored(run._checkpoint, run._objects, playing_seed)


def trained_spaces(run: Run) -> Spaces:
    return run._spaces


def raw_policy(run: Run, seed: int, name: str) -> tuple[Policy, Spaces]:
    """One seed's policy as a pytree that acts on batches, and the spaces that it was trained on."""
    return run._policy(seed, name), run._spaces
