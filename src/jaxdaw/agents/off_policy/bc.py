"""Behaviour cloning trains an actor to make a dataset's actions as likely as it can."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from jaxtyping import Array, Float, PRNGKeyArray

from jaxdaw.agents.common.mode import FROM_SCRATCH, RunMode
from jaxdaw.agents.common.protocol import Metrics
from jaxdaw.agents.off_policy.agent import OffPolicyAgent
from jaxdaw.agents.off_policy.train_state import TrainState
from jaxdaw.core.clock import Clock
from jaxdaw.core.normalisation import Normaliser
from jaxdaw.core.optimiser import ScheduledOptimiser
from jaxdaw.core.reward_units import RewardNormaliser
from jaxdaw.core.spaces import Spaces
from jaxdaw.errors import InputError
from jaxdaw.networks.by_name import by_name
from jaxdaw.networks.encoder import flat_width
from jaxdaw.networks.models import build_model
from jaxdaw.policies.actor import Actor, ActorPolicy
from jaxdaw.replay.buffer import NStepTransition
from jaxdaw.settings.off_policy import BC, IQL

_INITIAL_STD = 0.5
_LEAST_LOG_STD = -3.0


class BCState(NamedTuple):
    actor: TrainState


class BCLearner:
    metrics = ("loss",)

    def __init__(self, settings: BC | IQL, spaces: Spaces, parts: Mapping[str, Any]) -> None:
        self.settings = settings
        self.spaces = spaces
        self.parts = parts
        self.optimiser = ScheduledOptimiser.of(settings.optimiser, parts)

    def init(self, key: PRNGKeyArray) -> BCState:
        spaces = self.spaces
        factory = self.parts.get("actor")
        model = build_model(factory, spaces, flat_width(spaces.action), self.settings.actor, key, output_gain=0.01)
        if factory is None:
            model = by_name(model, spaces)
        actor = Actor(model, spaces.action, _INITIAL_STD)
        return BCState(TrainState.of(actor, self.optimiser))

    def update(
        self, state: BCState, batch: NStepTransition, clock: Clock, key: PRNGKeyArray
    ) -> tuple[BCState, Metrics]:
        actor, loss = self.clone(state.actor, batch, weights=1.0, clock=clock)
        return BCState(actor), {"loss": loss}

    def clone(
        self, actor: TrainState, batch: NStepTransition, weights: Float[Array, " batch"] | float, clock: Clock
    ) -> tuple[TrainState, Float[Array, ""]]:
        """Makes one step towards a higher weighted log-likelihood of the batch's actions."""

        def loss_of(actor: Any) -> tuple[Array, None]:
            distribution = actor.distribution(actor.model(batch.before.observation), batch.before.action_mask)
            if actor.log_std is not None:
                # A dataset with no noise would drive the spread to zero, and the gradients up without end.
                distribution = distribution._replace(log_std=actor.log_std.clip(_LEAST_LOG_STD))
            return -(weights * distribution.log_prob(batch.action)).mean(), None

        actor, loss, _ = actor.gradient_step(loss_of, self.optimiser, clock)
        return actor, loss

    def policy(self, state: Any, normaliser: Normaliser, rewards: RewardNormaliser) -> ActorPolicy:
        return ActorPolicy(state.actor.weights, normaliser)

    def start_from(self, state: BCState, source: BCState) -> BCState:
        return BCState(state.actor.starting_from(source.actor))


def bc(settings: BC, spaces: Spaces, parts: Mapping[str, Any], mode: RunMode = FROM_SCRATCH) -> OffPolicyAgent:
    if not mode.offline:
        raise InputError("bc copies a log, so it needs --data. To go on from its policy by playing, train iql from it.")
    return OffPolicyAgent(BCLearner(settings, spaces, parts), settings, spaces, mode)
