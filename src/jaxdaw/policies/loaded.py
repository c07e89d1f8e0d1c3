"""A trained policy for one environment at a time: raw observations in, valid actions out."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from jaxdaw.core.compiling import exact_products
from jaxdaw.core.distributions import components, usable
from jaxdaw.core.keys import Stream, stream_key
from jaxdaw.core.spaces import MASK_KEY, Choices, Spaces
from jaxdaw.core.steps import Percept
from jaxdaw.errors import InputError
from jaxdaw.policies.by_name import in_own_form, rows_of
from jaxdaw.policies.player import act_compiled
from jaxdaw.policies.protocol import Policy, reads_reward
from jaxdaw.policies.q_policy import JointActions
from jaxdaw.policies.validity import OVERFLOW, refuse_invalid, require_mask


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

        The observation may also be a mapping of its features' names, or a row of a pandas table.
        An invalid observation raises `InputError`, and leaves the memory as it was.
        """
        spaces = self._spaces
        if reward is None and not self._first and reads_reward(self._policy):
            raise InputError("This policy reads the reward. Call it as policy(observation, reward=reward).")
        if reward is not None and not np.abs(reward, dtype=float) < OVERFLOW:
            raise InputError(f"The reward is {reward}, but must be a finite number in float32.")
        require_mask(spaces, action_mask)
        masks = None if action_mask is None else [action_mask]
        percept = self._percept([observation], reward=reward or 0.0, given_masks=masks, first=self._first)
        self._memory, actions, self._key = act_compiled(self._policy, self._memory, percept, self._key, spaces)
        self._first = False
        action = np.asarray(actions)[0].astype(spaces.action.dtype)
        if isinstance(spaces.action, Choices) and not spaces.action.shape:
            return int(action)
        return action

    def scores(self, observations: Any, *, action_mask: Any = None) -> Float[np.ndarray, "observations outputs"]:
        """The Q-values, logits or means at each raw observation, or each row of a pandas table.

        `action_mask` has a mask for each observation, and a forbidden choice scores minus infinity. A memory takes
        each observation for an episode's first.
        """
        require_mask(self._spaces, action_mask)
        percept = self._percept(rows_of(observations), reward=0.0, given_masks=action_mask, first=True)
        scores = np.asarray(_scores(self._policy, percept))
        if percept.action_mask is None:
            return scores
        return np.where(self._allowed(np.asarray(percept.action_mask)), scores, -np.inf)

    def unmasked_scores(self, observations: Sequence[Any]) -> Float[np.ndarray, "observations outputs"]:
        """The scores of all choices, allowed or not, for pictures of what a policy has learned."""
        percept = self._percept(observations, reward=0.0, given_masks=None, first=True)
        return np.asarray(_scores(self._policy, percept))

    def _allowed(self, masks: Bool[np.ndarray, "observations choices"]) -> Bool[np.ndarray, "observations outputs"]:
        """Which of the scores are those of allowed actions."""
        assert isinstance(self._spaces.action, Choices)
        flags = jnp.asarray(masks)
        joint = getattr(self._policy, "actions", None)
        if isinstance(joint, JointActions):
            return np.asarray(joint.allowed(flags))
        return np.concatenate([usable(piece) for piece in components(flags, self._spaces.action.sizes)], axis=1)

    def _percept(self, observations: Sequence[Any], *, reward: float, given_masks: Any, first: bool) -> Percept:
        spaces = self._spaces
        observations = [in_own_form(spaces, observation) for observation in observations]
        count = len(observations)
        for observation in observations:
            refuse_invalid(spaces, observation)
        flattened = [spaces.flatten(observation, np) for observation in observations]
        arrays = tuple(np.stack(column) for column in zip(*flattened, strict=True))
        if given_masks is None and spaces.masked and spaces.mask_in_observation:
            given_masks = [observation[MASK_KEY] for observation in observations]
        masks = None
        if given_masks is not None:
            if len(given_masks) != count:
                raise InputError(f"action_mask has {len(given_masks)} masks for {count} observations. Give one each.")
            masks = np.stack([spaces.flatten_mask(mask, np) for mask in given_masks])
        return Percept._make((arrays, masks, np.full(count, reward, np.float32), np.full(count, first)))


@jax.jit
@exact_products
def _scores(policy: Policy, percept: Percept) -> jax.Array:
    return policy.scores(percept)
