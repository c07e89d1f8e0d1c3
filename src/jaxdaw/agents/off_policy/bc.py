"""Behaviour cloning: the actor that makes the logged actions most likely."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from jaxtyping import Array, Float, PRNGKeyArray

from jaxdaw.agents.common.mode import FROM_SCRATCH, RunMode
from jaxdaw.agents.common.protocol import Metrics
from jaxdaw.agents.off_policy.agent import OffPolicyAgent
from jaxdaw.agents.off_policy.descent import Trained
from jaxdaw.core.clock import Clock
from jaxdaw.core.normalisation import Normaliser
from jaxdaw.core.optimiser import ScheduledOptimiser
from jaxdaw.core.spaces import Spaces
from jaxdaw.errors import InputError
from jaxdaw.networks.by_name import by_name
from jaxdaw.networks.encoder import flat_width
from jaxdaw.networks.models import build_model
from jaxdaw.policies.actor import Actor, ActorPolicy
from jaxdaw.replay.buffer import NStepTransition
from jaxdaw.settings.off_policy import BC, IQL

_FIRST_STD, _LEAST_LOG_STD = 0.5, -3.0


class BCState(NamedTuple):
    actor: Trained


class BCLearner:
    metrics = ("loss",)

    def __init__(self, settings: BC | IQL, spaces: Spaces, parts: Mapping[str, Any]) -> None:
        self.settings, self.spaces, self.parts = settings, spaces, parts
        self.optimiser = ScheduledOptimiser.of(settings.optimiser, parts)

    def init(self, key: PRNGKeyArray) -> BCState:
        spaces, own = self.spaces, self.parts.get("actor")
        model = build_model(own, spaces, flat_width(spaces.action), self.settings.actor, key, 0.01)
        actor = Actor(model if own else by_name(model, spaces), spaces.action, _FIRST_STD)
        return BCState(Trained.of(actor, self.optimiser))

    def update(
        self, state: BCState, batch: NStepTransition, clock: Clock, key: PRNGKeyArray
    ) -> tuple[BCState, Metrics]:
        actor, loss = self.clone(state.actor, batch, 1.0, clock)
        return BCState(actor), {"loss": loss}

    def clone(
        self, actor: Trained, batch: NStepTransition, weights: Float[Array, " batch"] | float, clock: Clock
    ) -> tuple[Trained, Float[Array, ""]]:
        def loss_of(actor: Any) -> tuple[Array, None]:
            distribution = actor.distribution(actor.model(batch.before.observation), batch.before.action_mask)
            if actor.log_std is not None:
                # A log with no noise would otherwise drive the spread to zero, and the gradients up without end.
                distribution = distribution._replace(log_std=actor.log_std.clip(_LEAST_LOG_STD))
            return -(weights * distribution.log_prob(batch.action)).mean(), None

        return actor.descending(loss_of, self.optimiser, clock)[:2]

    def policy(self, state: Any, normaliser: Normaliser) -> ActorPolicy:
        return ActorPolicy(state.actor.weights, normaliser)

    def start_from(self, state: BCState, source: BCState) -> BCState:
        return BCState(state.actor.starting_from(source.actor))


def bc(settings: BC, spaces: Spaces, parts: Mapping[str, Any], mode: RunMode = FROM_SCRATCH) -> OffPolicyAgent:
    if not mode.offline:
        raise InputError("bc copies a log, so it needs --data. To go on from its policy by playing, train iql from it.")
    return OffPolicyAgent(BCLearner(settings, spaces, parts), settings, spaces, mode)
