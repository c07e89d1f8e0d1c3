"""The eight losses of Tandem DQN (Ostrovski et al. 2021), and CQL's. No gradient crosses between the learners."""

from typing import NamedTuple

import jax
from jaxtyping import Array, Bool, Float, Int

from jaxdaw.agents.common.q_learning import QTrainState
from jaxdaw.agents.common.weight_prior import WeightPrior
from jaxdaw.core.clock import Clock
from jaxdaw.core.losses import (
    best_action,
    clipped_squares,
    conservative_loss,
    pick,
    q_target,
    quantile_loss,
    quantile_targets,
    unbiased_quantile_loss,
)
from jaxdaw.core.spaces import Observation
from jaxdaw.networks.values import ActionValues
from jaxdaw.settings.tandem import Loss, TandemLearner


class Batch(NamedTuple):
    """A batch as the losses take it, with normalised observations and with actions as indices."""

    before: Observation
    action: Int[Array, " batch"]
    reward: Float[Array, " batch"]
    discount: Float[Array, " batch"]
    after: Observation
    allowed_after: Bool[Array, "batch actions"] | None
    next_action: Int[Array, " batch"]
    mc_return: Float[Array, " batch"]
    allowed_before: Bool[Array, "batch actions"] | None = None


class LossAndGradients(NamedTuple):
    loss: Float[Array, ""]
    gradients: ActionValues
    values: Float[Array, "batch actions"]


def loss_and_gradients(
    settings: TandemLearner, prior: WeightPrior, clock: Clock, own: QTrainState, other: QTrainState, batch: Batch
) -> LossAndGradients:
    """Differentiates the loss of the learner `own`, whose targets may come from the `other`."""
    targets = targets_of(settings.loss, own, other, batch)

    def loss_of(network: ActionValues) -> tuple[Array, Array]:
        quantiles = network.quantiles(batch.before)
        values = quantiles.mean(axis=1)
        match settings.loss:
            case "qr":
                loss_function = unbiased_quantile_loss if settings.unbiased_mean else quantile_loss
                losses = loss_function(quantiles=pick(quantiles, batch.action[:, None]), targets=targets)
            case "q_regression":
                losses = (targets - values) ** 2 / 2
            case "mc_return":
                losses = (targets - pick(values, batch.action)) ** 2 / 2
            case _:
                losses = clipped_squares(targets - pick(values, batch.action), settings.error_clip)
        if settings.loss != "q_regression":
            losses = prior.added_to(losses, batch.reward, network, clock)
        if settings.loss == "cql":
            losses += settings.conservatism * conservative_loss(values, batch.action, batch.allowed_before)
        return losses.mean(), values

    (loss, values), gradients = jax.value_and_grad(loss_of, has_aux=True)(own.online)
    return LossAndGradients(loss, gradients, values)


def targets_of(loss: Loss, own: QTrainState, other: QTrainState, batch: Batch) -> Float[Array, "batch *each"]:
    """Returns a target for each step, or for each of its actions or quantiles where the loss needs those."""
    match loss:
        case "q_regression":
            return other.online(batch.before)
        case "mc_return":
            return batch.mc_return
        case "sarsa":
            return batch.reward + batch.discount * pick(own.target(batch.after), batch.next_action)
        case "qr":
            next_quantiles = own.target.quantiles(batch.after)
            best = best_action(next_quantiles.mean(axis=1), batch.allowed_after)
            return quantile_targets(
                reward=batch.reward, discount=batch.discount, next_quantiles=next_quantiles, best=best
            )
    # In these names, p takes the policy from the other learner, and v the values.
    chooser = other if loss in ("double_q_p", "double_q_pv") else own
    valuer = other if loss in ("double_q_v", "double_q_pv") else own
    return q_target(
        reward=batch.reward,
        discount=batch.discount,
        next_values=valuer.target(batch.after),
        next_preferences=chooser.online(batch.after),
        allowed=batch.allowed_after,
    )
