"""The policies in a trained run's checkpoint. The agent is built only to learn their shapes."""

import functools
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple, NoReturn

import equinox as eqx
import jax

from jaxdaw.agents.common.hooks import TrainsPoliciesLate
from jaxdaw.agents.common.mode import RunMode
from jaxdaw.agents.common.protocol import Agent, build_agent, policies_of
from jaxdaw.core.clock import Clock, ticks_in
from jaxdaw.core.hooks import implements
from jaxdaw.core.outputs import BEST_POLICY, LAST_POLICY, MAIN_POLICY
from jaxdaw.core.policy_state import agent_spaces
from jaxdaw.core.steps import Percept
from jaxdaw.errors import InputError, RunWarning, unknown
from jaxdaw.policies.loaded import LoadedPolicy
from jaxdaw.policies.player import Player
from jaxdaw.policies.protocol import Policy
from jaxdaw.policies.stateful import with_state
from jaxdaw.runs.objects import agent_parts, require_objects
from jaxdaw.runs.play_off import winner_of
from jaxdaw.runs.storage.arrays import from_arrays, inside, is_under, rows
from jaxdaw.runs.storage.checkpoint import Checkpoint
from jaxdaw.settings.agents import traits


class _Shapes(NamedTuple):
    state: Any
    policies: dict[str, Policy]


class _AbsentTeacher:
    """An agent's state depends on whether it was given a teacher, but its stored policies need none."""

    def labels(self, percepts: Percept) -> NoReturn:
        raise AssertionError("A stored run's agent does not learn.")


def stored_agent(checkpoint: Checkpoint, objects: Mapping[str, Any]) -> Agent:
    """The agent that wrote a checkpoint, for questions about its state. It cannot be trained."""
    config = checkpoint.config
    parts = agent_parts(objects)
    if config.has_teacher:
        parts["teacher"] = _AbsentTeacher()
    return build_agent(config.agent, agent_spaces(checkpoint.spaces, config), parts, RunMode.of(config))


class AgentPolicies:
    def __init__(self, checkpoint: Checkpoint, objects: Mapping[str, Any]) -> None:
        self.checkpoint = checkpoint
        self.config = checkpoint.config
        self.objects = objects

    @property
    def names(self) -> list[str]:
        names = [MAIN_POLICY, *self._shapes.policies]
        if self.config.plays_off and BEST_POLICY in names:
            names.insert(names.index(BEST_POLICY) + 1, LAST_POLICY)
        return list(dict.fromkeys(names))

    def player(self, seed: int, name: str, playing_seed: int, *, greedy: bool = True) -> Player:
        return self.weights(seed, name)

    def loaded(self, seed: int, name: str, *, greedy: bool) -> LoadedPolicy:
        return LoadedPolicy(self.weights(seed, name), self.checkpoint.spaces, None if greedy else seed)

    def weights(self, seed: int, name: str) -> Policy:
        if name == MAIN_POLICY:
            name = winner_of(self.checkpoint, seed)
        # A checkpoint has each of the agent's policies under the agent's own name for it.
        if name in (LAST_POLICY, traits(self.config.agent).main_policy):
            name = MAIN_POLICY
        if name not in self.names:
            raise unknown("policy", name, self.names)
        self._warn_if_untrained(name)
        template = self._shapes.policies[name]
        stored = inside(self.checkpoint.policies(), name)
        if jax.tree.leaves(template) and not stored:
            return self._from_state(seed, name)
        try:
            return jax.device_put(from_arrays(template, rows(stored, seed - self.config.seed)))
        except InputError:
            # A loss is needed only if it has shaped the policy, with outputs or values of its own.
            losses = tuple(part for part in self.config.python_objects if part.endswith("loss"))
            require_objects(self.config, self.objects, losses)
            raise

    @functools.cached_property
    def _agent(self) -> Agent:
        require_objects(self.config, self.objects, traits(self.config.agent).policy_parts)
        return stored_agent(self.checkpoint, self.objects)

    @functools.cached_property
    def _shapes(self) -> _Shapes:
        agent = self._agent

        def fresh() -> _Shapes:
            state = agent.init(jax.random.key(0))
            return _Shapes(state, self._policies_of(state))

        with jax.enable_x64(False):
            shapes = jax.eval_shape(fresh)
        if inside(self.checkpoint.policies(), BEST_POLICY):
            return shapes._replace(policies={BEST_POLICY: shapes.policies[MAIN_POLICY]} | shapes.policies)
        return shapes

    def _policies_of(self, state: Any) -> dict[str, Policy]:
        spaces = agent_spaces(self.checkpoint.spaces, self.config)
        return {name: with_state(policy, spaces) for name, policy in policies_of(self._agent, state).items()}

    def _warn_if_untrained(self, name: str) -> None:
        if not implements(self._agent, TrainsPoliciesLate):
            return
        steps = self.checkpoint.step
        envs = self.config.agent.envs
        clock = Clock(steps // envs, envs, ticks_in(self.config.horizon, envs))
        trained_at = self._agent.untrained_until(clock).get(name, 0)
        if clock.tick < trained_at:
            message = f"The {name} policy is untrained until step {trained_at * envs:,}. This run is at {steps:,}."
            warnings.warn(message, RunWarning, stacklevel=5)

    def _from_state(self, seed: int, name: str) -> Policy:
        """Makes a policy that the agent has gained since the run was stored."""
        checkpoint = self.checkpoint
        if seed in checkpoint.failed or not checkpoint.has_state(seed):
            raise InputError(f"The policy {name!r} is newer than this run, and seed {seed} has no state to make it of.")
        shapes = {"agent": self._shapes.state}
        stored = rows(checkpoint.states([seed], shapes), 0)
        arrays = {path: array for path, array in stored.items() if is_under(path, ["agent"])}
        state = from_arrays(shapes, arrays, checkpoint.manifest["left_out"])
        return eqx.filter_jit(lambda state: self._policies_of(state)[name])(state["agent"])
