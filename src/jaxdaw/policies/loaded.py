"""A trained policy for one environment at a time: raw observations in, valid actions out."""

import functools
import warnings
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, PRNGKeyArray

from jaxdaw.core.compiling import exact_products
from jaxdaw.core.hooks import implements
from jaxdaw.core.keys import Stream, stream_key
from jaxdaw.core.spaces import MASK_KEY, Choices, Spaces
from jaxdaw.core.steps import Percept
from jaxdaw.errors import InputError, RunWarning
from jaxdaw.policies.protocol import Policy, ReadsReward
from jaxdaw.policies.validity import OVERFLOW, refuse_invalid


@functools.partial(jax.jit, static_argnames="spaces")
@exact_products
def act(policy: Policy, memory: Any, percept: Percept, key: PRNGKeyArray | None, spaces: Spaces) -> tuple:
    """The policy's next memory, its action in the environment's own form, and the next key."""
    key, act_key = (None, None) if key is None else jax.random.split(key)
    memory, action = policy(memory, percept, act_key)
    return memory, spaces.action.from_agent(action), key


class LoadedPolicy:
    """Call `reset` at each episode's start, then call the policy on each observation."""

    def __init__(self, policy: Policy, spaces: Spaces, sampling_seed: int | None = None) -> None:
        self._policy, self._spaces = jax.device_put(policy), spaces
        self._key = None if sampling_seed is None else stream_key(sampling_seed, Stream.PLAY)
        self.reset()

    def reset(self) -> None:
        self._memory, self._first = self._policy.blank_memory(1), True

    def __call__(self, observation: Any, reward: float | None = None, *, action_mask: Any = None) -> Any:
        """An `int` for a Discrete space, and otherwise an array of the space's shape and type.

        An invalid observation raises `InputError`, and leaves the memory as it was.
        """
        spaces = self._spaces
        if reward is None and not self._first and implements(self._policy, ReadsReward) and self._policy.reads_reward:
            raise InputError("This policy reads the reward. Call it as policy(observation, reward=reward).")
        if reward is not None and not np.abs(reward, dtype=float) < OVERFLOW:
            raise InputError(f"The reward is {reward}, but must be a finite number in float32.")
        if action_mask is None and spaces.masked and not spaces.mask_in_observation:
            message = "This policy learned with action masks, and may choose badly without `action_mask=`."
            warnings.warn(message, RunWarning, stacklevel=2)
        percept = self._percept([observation], reward or 0.0, action_mask, self._first)
        self._memory, actions, self._key = act(self._policy, self._memory, percept, self._key, spaces)
        self._first = False
        action = np.asarray(actions)[0].astype(spaces.action.dtype)
        return int(action) if isinstance(spaces.action, Choices) and not spaces.action.shape else action

    def scores(self, observations: Sequence[Any]) -> Float[np.ndarray, "observations outputs"]:
        """The Q-values, logits or means at each raw observation. A memory takes each for an episode's first."""
        return np.asarray(_scores(self._policy, self._percept(observations, 0.0, None, True)))

    def _percept(self, observations: Sequence[Any], reward: float, mask: Any, first: bool) -> Percept:
        spaces, count = self._spaces, len(observations)
        for observation in observations:
            refuse_invalid(spaces, observation)
        flat = [spaces.flatten(observation, np) for observation in observations]
        arrays = tuple(np.stack(column) for column in zip(*flat, strict=True))
        own = mask is None and spaces.masked and spaces.mask_in_observation
        masks = [observation[MASK_KEY] if own else mask for observation in observations]
        masks = None if masks[0] is None else np.stack([spaces.flatten_mask(each, np) for each in masks])
        return Percept._make((arrays, masks, np.full(count, reward, np.float32), np.full(count, first)))


@jax.jit
@exact_products
def _scores(policy: Policy, percept: Percept) -> jax.Array:
    return policy.scores(percept)
