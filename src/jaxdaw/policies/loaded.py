"""A trained policy for one environment at a time: raw observations in, valid actions out."""

import warnings
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from jaxdaw.core.compiling import exact_products
from jaxdaw.core.keys import Stream, stream_key
from jaxdaw.core.spaces import MASK_KEY, Choices, Spaces
from jaxdaw.core.steps import Percept
from jaxdaw.errors import InputError, RunWarning
from jaxdaw.policies.player import act_compiled
from jaxdaw.policies.protocol import Policy, reads_reward
from jaxdaw.policies.validity import OVERFLOW, refuse_invalid


class LoadedPolicy:
    """Call `reset` at each episode's start, then call the policy on each observation."""

    def __init__(self, policy: Policy, spaces: Spaces, sampling_seed: int | None = None) -> None:
        self._policy = jax.device_put(policy)
        self._spaces = spaces
        self._key = None if sampling_seed is None else stream_key(sampling_seed, Stream.PLAY)
        self.reset()

    def reset(self) -> None:
        self._memory = self._policy.blank_memory(1)
        self._first = True

    def __call__(self, observation: Any, reward: float | None = None, *, action_mask: Any = None) -> Any:
        """An `int` for a Discrete space, and otherwise an array of the space's shape and type.

        An invalid observation raises `InputError`, and leaves the memory as it was.
        """
        spaces = self._spaces
        if reward is None and not self._first and reads_reward(self._policy):
            raise InputError("This policy reads the reward. Call it as policy(observation, reward=reward).")
        if reward is not None and not np.abs(reward, dtype=float) < OVERFLOW:
            raise InputError(f"The reward is {reward}, but must be a finite number in float32.")
        if action_mask is None and spaces.masked and not spaces.mask_in_observation:
            message = "This policy learned with action masks, and may choose badly without `action_mask=`."
            warnings.warn(message, RunWarning, stacklevel=2)
        percept = self._percept([observation], reward=reward or 0.0, mask=action_mask, first=self._first)
        self._memory, actions, self._key = act_compiled(self._policy, self._memory, percept, self._key, spaces)
        self._first = False
        action = np.asarray(actions)[0].astype(spaces.action.dtype)
        if isinstance(spaces.action, Choices) and not spaces.action.shape:
            return int(action)
        return action

    def scores(self, observations: Sequence[Any]) -> Float[np.ndarray, "observations outputs"]:
        """The Q-values, logits or means at each raw observation. A memory takes each for an episode's first."""
        percept = self._percept(observations, reward=0.0, mask=None, first=True)
        return np.asarray(_scores(self._policy, percept))

    def _percept(self, observations: Sequence[Any], *, reward: float, mask: Any, first: bool) -> Percept:
        spaces = self._spaces
        count = len(observations)
        for observation in observations:
            refuse_invalid(spaces, observation)
        flattened = [spaces.flatten(observation, np) for observation in observations]
        arrays = tuple(np.stack(column) for column in zip(*flattened, strict=True))
        masks = None
        if mask is not None:
            masks = np.stack([spaces.flatten_mask(mask, np)] * count)
        elif spaces.masked and spaces.mask_in_observation:
            masks = np.stack([spaces.flatten_mask(observation[MASK_KEY], np) for observation in observations])
        return Percept._make((arrays, masks, np.full(count, reward, np.float32), np.full(count, first)))


@jax.jit
@exact_products
def _scores(policy: Policy, percept: Percept) -> jax.Array:
    return policy.scores(percept)
