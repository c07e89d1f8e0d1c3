"""A trained policy as a user calls it: raw observations in, valid actions out."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray, Shaped

from jaxdaw.core.compiling import exact_products
from jaxdaw.core.cpus import inline_cores
from jaxdaw.core.keys import Stream, stream_key
from jaxdaw.core.packing import Arrays
from jaxdaw.core.pytrees import row_of
from jaxdaw.core.spaces import MASK_KEY, Choices, Spaces
from jaxdaw.core.steps import Percept
from jaxdaw.errors import InputError
from jaxdaw.policies.fallback import Fallback
from jaxdaw.policies.given import (
    Observations,
    read_batch,
    read_flags,
    read_info,
    read_masks,
    read_observations,
    read_rewards,
)
from jaxdaw.policies.masked_scores import masked_scores
from jaxdaw.policies.named_arrays import named_state, named_weights
from jaxdaw.policies.player import act_traced
from jaxdaw.policies.protocol import Policy, info_read, reads_reward
from jaxdaw.policies.takeover import Takeover, overruled
from jaxdaw.policies.validity import require_mask

# A call takes memory in line with its rows, and more than these make it no faster.
_MOST_ROWS = 1024


class LoadedPolicy:
    """Call `reset` at each episode's start, then call the policy on each observation, or on a batch of them."""

    def __init__(
        self, policy: Policy, spaces: Spaces, sampling_seed: int | None = None, fallback: Fallback | None = None
    ) -> None:
        self.handed_over: Any = False
        """Whether the last action was the fallback's. After a batch, it has a flag for each row."""
        self._fallback = fallback
        self._policy = policy
        self._spaces = spaces
        self._key = None
        if sampling_seed is not None:
            self._key = jax.device_put(stream_key(sampling_seed, Stream.PLAY), inline_cores())
        self._has_memory = policy.blank_memory(1) is not None
        self._reads_reward = reads_reward(policy)
        self._no_info = dict.fromkeys(info_read(policy), 0.0)
        """What stands for the entries that the policy adds up, at an episode's start."""
        self.reset()

    @property
    def action_names(self) -> tuple[str, ...]:
        """The environment's names for the actions, which for a plant are its log's own words."""
        return self._spaces.action_names

    @property
    def weights(self) -> Arrays:
        """A copy of every array that the policy acts with, by its dotted name."""
        return named_weights(self._policy)

    @property
    def state(self) -> Arrays:
        """A copy of all that the policy carries to its next call, by name, with a row for each episode."""
        if self._first is None:
            return named_state(self._policy.blank_memory(1))
        return named_state(_restarted(self._policy, self._memory, jnp.asarray(self._first)))

    def __getstate__(self) -> dict[str, Any]:
        """A compiled function cannot be pickled."""
        return {name: value for name, value in vars(self).items() if name != "_act"}

    def reset(self, rows: Any = None) -> None:
        """`rows` has a flag for each row of a batch, and starts a new episode only in those that are flagged."""
        if self._fallback is not None and (rows is None or read_flags(rows).all()):
            self._fallback.reset()
        if rows is None:
            self._memory = None
            self._first: Bool[np.ndarray, " rows"] | None = None
            """The rows whose episodes are about to start. It is unset until a memory has had its first call."""
            return
        flags = read_flags(rows)
        if self._first is None:
            return
        if len(flags) != len(self._first):
            raise InputError(f"This policy remembers {len(self._first)} episodes, but reset got {len(flags)} flags.")
        self._first = self._first | flags

    def __call__(self, observation: Any, reward: Any = None, *, action_mask: Any = None, info: Any = None) -> Any:
        """An `int` for a Discrete space, and otherwise an array of the space's shape and type.

        The observation may also be a mapping of its features' names, or a row of a pandas table. A batch gives an
        array with a row for each of its observations, and to a memory each row is an episode of its own.
        A policy that keeps a total of `info` for a limit needs that entry, after an episode's first step.
        An invalid observation raises `InputError`, and leaves the memory as it was.
        """
        spaces = self._spaces
        if reward is None and self._needs_reward():
            raise InputError("This policy reads the reward. Call it as policy(observation, reward=reward).")
        require_mask(spaces, action_mask)
        observations = read_observations(spaces, observation)
        percept = self._percept(observations, reward, action_mask, info if self._has_begun() else self._no_info)
        takeover = self._takeover(observations, percept)
        if self._has_memory:
            actions = self._act_with_memory(percept, takeover)
        elif observations.is_batch:
            actions = self._act_in_pieces(percept, takeover)
        else:
            actions = self._step(percept, takeover)
        if observations.is_batch:
            return actions.astype(spaces.action.dtype)
        if isinstance(spaces.action, Choices) and not spaces.action.shape:
            return int(actions[0])
        return actions[0].astype(spaces.action.dtype)

    def scores(self, observations: Any, *, action_mask: Any = None) -> Float[np.ndarray, "observations outputs"]:
        """The Q-values, logits or means at each raw observation, or each row of a pandas table.

        `action_mask` has a mask for each observation, and a forbidden choice scores minus infinity. A memory takes
        each observation for an episode's first.
        """
        require_mask(self._spaces, action_mask)
        percept = self._percept(read_batch(self._spaces, observations), None, action_mask, self._no_info)
        mask = None if percept.action_mask is None else jnp.asarray(percept.action_mask)
        return np.array(masked_scores(self._policy, self._spaces.action, _scores(self._policy, percept), mask))

    def unmasked_scores(self, observations: Sequence[Any]) -> Float[np.ndarray, "observations outputs"]:
        """The scores of all choices, allowed or not, for pictures of what a policy has learned."""
        percept = self._percept(read_batch(self._spaces, observations), None, None, self._no_info)
        return np.asarray(_scores(self._policy, percept))

    def _needs_reward(self) -> bool:
        """None came with the first observation of an episode."""
        if self._fallback is not None and self._fallback.reads_reward and self._fallback.has_begun:
            return True
        return self._reads_reward and self._has_begun()

    def _has_begun(self) -> bool:
        """Whether some row is past its episode's first step."""
        return self._first is not None and not self._first.all()

    def _takeover(self, observations: Observations, percept: Percept) -> Takeover | None:
        if self._fallback is None:
            return None
        takeover = self._fallback.takeover(percept._replace(observation=tuple(observations.parts)))
        self.handed_over = takeover.outside if observations.is_batch else bool(takeover.outside[0])
        return takeover

    def _percept(self, observations: Observations, reward: Any, given_masks: Any, info: Any) -> Percept:
        """A percept at the start of episodes."""
        spaces = self._spaces
        parts, is_batch = observations
        rows = observations.rows
        arrays = [part.astype(space.stored_dtype) for part, space in zip(parts, spaces.observation, strict=True)]
        if given_masks is None and spaces.masked and spaces.mask_in_observation:
            own_masks = parts[spaces.paths.index((MASK_KEY,))]
            given_masks = own_masks if is_batch else own_masks[0]
        masks = None if given_masks is None else read_masks(spaces, given_masks, observations)
        rewards = read_rewards(reward, rows).astype(np.float32)
        entries = read_info(info, list(self._no_info), rows) if self._no_info else None
        return Percept._make((tuple(arrays), masks, rewards, np.array([True] * rows, bool), entries))

    def _act_with_memory(self, percept: Percept, takeover: Takeover | None) -> Shaped[np.ndarray, "rows *shape"]:
        rows = len(percept.first)
        if self._first is None:
            self._memory = jax.device_put(jax.device_get(self._policy.blank_memory(rows)), inline_cores())
        elif rows != len(self._first):
            raise InputError(
                f"This policy remembers {len(self._first)} episodes, but was given {rows} observations. "
                "Call reset() before changing the size of the batch."
            )
        else:
            percept = percept._replace(first=self._first)
        actions = self._step(percept, takeover)
        self._first = np.zeros(rows, bool)
        return actions

    def _act_in_pieces(self, percept: Percept, takeover: Takeover | None) -> Shaped[np.ndarray, "rows *shape"]:
        """Each size of batch is compiled apart, so a piece repeats its last row up to a power of two."""
        rows = len(percept.first)
        pieces = [np.zeros((0, *self._spaces.action.shape), self._spaces.action.dtype)]
        for start in range(0, rows, _MOST_ROWS):
            size = min(rows - start, _MOST_ROWS)
            padded = np.arange(start, start + 2 ** (size - 1).bit_length()).clip(max=rows - 1)
            pieces.append(self._step(*row_of((percept, takeover), padded))[:size])
        return np.concatenate(pieces)

    def _step(self, percept: Percept, takeover: Takeover | None) -> Shaped[np.ndarray, "rows *shape"]:
        self._memory, actions, self._key = self._act(self._memory, percept, takeover, self._key)
        return np.asarray(actions)

    @functools.cached_property
    def _act(self) -> Callable[..., tuple]:
        weights, structure = jax.tree.flatten(jax.device_get(self._policy))
        return functools.partial(_compiled(structure, self._spaces), jax.device_put(weights, inline_cores()))


@functools.lru_cache(maxsize=64)
def _compiled(structure: Any, spaces: Spaces) -> Any:
    """Acting, with the weights as a plain list. Taking a policy apart at each call would cost more than running it."""

    @exact_products
    def act(weights: list[jax.Array], memory: Any, percept: Percept, takeover: Any, key: PRNGKeyArray | None) -> tuple:
        policy = jax.tree.unflatten(structure, weights)
        if memory is not None:
            memory = _restarted(policy, memory, percept.first)
        return act_traced(overruled(policy, spaces.action, takeover), memory, percept, key, spaces)

    return jax.jit(act)


def _restarted(policy: Policy, memory: Any, first: Bool[Array, " rows"]) -> Any:
    """The memory with blanks in the rows that are `first`."""

    def restart(leaf: Array, blank: Array, larger: Any) -> Array:
        # A memory's layout is its policy's own, so the axis of rows is the one that grows with them.
        grows = np.not_equal(jnp.shape(blank), larger.shape)
        if not grows.any():
            return leaf
        return jnp.where(first.reshape(np.where(grows, len(first), 1)), blank, leaf)

    larger = jax.eval_shape(lambda: policy.blank_memory(len(first) + 1))
    return jax.tree.map(restart, memory, policy.blank_memory(len(first)), larger)


@jax.jit
@exact_products
def _scores(policy: Policy, percept: Percept) -> jax.Array:
    return policy.scores(percept)
