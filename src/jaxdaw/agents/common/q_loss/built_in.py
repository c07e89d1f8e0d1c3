"""The built-in Q-losses: DQN's, quantile regression, CQL's, and those of Tandem DQN (Ostrovski et al. 2021)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp

from jaxdaw.agents.common.q_loss.protocol import Losses, PerStep, QBatch, QFunction, QLoss
from jaxdaw.core.losses import clipped_squares, conservative_loss, error_loss, quantile_loss, unbiased_quantile_loss


def q_learning(online: QFunction, target: QFunction, batch: QBatch) -> PerStep:
    return batch.returns(target(batch.after, target.best(batch.after)))


def double_q(online: QFunction, target: QFunction, batch: QBatch) -> PerStep:
    """The online network picks the next action, and the target network values it (van Hasselt et al. 2016)."""
    return batch.returns(target(batch.after, online.best(batch.after)))


def sarsa(online: QFunction, target: QFunction, batch: QBatch) -> PerStep:
    return batch.returns(target(batch.after, batch.next_action))


# In these names, v takes the values from the other learner, and p the policy.
_TANDEM_TARGETS = {
    "double_q": double_q,
    "double_q_v": lambda online, target, batch: double_q(online, batch.other.target, batch),
    "double_q_p": lambda online, target, batch: double_q(batch.other.online, target, batch),
    "double_q_pv": lambda online, target, batch: double_q(batch.other.online, batch.other.target, batch),
    "sarsa": sarsa,
}


@dataclass(frozen=True)
class Regression:
    """Fits the value of the action taken to a target, by the `distance` from values to targets."""

    targets: Callable[[QFunction, QFunction, QBatch], PerStep]
    distance: Callable[[PerStep, PerStep], PerStep]

    def __call__(self, online: QFunction, target: QFunction, batch: QBatch) -> Losses:
        values = online(batch.before, batch.action)
        targets = self.targets(online, target, batch)
        return Losses(self.distance(values, targets), priorities=targets - values)


@dataclass(frozen=True)
class QuantileRegression:
    """Fits the quantiles of the return of the action taken (Dabney et al. 2018)."""

    double: bool
    unbiased_mean: bool

    def __call__(self, online: QFunction, target: QFunction, batch: QBatch) -> Losses:
        chooser = online if self.double else target
        targets = batch.returns(target.outputs(batch.after, chooser.best(batch.after)))
        quantiles = online.outputs(batch.before, batch.action)
        distance = unbiased_quantile_loss if self.unbiased_mean else quantile_loss
        return Losses(distance(quantiles=quantiles, targets=targets))


@dataclass(frozen=True)
class Conservative:
    """Adds to a regression a penalty that lowers the values of the actions not taken (Kumar et al. 2020)."""

    regression: Regression
    conservatism: float

    def __call__(self, online: QFunction, target: QFunction, batch: QBatch) -> Losses:
        losses = self.regression(online, target, batch)
        gaps = conservative_loss(online(batch.before), batch.action, batch.before.allowed)
        return losses._replace(penalties=self.conservatism * gaps)


def q_regression(online: QFunction, target: QFunction, batch: QBatch) -> Losses:
    """Copies the other learner's values of all the actions. It predicts no rewards, so it is all penalty."""
    distances = error_loss("squared", batch.other.online(batch.before) - online(batch.before))
    return Losses(jnp.zeros_like(batch.reward), penalties=distances.mean(axis=1))


def built_in_loss(learner: Any, *, double: bool) -> QLoss:
    """Returns the loss that a learner's settings name. `double` is for those whose names leave that open."""

    def by_error(kind: str) -> Callable[[PerStep, PerStep], PerStep]:
        return lambda values, targets: error_loss(kind, targets - values)

    def clipped(values: PerStep, targets: PerStep) -> PerStep:
        return clipped_squares(targets - values, learner.error_clip)

    match kind := learner.loss.kind:
        case "squared" | "huber" | "l1":
            return Regression(double_q if double else q_learning, by_error(kind))
        case "qr":
            return QuantileRegression(double, learner.unbiased_mean)
        case "q_regression":
            return q_regression
        case "mc_return":
            return Regression(lambda online, target, batch: batch.mc_return, by_error("squared"))
        case "cql":
            return Conservative(Regression(double_q, clipped), learner.conservatism)
        case _:
            return Regression(_TANDEM_TARGETS[kind], clipped)
