"""Plays a policy that knew only a table in an environment, whose spaces the table only hinted at."""

import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, Real

from jaxdaw.core.spaces import Box, Choices, Space, Spaces
from jaxdaw.core.steps import Percept
from jaxdaw.datasets.table_file import folded
from jaxdaw.errors import InputError
from jaxdaw.policies.protocol import Policy
from jaxdaw.runs.evaluation.trace import named_features


class Adapted(eqx.Module):
    policy: Policy
    order: tuple[int, ...] = eqx.field(static=True)
    """Where each of its features is in the environment's flattened observation."""
    logged: Space = eqx.field(static=True)
    real: Space = eqx.field(static=True)

    def blank_memory(self, batch: int) -> None:
        return None

    def scores(self, percept: Percept) -> Float[Array, "batch outputs"]:
        return self.policy.scores(self._as_logged(percept))

    def __call__(self, memory: Any, percept: Percept, key: PRNGKeyArray | None) -> tuple[Any, Array]:
        action = self.policy(None, self._as_logged(percept), key)[1]
        raw = self.logged.from_agent(action).reshape(action.shape)
        return memory, raw - jnp.array(self.real.starts) if isinstance(self.real, Choices) else self.real.to_agent(raw)

    def _as_logged(self, percept: Percept) -> Percept:
        flat = jnp.hstack([array.reshape(len(array), -1).astype(jnp.float32) for array in percept.observation])
        return percept._replace(observation=(flat[:, np.array(self.order)],), action_mask=None)


def adaptation(logged: Spaces, real: Spaces) -> Callable[[Policy], Adapted] | None:
    """`None` unless the environment has the log's features, by name or else by count, and allows its actions."""
    if logged.paths != ((),) or not isinstance(logged.observation[0], Box) or len(logged.observation[0].shape) != 1:
        return None
    names = [folded(name) for name in named_features(real, largest_image=real.size).values()]
    wanted = [name if name in names else name.removeprefix("observation.") for name in logged.feature_names]
    if wanted and set(wanted) <= set(names):
        order = list(map(names.index, wanted))
    elif not set(wanted).isdisjoint(names):
        lacking = ", ".join(name for name in wanted if name not in names)
        raise InputError(f"The log had the features {lacking}, but the environment has only {', '.join(names):.400}.")
    elif len(wanted) == len(names):
        order = range(len(names))
    else:
        return None
    ours, theirs = _limits(logged.action), _limits(real.action)
    kinds_fit = isinstance(logged.action, Choices) or isinstance(real.action, Box)
    if real.masked or not kinds_fit or ours.shape != theirs.shape:
        return None
    slack = 1e-5 * np.abs(theirs)
    inside = (ours[0] >= theirs[0] - slack[0]).all() and (ours[1] <= theirs[1] + slack[1]).all()
    return functools.partial(Adapted, order=tuple(order), logged=logged.action, real=real.action) if inside else None


def _limits(space: Space) -> Real[np.ndarray, "2 size"]:
    return (
        np.array([space.starts, np.add(space.starts, space.sizes) - 1])
        if isinstance(space, Choices)
        else space.scaling()[2:]
    )
