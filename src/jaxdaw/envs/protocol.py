"""The protocols of a JAX environment, and of the copies of a host environment."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import gymnasium
import numpy as np
from jaxtyping import ArrayLike, PRNGKeyArray

from jaxdaw.core.outputs import Picture
from jaxdaw.core.steps import Percept, Step


class Environment(Protocol):
    """One copy of a task, as pure functions. jaxdaw batches it, times it out and restarts it.

    It may also have any member of `EnvironmentHooks`, `outputs`, and `limits`, which is a list such as
    `["temp <= 80"]`.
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


class EnvironmentHooks(Protocol):
    """The optional members of a JAX environment. It may have any of them without the others."""

    max_steps: int | None
    """Episodes are truncated after this many steps."""
    feature_names: Sequence[str] | Mapping[str, Any]
    action_names: Sequence[str] | Mapping[int, str]
    one_hot_groups: Sequence[Sequence[int | str]]
    """Lists of features, by name or by place in a flattened observation, which let trees be pruned further."""

    def truncated(self, state: Any, /) -> ArrayLike: ...

    def action_mask(self, state: Any, /) -> Any:
        """A flag for each choice of each action component, true where it is allowed."""

    action_masks = action_mask

    def draw(self, state: Any, /) -> Picture | None:
        """A picture of the state, which arrives as NumPy arrays."""

    def info(self, state: Any, /) -> Mapping[str, ArrayLike]: ...


class VectorEnv(Protocol):
    """Copies of an environment on the host. All results are NumPy arrays with a row for each copy."""

    def reset(self, seeds: Sequence[int]) -> Percept: ...

    def move(self, actions: np.ndarray, active: np.ndarray) -> Step:
        """Steps the `active` copies, with no restart at an episode's end. The others then need a `reset`."""
        ...

    def step(self, actions: np.ndarray, cut: bool, out: Step | None = None) -> Step:
        """Steps every copy, and restarts those that end. `cut` truncates them all.

        It may fill and return `out`, whose `following` then has only the rows of the copies that have ended.
        """
        ...

    def restart(self, reached: Percept, ended: np.ndarray, seeds: np.ndarray) -> Percept:
        """Returns what to act on after a `move`. The copies that have `ended` start again, each from its own seed."""
        ...

    def scores(self) -> np.ndarray:
        """The last move's rewards, from beneath any wrapper that scales them."""
        ...

    def close(self) -> None: ...
