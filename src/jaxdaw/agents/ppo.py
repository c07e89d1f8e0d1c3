"""PPO (Schulman et al. 2017), with an actor and a critic that share nothing."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, Shaped

from jaxdaw.agents.actor import Actor, ActorPolicy, forest_of, output_count
from jaxdaw.agents.protocol import MAIN_POLICY, Metrics, Policy
from jaxdaw.core.clock import Clock, ticks_in
from jaxdaw.core.descent import Descent
from jaxdaw.core.keys import permutations
from jaxdaw.core.losses import clipped_policy_loss, value_loss
from jaxdaw.core.moments import CLIP, Moments, Normaliser
from jaxdaw.core.outputs import Evidence, Outputs
from jaxdaw.core.returns import generalised_advantages, returns_so_far
from jaxdaw.core.spaces import Observation, Spaces
from jaxdaw.core.steps import Percept, Transition, blank_transition, select
from jaxdaw.networks.models import Model, build_model, own_rates
from jaxdaw.networks.trees.svg import as_svg
from jaxdaw.networks.trees.text import as_text
from jaxdaw.replay.table import Table
from jaxdaw.settings.ppo import PPO

# A small last layer makes the first policy nearly uniform.
_ACTOR_OUTPUT_GAIN = 0.01


class Learner(NamedTuple):
    actor: Actor
    critic: Model
    actor_optimiser: optax.OptState
    critic_optimiser: optax.OptState
    updates: Int[Array, ""]


class RewardScale(NamedTuple):
    moments: Moments
    returns: Float[Array, " envs"]


class PPOState(NamedTuple):
    learner: Learner
    normaliser: Normaliser
    reward_scale: RewardScale
    rollout: Table


class Samples(NamedTuple):
    """A rollout, as the policy that collected it saw it."""

    observation: Observation
    action_mask: Bool[Array, "batch choices"] | None
    action: Shaped[Array, "batch size"]
    log_prob: Float[Array, " batch"]
    value: Float[Array, " batch"]
    advantage: Float[Array, " batch"]


class PPOAgent:
    metrics = ("loss", "policy_loss", "value_loss", "entropy", "approx_kl", "clip_fraction")

    def __init__(self, settings: PPO, spaces: Spaces, parts: Mapping[str, Any]) -> None:
        self.settings, self.spaces, self.parts = settings, spaces, parts
        self.actor_descent = Descent.of(settings.actor_optimiser, parts, own_rates(settings.actor))
        self.critic_descent = Descent.of(settings.critic_optimiser, parts, own_rates(settings.critic))
        self.rollout_steps = settings.rollout_ticks * settings.envs

    def init(self, key: PRNGKeyArray) -> PPOState:
        settings, spaces = self.settings, self.spaces
        actor_key, critic_key = jax.random.split(key)
        outputs = output_count(spaces.action)
        model = build_model(self.parts.get("actor"), spaces, outputs, settings.actor, actor_key, _ACTOR_OUTPUT_GAIN)
        actor = Actor(model, spaces.action, settings.initial_std)
        critic = build_model(self.parts.get("critic"), spaces, 1, settings.critic, critic_key)
        return PPOState(
            Learner(actor, critic, self.actor_descent.init(actor), self.critic_descent.init(critic), jnp.int32(0)),
            Normaliser.of(spaces, settings.normalise_observations),
            RewardScale(Moments.empty(), jnp.zeros(settings.envs)),
            Table.empty(blank_transition(spaces), self.rollout_steps),
        )

    def act(self, state: PPOState, percept: Percept, clock: Clock, key: PRNGKeyArray) -> tuple[PPOState, Array]:
        return state, ActorPolicy(state.learner.actor, state.normaliser)(None, percept, key)[1]

    def observe(self, state: PPOState, transitions: Transition, clock: Clock) -> PPOState:
        rows = clock.tick % self.settings.rollout_ticks * self.settings.envs + jnp.arange(self.settings.envs)
        return state._replace(rollout=state.rollout.write(rows, transitions))

    def learn(self, state: PPOState, clock: Clock, key: PRNGKeyArray) -> tuple[PPOState, Metrics]:
        settings = self.settings
        # Schedules are read at the rollout's start, so that a rate which falls to zero wastes no round.
        clock = clock._replace(tick=clock.tick - settings.rollout_ticks)
        rollout: Transition = state.rollout.read()
        reward_scale, samples = self.assess(state, rollout)
        table = Table.of(samples)
        order = permutations(key, settings.epochs, self.rollout_steps)

        def update(carry: tuple[Learner, Array], rows: Array) -> tuple[tuple[Learner, Array], Metrics]:
            learner, stopped, metrics = self.update(*carry, table.read(rows), clock)
            return (learner, stopped), metrics

        (learner, _), metrics = jax.lax.scan(
            update,
            (state.learner, jnp.array(False)),
            order.reshape(settings.epochs * settings.minibatches, -1),
        )
        # The statistics move only now, so that learning saw the observations just as acting did.
        normaliser = state.normaliser.including(rollout.before.observation)
        return PPOState(learner, normaliser, reward_scale, state.rollout), jax.tree.map(jnp.mean, metrics)

    def assess(self, state: PPOState, rollout: Transition) -> tuple[RewardScale, Samples]:
        """Scores a whole rollout at once, which is cheaper than tick by tick while acting."""
        settings, learner, scale = self.settings, state.learner, state.reward_scale

        def by_tick(flat: Array) -> Array:
            return flat.reshape(settings.rollout_ticks, settings.envs)

        rewards, first = by_tick(rollout.after.reward), by_tick(rollout.before.first)
        if settings.normalise_rewards:
            returns = returns_so_far(carried=scale.returns, rewards=rewards, first=first, gamma=settings.gamma)
            scale = RewardScale(scale.moments.including(returns.ravel()), returns[-1])
            rewards = jnp.clip(rewards / scale.moments.std, -CLIP, CLIP)

        observation, mask = state.normaliser(rollout.before.observation), rollout.before.action_mask
        values = learner.critic(observation)[:, 0]
        advantages = generalised_advantages(
            rewards=rewards,
            values=by_tick(values),
            next_values=by_tick(learner.critic(state.normaliser(rollout.after.observation))),
            terminated=by_tick(rollout.terminated),
            first=first,
            gamma=settings.gamma,
            gae_lambda=settings.gae_lambda,
        )
        log_prob = learner.actor(observation, mask).log_prob(rollout.action)
        return scale, Samples(observation, mask, rollout.action, log_prob, values, advantages.ravel())

    def update(
        self, learner: Learner, stopped: Bool[Array, ""], batch: Samples, clock: Clock
    ) -> tuple[Learner, Bool[Array, ""], Metrics]:
        """One step of each optimiser. The actor's is dropped once the KL stop has fired in this round."""
        settings = self.settings
        (actor_loss, metrics), gradients = jax.value_and_grad(self._actor_loss, has_aux=True)(
            learner.actor, batch, clock
        )
        actor, actor_optimiser = self.actor_descent.step(learner.actor, learner.actor_optimiser, gradients, clock)
        if settings.target_kl is not None:
            stopped = stopped | (metrics["approx_kl"] > settings.target_kl)
            actor, actor_optimiser = select(stopped, (learner.actor, learner.actor_optimiser), (actor, actor_optimiser))

        critic_loss, gradients = jax.value_and_grad(self._critic_loss)(learner.critic, batch)
        critic, critic_optimiser = self.critic_descent.step(learner.critic, learner.critic_optimiser, gradients, clock)
        learner = Learner(actor, critic, actor_optimiser, critic_optimiser, learner.updates + 1)
        return learner, stopped, metrics | {"loss": actor_loss + critic_loss, "value_loss": critic_loss}

    def _actor_loss(self, actor: Actor, batch: Samples, clock: Clock) -> tuple[Float[Array, ""], Metrics]:
        settings = self.settings
        distribution = actor(batch.observation, batch.action_mask)
        log_ratio = distribution.log_prob(batch.action) - batch.log_prob
        ratio, advantage = jnp.exp(log_ratio), batch.advantage
        if settings.normalise_advantages:
            advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
        metrics = {
            "policy_loss": clipped_policy_loss(ratio=ratio, advantage=advantage, clip=settings.clip),
            "entropy": distribution.entropy().mean(),
            "approx_kl": (ratio - 1 - log_ratio).mean(),
            "clip_fraction": (jnp.abs(ratio - 1) > settings.clip).mean(),
        }
        bonus = settings.entropy_bonus * clock.ramp(1.0, settings.final_entropy_share)
        return metrics["policy_loss"] - bonus * metrics["entropy"], metrics

    def _critic_loss(self, critic: Model, batch: Samples) -> Float[Array, ""]:
        return value_loss(
            value=critic(batch.observation)[:, 0],
            old_value=batch.value,
            target=batch.value + batch.advantage,
            clip=self.settings.value_clip,
        )

    def warmup_ticks(self) -> int:
        return 0

    def learns_at(self, tick: Int[Array, ""]) -> Bool[Array, ""]:
        return tick % self.settings.rollout_ticks == 0

    def restarts_at(self, tick: Int[Array, ""]) -> bool:
        return False

    def budget(self, ticks: int) -> tuple[int, int]:
        settings = self.settings
        rounds = ticks_in(ticks, settings.rollout_ticks)
        return rounds * settings.rollout_ticks, rounds * settings.epochs * settings.minibatches

    def updates(self, state: PPOState) -> Int[Array, ""]:
        return state.learner.updates

    def policies(self, state: PPOState) -> dict[str, Policy]:
        return {MAIN_POLICY: ActorPolicy(state.learner.actor, state.normaliser).deployed()}

    def outputs(self, evidence: Evidence) -> Outputs:
        forest = forest_of(evidence.policy, self.spaces)
        if forest is None:
            return {}
        return {"tree_nodes": forest.nodes, "tree.txt": as_text(forest), "tree.svg": as_svg(forest)}
