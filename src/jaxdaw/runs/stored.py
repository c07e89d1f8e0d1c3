"""A run on disk, and what can be done with its policies. Opening one executes nothing from it."""

import contextlib
import dataclasses
import functools
import os
import warnings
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
from jaxdaw.envs.registry import Env, open_env
from jaxdaw.errors import EnvError, InputError, RunWarning, unknown
from jaxdaw.policies.loaded import LoadedPolicy
from jaxdaw.policies.protocol import Policy
from jaxdaw.runs.evaluation.episode import play_episode
from jaxdaw.runs.evaluation.evaluator import Evaluator
from jaxdaw.runs.evaluation.gif import make_gif
from jaxdaw.runs.execution.plan import agent_parts, as_trained, open_config_env, require_objects, respelt_objects
from jaxdaw.runs.logs.csv_log import Row
from jaxdaw.runs.logs.holes import check_log
from jaxdaw.runs.storage.arrays import from_arrays, inside, is_under, rows
from jaxdaw.runs.storage.checkpoint import Checkpoint, latest_checkpoint
from jaxdaw.runs.storage.edits import FIXED, TASK, edits, listed
from jaxdaw.runs.storage.files import refuse_records, write_requested
from jaxdaw.runs.storage.folder import Folder
from jaxdaw.runs.storage.names import CHECKPOINTS, EVALUATIONS, METRICS
from jaxdaw.settings.agents import traits
from jaxdaw.settings.config import Config
from jaxdaw.settings.fields import dotted, updated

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

    def policy(self, seed: int | None = None, *, name: str = MAIN_POLICY, greedy: bool = True) -> LoadedPolicy:
        """The policy of one of `seeds`, by default the first. It needs no environment."""
        seed = self.seeds[0] if seed is None else seed
        return LoadedPolicy(self._policy(seed, name), self._spaces, None if greedy else seed)

    def evaluate(
        self,
        episodes: int | None = None,
        *,
        seed: int = 0,
        greedy: bool = True,
        env: Any = None,
        name: str = MAIN_POLICY,
    ) -> Episodes:
        """Plays each trained seed on the same fresh episodes, which `seed` picks. Results have a row a seed.

        `env` is another environment with the same spaces, to play in place of the run's own. `name` picks
        the policy, if the agent has several.
        """
        if found := edits(self._playing, self.config, ("eval_greedy", "eval_least_steps")):
            message = f"{listed(found)} That is for evaluations during training. Here, use --stochastic or --episodes."
            warnings.warn(message, RunWarning, stacklevel=2)
        count = self._playing.eval_episodes if episodes is None else episodes
        config = updated(self._playing, {"eval_episodes": count, "seed": seed, "seeds": 1})
        policies, opened = [self._policy(trained, name) for trained in self.seeds], self._env(env)
        try:
            evaluator = Evaluator(opened, config.eval_episodes, config.eval_episode_steps, greedy=greedy)
            with contextlib.closing(evaluator):
                results = [evaluator(policy, config.seed, Stream.PLAY) for policy in policies]
        except EnvError as error:
            raise EnvError(f"The environment {opened.name} failed: {error}.") from error
        if not all(np.isfinite(result.returns).all() for result in results):
            raise EnvError(f"The environment {opened.name} failed: a reward is NaN or infinite.")
        return jax.tree.map(lambda *by_seed: np.stack(by_seed), *results)

    def watch(
        self, out: str | os.PathLike | None = None, *, seed: int | None = None, env: Any = None, name: str = MAIN_POLICY
    ) -> Path:
        """Writes a GIF of one trained seed playing a greedy episode, by default in the run folder."""
        seed = self.seeds[0] if seed is None else seed
        path = self.path / f"{column_of('watch', name)}-{seed}.gif" if out is None else Path(out).expanduser()
        if path.suffix.lower() != ".gif":
            raise InputError(f"out is {path}, but the gif is a GIF, so its name must end in .gif.")
        refuse_records(path)
        policy, opened = self._policy(seed, name), self._env(env)
        gif = make_gif(opened.name, play_episode(opened, policy, seed), self._playing.eval_episode_steps)
        write_requested(path, gif)
        return path

    def human_normalised(self, score: float) -> float | None:
        """0 for random play and 1 for a human's, on the Atari games that have published scores."""
        return self._spaces.human_normalised(score)

    @property
    def policy_names(self) -> list[str]:
        return sorted(self._templates[1], key=lambda name: name != MAIN_POLICY)

    @functools.cached_property
    def _agent(self) -> Agent:
        require_objects(self.config, self._objects, traits(self.config.agent).policy_parts)
        return build_agent(self.config.agent, self._spaces, agent_parts(self.config, self._spaces, self._objects))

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

    def _policy(self, seed: int, name: str) -> Policy:
        if seed not in self.seeds:
            trained = f"{self.seeds[0]} to {self.seeds[-1]}" if self.seeds[1:] else self.seeds[0]
            raise InputError(f"seed is {seed!r}, but this run trained {trained}.")
        name, envs = MAIN_POLICY if name == traits(self.config.agent).main_policy else name, self.config.agent.envs
        if name not in self.policy_names:
            raise unknown("policy", name, self.policy_names)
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

    def _env(self, other: Any) -> Env:
        if other is not None:
            return as_trained(open_env(other, use_masks=self.config.action_masks), self._spaces)
        if self._playing.env != self.config.env:
            return as_trained(open_config_env(self._playing, {}), self._spaces)
        require_objects(self.config, self._objects, ("env",))
        return as_trained(open_config_env(self._playing, self._objects), self._spaces)


def played_env(run: Run) -> str | None:
    """The id of the environment that a run plays in, unless it is given another."""
    return run._playing.env


def raw_policy(run: Run, seed: int, name: str) -> tuple[Policy, Spaces]:
    """One seed's policy as a pytree that acts on batches, and the spaces that it was trained on."""
    return run._policy(seed, name), run._spaces
