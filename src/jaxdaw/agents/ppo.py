"""PPO (Schulman et al. 2017): it collects a rollout, has it assessed, and passes over it in minibatches."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray

from jaxdaw.agents import hindsight
from jaxdaw.agents.actor import ActorPolicy
from jaxdaw.agents.pace import RolloutPace
from jaxdaw.agents.ppo_assessor import Assessment, Assessor
from jaxdaw.agents.ppo_learner import METRICS, Learner, Learning
from jaxdaw.agents.protocol import Metrics, Policy, Status
from jaxdaw.agents.recall import Recall
from jaxdaw.agents.tree_policies import handed_out, tree_outputs
from jaxdaw.core.clock import Clock
from jaxdaw.core.moments import Mean, Normaliser
from jaxdaw.core.outputs import Evidence, Outputs, Tables
from jaxdaw.core.rollouts import Shuffle, phase_at
from jaxdaw.core.spaces import Spaces
from jaxdaw.core.steps import Percept, Transition, blank_transition, select, taught
from jaxdaw.networks.models import working_bytes
from jaxdaw.replay.table import Table
from jaxdaw.settings.ppo import PPO


class PPOState(NamedTuple):
    learner: Learner
    rollout: Table
    assessment: Assessment
    recall: Recall | None
    average: Mean | None
    """Of the actor over the last rounds, or until they begin, the actor itself."""

    @property
    def normaliser(self) -> Normaliser:
        return self.assessment.normaliser


class PPOAgent:
    metrics = METRICS

    def __init__(self, settings: PPO, spaces: Spaces, parts: Mapping[str, Any]) -> None:
        self.settings, self.spaces, self.pace = settings, spaces, RolloutPace(settings)
        self.learning, self.assessor = Learning(settings, spaces, parts), Assessor(settings, spaces)
        self.block_rows = settings.rollout_ticks * settings.envs

    def init(self, key: PRNGKeyArray) -> PPOState:
        settings, learner = self.settings, self.learning.init(key)
        assessment = self.assessor.init(learner)
        return PPOState(
            learner,
            Table.empty(blank_transition(self.spaces), self.block_rows << settings.rollout_doublings),
            assessment,
            ActorPolicy(learner.actor, assessment.normaliser).blank_memory(settings.envs),
            None if settings.averaged_share is None else Mean(learner.actor, jnp.int32(0)),
        )

    def act(self, state: PPOState, percept: Percept, clock: Clock, key: PRNGKeyArray) -> tuple[PPOState, Array]:
        recall, action = ActorPolicy(state.learner.actor, state.normaliser)(state.recall, percept, key)
        return state._replace(recall=recall), action

    def observe(self, state: PPOState, transitions: Transition, clock: Clock) -> PPOState:
        rows = (clock.tick - self.pace.rollout_at(clock).start) * clock.envs + jnp.arange(clock.envs)
        return state._replace(rollout=state.rollout.write(rows, taught(transitions, self.settings.rewards)))

    def learn(self, state: PPOState, clock: Clock, key: PRNGKeyArray) -> tuple[PPOState, Metrics]:
        settings, (start, blocks) = self.settings, self.pace.rollout_at(clock.back(1))
        # Schedules are read at the rollout's start, so that a rate which falls to zero wastes no round.
        opening = clock._replace(tick=start)
        assessment = self.assessor.assess(state.assessment, state.learner, state.rollout, blocks)
        plateau, average = assessment.plateau, state.average
        if plateau is not None:
            period = jnp.maximum(clock.ticks_of(settings.plateau_share), 1)
            due = clock.tick // period > start // period
            plateau = plateau.checked(due, patience=settings.plateau_patience, factor=settings.plateau_factor)

        # With a memory, what is shuffled is each copy's whole block.
        length = settings.rollout_ticks if self.learning.remembers else 1
        shuffle = Shuffle.draw(key, settings.epochs, self.block_rows // length, blocks)
        size = settings.minibatch_steps // length
        learner, metrics = self.learning.round(
            state.learner,
            lambda index: self.assessor.minibatch(assessment, shuffle.rows(index, size)),
            settings.epochs * shuffle.minibatches(size),
            clock=opening,
            accumulate=settings.accumulate << phase_at(opening, settings.batch_doublings),
            rate_scale=1.0 if plateau is None else plateau.rate_scale,
        )
        if average is not None:
            begun = clock.tick > clock.horizon - clock.ticks_of(settings.averaged_share)
            average = select(begun, average.including(learner.actor), Mean(learner.actor, jnp.int32(0)))
        assessment = assessment._replace(plateau=plateau)
        return state._replace(learner=learner, assessment=assessment, average=average), metrics

    def working_bytes(self) -> int:
        models = (self.settings.actor, self.settings.critic)
        return sum(working_bytes(model, self.spaces, self.block_rows) for model in models)

    def updates(self, state: PPOState) -> Int[Array, ""]:
        return state.learner.updates

    def final_policy(self, state: PPOState) -> ActorPolicy:
        return ActorPolicy(state.learner.actor if state.average is None else state.average.value, state.normaliser)

    def policies(self, state: PPOState) -> dict[str, Policy]:
        return handed_out(self.final_policy(state), self.settings.actor)

    def status(self, state: PPOState, clock: Clock) -> Status:
        plateau = state.assessment.plateau
        return Status({} if plateau is None else {"rate_scale": plateau.rate_scale}, {})

    def measurements(self, evidence: Evidence) -> Tables:
        return hindsight.measure(evidence) if self.learning.remembers and self.settings.gradients_through_time else {}

    def outputs(self, evidence: Evidence) -> Outputs:
        return tree_outputs(evidence) | hindsight.outputs(evidence)
