"""A Q-loss as an agent uses it: checked, joined to the networks, and differentiated."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxdaw.agents.common.q_learning import QTrainState
from jaxdaw.agents.common.q_loss.batches import batch_of
from jaxdaw.agents.common.q_loss.choosing import choose_loss
from jaxdaw.agents.common.q_loss.protocol import Losses, Outputs, PerStep, QBatch, QFunction, States, Values
from jaxdaw.agents.common.weight_prior import WeightPrior
from jaxdaw.core.clock import Clock
from jaxdaw.core.spaces import Spaces
from jaxdaw.core.steps import blank_percept, repeated
from jaxdaw.errors import InputError
from jaxdaw.networks.models import Model
from jaxdaw.networks.recurrent import Recurrent
from jaxdaw.networks.recurrent_q import CombinedHeads
from jaxdaw.networks.values import ActionValues, Combine, CombinedOutputs
from jaxdaw.policies.q_policy import JointActions
from jaxdaw.replay.buffer import NStepTransition


class Scored(NamedTuple):
    """What a loss makes of each step. The losses include the penalties and the prior."""

    losses: PerStep
    priorities: PerStep
    metrics: dict[str, PerStep]


class Differentiated(NamedTuple):
    loss: Float[Array, ""]
    gradients: ActionValues
    values: Values
    """The online network's, before each step."""
    priorities: PerStep
    metrics: dict[str, Float[Array, ""]]


def _mean(outputs: Outputs) -> Values:
    return outputs.mean(axis=1)


def q_function(network: ActionValues, values: Combine = _mean, reused: States | None = None) -> QFunction:
    """However often a loss asks about the `reused` states, that costs one pass forward and one back."""
    known = {} if reused is None else {reused: network.outputs(reused.observation)}

    def forward(states: States) -> Outputs:
        return known[states] if states in known else network.outputs(states.observation)

    return QFunction(network, forward, values)


class Objective:
    """One learner's loss. Its metrics are logged as `NAME.METRIC`."""

    def __init__(
        self, learner: Any, given: Any, prior: WeightPrior, *, double: bool = True, name: str = "loss"
    ) -> None:
        """`learner` has the settings, and `given` is the user's own object if there is one."""
        self.loss = choose_loss(learner, given, double=double)
        self.outputs = self.loss.outputs
        self.values = _mean if self.loss.own_values is None else self.loss.own_values
        self.prior = prior
        self.name = name

    def __call__(self, online: QFunction, target: QFunction, batch: QBatch, clock: Clock, rewards: PerStep) -> Scored:
        """Scores a batch. The prior judges by the `rewards` which of its steps are rare losses."""
        result = _checked(self.loss.function(online, target, batch), batch)
        losses = self.prior.added_to(result.losses, rewards, online.weights, clock)
        if result.penalties is not None:
            losses += result.penalties
        priorities = result.losses if result.priorities is None else result.priorities
        metrics = {f"{self.name}.{name}": jnp.float32(values) for name, values in result.metrics.items()}
        return Scored(losses, jnp.abs(priorities), metrics)

    def differentiate(
        self, learner: QTrainState, batch: QBatch, clock: Clock, total: Callable[[PerStep], Array] = jnp.mean
    ) -> Differentiated:
        """Differentiates the `total` of the steps' losses, for a learner that has no memory."""

        def loss_of(network: ActionValues) -> tuple[Float[Array, ""], tuple[Values, Scored]]:
            online = q_function(network, self.values, reused=batch.before)
            scored = self(online, q_function(learner.target, self.values), batch, clock, batch.reward)
            return total(scored.losses), (online(batch.before), scored)

        (loss, (values, scored)), gradients = jax.value_and_grad(loss_of, has_aux=True)(learner.online)
        return Differentiated(loss, gradients, values, scored.priorities, jax.tree.map(jnp.mean, scored.metrics))

    def acting(self, network: ActionValues) -> Model:
        """Returns the network as a policy reads it. Left to itself, a policy takes the mean of the outputs."""
        return network if self.loss.own_values is None else CombinedOutputs(network, self.loss.own_values)

    def acting_with_memory(self, network: Recurrent) -> Recurrent:
        if self.loss.own_values is None:
            return network
        return dataclasses.replace(network, head=CombinedHeads(network.head, self.outputs, self.loss.own_values))

    def metric_names(self, spaces: Spaces, complete: Callable[[QBatch], QBatch] = lambda batch: batch) -> list[str]:
        """Traces a user's loss on a blank batch, which the agent may `complete`. That also finds its mistakes early."""
        if self.loss.is_built_in:
            return []
        actions = JointActions(spaces.action)
        percept = blank_percept(spaces)
        step = NStepTransition(percept, spaces.blank_action(), percept.reward, percept.reward, percept)
        # A batch that is longer than any other axis cannot be mistaken for one.
        size = actions.count + self.outputs
        clock = Clock(jnp.int32(0), 1, 1)

        def trial() -> dict[str, PerStep]:
            batch = complete(batch_of(repeated(step, size), actions, clock, jax.random.key(0)))
            network = self.blank_q_function()
            network(batch.before)
            return self(network, network, batch, clock, batch.reward).metrics

        return list(jax.eval_shape(trial))

    def blank_q_function(self) -> QFunction:
        """Stands in for the learner's networks in that trial."""

        def forward(states: States) -> Outputs:
            steps, actions = states.allowed.shape
            return jnp.zeros((steps, self.outputs, actions))

        return QFunction({"weight": jnp.zeros((1, 1))}, forward, self.values)


def _checked(result: Any, batch: QBatch) -> Losses:
    """A wrong shape would broadcast, and a mean that the loss took itself would count padding and ignore weights."""
    if isinstance(result, jax.Array):
        result = Losses(result)
    if not isinstance(result, Losses):
        raise InputError(f"Your loss must return jaxdaw.Losses or an array, not {type(result).__name__}.")
    if not isinstance(result.metrics, Mapping):
        raise InputError(f"Your loss's metrics must be a dict by name, not {type(result.metrics).__name__}.")
    arrays = {"priorities": result.priorities, "penalties": result.penalties}
    arrays = {"losses": result.losses} | {name: array for name, array in arrays.items() if array is not None}
    arrays |= {f"metric {name!r}": array for name, array in result.metrics.items()}
    for name, array in arrays.items():
        if jnp.shape(array) != batch.reward.shape:
            raise InputError(
                f"Your loss's {name} must have one number for each step, which in a batch of {len(batch.reward)} is "
                f"the shape {batch.reward.shape}, not {jnp.shape(array)}. The agent takes the mean itself."
            )
    return result
