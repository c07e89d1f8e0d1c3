"""What a Q-loss is given, and what it returns. Every agent gives it a flat batch of steps, even one with a memory."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxdaw.core.losses import best_action, pick
from jaxdaw.core.spaces import Observation
from jaxdaw.errors import InputError

PerStep = Float[Array, " batch"]
Actions = Int[Array, " batch"]
Values = Float[Array, "batch actions"]
Outputs = Float[Array, "batch outputs actions"]
Columns = Float[Array, "batch columns"]


@dataclass(frozen=True, eq=False)
class States:
    """One end of each step in a batch."""

    observation: Observation
    """Normalised, as the network reads it. It is a tuple, with an array for each part of the observation."""
    allowed: Bool[Array, "batch actions"]
    """The action mask, which is all true in a task that has none."""


@dataclass(frozen=True)
class QFunction:
    """A Q-network as a loss sees it. If it has a memory, its values know all that led up to each state."""

    weights: Any
    """The network's arrays, as a pytree."""
    _forward: Callable[[States], Outputs]
    _values: Callable[[Outputs], Values]
    _heads: int = 1

    def __call__(self, states: States, action: Actions | None = None) -> Float[Array, "batch *actions"]:
        """Returns the values of all the actions, or of one `action` in each state."""
        values = self._values(self._forward(states))
        return values if action is None else pick(values, action)

    def outputs(self, states: States, action: Actions | None = None) -> Float[Array, "batch outputs *actions"]:
        """Returns the outputs that those values are made of, such as quantiles."""
        outputs = self._forward(states)
        return outputs if action is None else pick(outputs, action[:, None])

    def best(self, states: States) -> Actions:
        """Returns the allowed action of the highest value. In an ensemble, that is the mean of the heads' values."""
        values = self(states)
        pooled = values.reshape(-1, self._heads, values.shape[1]).mean(axis=1)
        return jnp.repeat(best_action(pooled, states.allowed[:: self._heads]), self._heads)


class Partner(NamedTuple):
    """The networks of the other learner in Tandem DQN."""

    online: QFunction
    target: QFunction


@dataclass(frozen=True, kw_only=True)
class QBatch:
    """Steps from replay. With `n_step`, each stands for up to that many, and `after` is where they end."""

    before: States
    action: Actions
    """The index of the action that was taken. The combinations of an action with several parts have one each."""
    reward: PerStep
    """The discounted sum of the rewards, in the learner's units."""
    discount: PerStep
    """The weight of the value of `after`, which is 0 after a termination."""
    after: States
    real: Bool[Array, " batch"]
    """False for the padding of sequences, whose losses and metrics do not count."""
    steps: Float[Array, ""]
    """The environment steps so far, for schedules."""
    key: PRNGKeyArray
    """A new random key for each update."""
    _backup: Callable[[Columns], Columns] | None = None
    _of_tandem: Mapping[str, Any] = field(default_factory=dict)

    def returns(self, next_values: Float[Array, "batch *each"]) -> Float[Array, "batch *each"]:
        """Returns the targets `reward + discount * next_values`, through which no gradient passes.

        `next_values` may have further axes, such as one of quantiles. This also applies R2D2's `rescale_values`.
        """
        if next_values.shape[:1] != self.reward.shape:
            raise InputError(
                f"batch.returns needs values whose first axis is the batch, of {len(self.reward)}, "
                f"but was given the shape {next_values.shape}."
            )
        columns = jax.lax.stop_gradient(next_values).reshape(len(next_values), -1)
        if self._backup is None:
            return (self.reward[:, None] + self.discount[:, None] * columns).reshape(next_values.shape)
        return self._backup(columns).reshape(next_values.shape)

    @property
    def other(self) -> Partner:
        """In Tandem DQN, the other learner's `online` and `target` networks."""
        return self._from_tandem("other", "Only the agent tandem has another learner")

    @property
    def mc_return(self) -> PerStep:
        """In Tandem DQN, the discounted return that really followed."""
        return self._from_tandem("mc_return", "Only the agent tandem keeps the returns of whole episodes")

    @property
    def next_action(self) -> Actions:
        """In Tandem DQN with an `n_step` of 1, the action that was taken next."""
        return self._from_tandem("next_action", "Only the agent tandem keeps it, and only with an n_step of 1")

    def _from_tandem(self, name: str, reason: str) -> Any:
        if name not in self._of_tandem:
            raise InputError(f"Your loss reads batch.{name}, which this run lacks. {reason}.")
        return self._of_tandem[name]


class Losses(NamedTuple):
    """What a loss returns. Each array has one number for each step, and the agent weighs and averages them."""

    losses: PerStep
    priorities: PerStep | None = None
    """Prioritised replay draws by the sizes of these, which are usually the TD errors. Unset, they are the losses."""
    metrics: Mapping[str, PerStep] = {}
    """The mean of each is logged, as `loss.NAME`."""
    penalties: PerStep | None = None
    """Added to the losses. They are no errors of prediction, so they do not strengthen the prior on the weights."""


class QLoss(Protocol):
    """A function or an object that says what a Q-learner minimises. Only `online` is differentiated.

    To have several outputs for each action, give it an integer `outputs`. An action's value is then their mean, unless
    it also has a method `values(outputs)`, from the shape (batch, outputs, actions) to (batch, actions).
    """

    def __call__(self, online: QFunction, target: QFunction, batch: QBatch, /) -> Losses | PerStep: ...
