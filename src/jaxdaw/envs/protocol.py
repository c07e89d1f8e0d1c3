"""What a JAX environment provides."""

from typing import Any, Protocol

import gymnasium
from jaxtyping import ArrayLike, PRNGKeyArray


class Environment(Protocol):
    """One copy of a task, as pure functions. jaxdaw batches it, times it out and restarts it.

    It may also have any of these:

    - `max_steps`: episodes are truncated after this many steps.
    - `truncated(state)`: whether to truncate for a reason of the environment's own.
    - `action_mask(state)`: a flag for each choice of each action component, true where it is allowed.
    - `draw(state)`: an RGB `uint8` picture, from NumPy arrays.
    - `feature_names` and `action_names`.
    - `one_hot_groups`: lists of places in a flattened observation, which let trees be pruned further.
    - `info(state)`: numbers by name, which `env_info` can log.
    - `outputs(evidence)`: its own numbers, text and pictures about a policy.
    """

    @property
    def observation_space(self) -> gymnasium.Space: ...

    @property
    def action_space(self) -> gymnasium.Space: ...

    def reset(self, key: PRNGKeyArray, /) -> tuple[Any, Any]:
        """The state and observation at an episode's start."""
        ...

    def step(self, key: PRNGKeyArray, state: Any, action: Any, /) -> tuple[Any, Any, ArrayLike, ArrayLike]:
        """The next state, its observation, the reward, and whether the episode has terminated."""
        ...
