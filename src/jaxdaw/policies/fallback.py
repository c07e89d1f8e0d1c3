"""A trained policy and the rule that it hands over to, as one player."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxdaw.core.compiling import plain_jit
from jaxdaw.core.cpus import inline_cpu
from jaxdaw.core.keys import Stream, stream_key
from jaxdaw.core.pytrees import row_of
from jaxdaw.core.spaces import Choices, RawAction, Spaces
from jaxdaw.core.steps import Percept
from jaxdaw.errors import InputError
from jaxdaw.networks.trees.plain import Forest
from jaxdaw.policies.player import Player, act, act_traced, runs_on_host
from jaxdaw.policies.protocol import Policy, forest_in
from jaxdaw.policies.takeover import Takeover, overruled
from jaxdaw.policies.trained_range import TrainedRange


@dataclass
class Fallback:
    """The rule is asked only while it is in charge, so its state waits from one hand-over of an episode to the next."""

    rule: Player
    trained: TrainedRange
    spaces: Spaces
    """The run's, in which actions are scaled as the rule scales them."""
    keeps_state: bool
    reads_reward: bool

    def reset(self) -> None:
        self._memory = self.rule.blank_memory(1)
        self._has_acted = False
        self.has_begun = False
        """Whether the episode has had a step, whoever took it."""

    def takeover(self, percept: Percept) -> Takeover:
        """`percept` is in the environment's own precision."""
        rows = len(percept.first)
        if self.keeps_state and rows != 1:
            raise InputError(
                "This policy's fallback keeps the state of one episode, so it takes no batch. "
                "Load a policy for each episode."
            )
        outside: Any = self.trained.is_outside(percept.observation, np)
        actions: Any = np.zeros((rows, math.prod(self.spaces.action.shape)), np.float32)
        for row in np.flatnonzero(outside):
            own = row_of(percept, slice(row, row + 1))._replace(first=np.array([not self._has_acted]))
            shown = own if runs_on_host(self.rule) else as_stored(own, self.spaces)
            self._memory, action, _ = act(self.rule, self._memory, shown, None, self.spaces)
            actions[row] = np.ravel(action)
            self._has_acted = True
        self.has_begun = True
        return Takeover(outside, actions)


class PlayerWithFallback:
    """The policy sees every step, so that its memory is up to date when it takes over again."""

    runs_on_host = True

    def __init__(self, policy: Policy, spaces: Spaces, sampling_seed: int | None, fallback: Fallback) -> None:
        self.policy = policy
        self.spaces = spaces
        self.fallback = fallback
        self.hand_overs: list[bool] = []
        key = None if sampling_seed is None else stream_key(sampling_seed, Stream.PLAY)
        self._weights, self._blank, self._key = jax.device_put((policy, policy.blank_memory(1), key), inline_cpu())

    def blank_memory(self, batch: int) -> Any:
        self.fallback.reset()
        self.hand_overs = []
        self._step: Any = None
        return self._blank

    def __call__(self, memory: Any, percept: Percept, key: PRNGKeyArray | None) -> tuple[Any, Any]:
        spaces = self.spaces
        takeover = self.fallback.takeover(percept)
        self.hand_overs.append(bool(takeover.outside[0]))
        arguments = (self._weights, memory, as_stored(percept, spaces), takeover, self._key)
        if self._step is None:
            self._step = _act.compiled(*arguments, spaces=spaces)
        memory, action, self._key = self._step(*arguments)
        raw: Any = np.asarray(action).reshape(1, -1)
        return memory, spaces.action.to_agent(raw) if isinstance(spaces.action, Choices) else RawAction(raw)

    def forest(self, spaces: Spaces) -> Forest | None:
        return forest_in(self.policy, spaces)


def as_stored(percept: Percept, spaces: Spaces) -> Percept:
    """A percept of the host, in the types that a trained policy takes."""
    pairs = zip(percept.observation, spaces.observation, strict=True)
    observation: Any = tuple(np.asarray(part, space.stored_dtype) for part, space in pairs)
    return percept._replace(observation=observation, reward=np.asarray(percept.reward, np.float32))


@plain_jit(static_argnames="spaces")
def _act(
    policy: Policy, memory: Any, percept: Percept, takeover: Takeover, key: PRNGKeyArray | None, *, spaces: Spaces
) -> tuple:
    return act_traced(overruled(policy, spaces.action, takeover), memory, percept, key, spaces)
