"""Gives each learner's loss its batch, with what only Tandem DQN has. No gradient crosses between the learners."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxdaw.agents.common.protocol import Metrics
from jaxdaw.agents.common.q_learning import QTrainState
from jaxdaw.agents.common.q_loss.batches import batch_of
from jaxdaw.agents.common.q_loss.objective import Differentiated, Objective, q_function
from jaxdaw.agents.common.q_loss.protocol import Actions, Partner, PerStep, QBatch
from jaxdaw.agents.common.weight_prior import WeightPrior
from jaxdaw.agents.tandem.forks import Pair
from jaxdaw.core.clock import Clock
from jaxdaw.core.losses import best_action, pick
from jaxdaw.core.normalisation import Normaliser
from jaxdaw.core.reward_units import RewardUnits
from jaxdaw.core.spaces import Spaces
from jaxdaw.errors import InputError
from jaxdaw.policies.q_policy import JointActions
from jaxdaw.replay.episodes import Experience
from jaxdaw.settings.tandem import Tandem, loss_part


class Lesson(NamedTuple):
    """One learner's batch, and what its loss made of it."""

    batch: QBatch
    result: Differentiated

    def metrics(self, role: str, units: RewardUnits) -> Metrics:
        """Returns the loss, the values, and their errors against the returns that really followed."""
        values = units.unit * pick(self.result.values, self.batch.action)
        errors = units.unit * self.batch.mc_return - values
        return {
            f"loss_{role}": self.result.loss,
            f"mc_error_{role}": errors.mean(),
            f"mc_error_abs_{role}": jnp.abs(errors).mean(),
            f"q_value_{role}": values.mean(),
            **self.result.metrics,
        }


class TandemLosses:
    """The objectives of the active and the passive learner."""

    def __init__(self, settings: Tandem, actions: JointActions, parts: Mapping[str, Any], prior: WeightPrior) -> None:
        def objective(role: str) -> Objective:
            learner = getattr(settings, role)
            given = parts.get(loss_part(role, parts))
            # In the paper's quantile regression, the target network picks the next action.
            return Objective(learner, given, prior, double=learner.loss.kind != "qr", name=f"loss_{role}")

        self.active = objective("active")
        self.passive = objective("passive")
        self.settings = settings
        self.actions = actions

    def check_fork(self) -> None:
        """A fork copies one network into the other, so the two losses must read their outputs alike."""
        active = self.active.loss
        passive = self.passive.loss
        take_means = active.own_values is None and passive.own_values is None
        values_agree = take_means or type(active.function) is type(passive.function)
        if active.outputs != passive.outputs or not values_agree:
            raise InputError(
                f"fork.kind is {self.settings.fork.kind}, which copies the active network, so both losses must have "
                f"the same `outputs` (here {active.outputs} and {passive.outputs}) and the same `values`."
            )

    def lesson(
        self, role: str, pair: Pair, sample: Experience, normaliser: Normaliser, clock: Clock, key: PRNGKeyArray
    ) -> Lesson:
        """Differentiates the loss of the learner that has this `role`."""
        partners = {"active": _partner(self.passive, pair.passive), "passive": _partner(self.active, pair.active)}
        batch = batch_of(sample.transition.normalised(normaliser), self.actions, clock, key)
        # No action follows a time limit, so the active learner is asked what it would do.
        greedy = q_function(pair.active.online, self.active.values).best(batch.after)
        next_action = jnp.where(sample.has_next_action, self.actions.index(sample.next_action), greedy)
        batch = self._completed(batch, partners[role], sample.mc_return, next_action)
        return Lesson(batch, getattr(self, role).differentiate(getattr(pair, role), batch, clock))

    def disagreement(self, active: Lesson) -> Float[Array, ""]:
        """Returns the share of the active learner's batch on which the two learners prefer different actions."""
        before = active.batch.before
        return (best_action(active.result.values, before.allowed) != active.batch.other.online.best(before)).mean()

    def metric_names(self, spaces: Spaces) -> list[str]:
        def names(own: Objective, other: Objective) -> list[str]:
            partner = Partner(other.blank_q_function(), other.blank_q_function())
            return own.metric_names(spaces, lambda batch: self._completed(batch, partner, batch.reward, batch.action))

        return names(self.active, self.passive) + names(self.passive, self.active)

    def _completed(self, batch: QBatch, other: Partner, mc_return: PerStep, next_action: Actions) -> QBatch:
        extras = {"other": other, "mc_return": mc_return}
        if self.settings.n_step == 1:
            extras["next_action"] = next_action
        return dataclasses.replace(batch, _of_tandem=extras)


def _partner(objective: Objective, learner: QTrainState) -> Partner:
    return Partner(q_function(learner.online, objective.values), q_function(learner.target, objective.values))
