"""PPO's losses, and the passes over a rollout's samples that lower them."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxdaw.agents.common.protocol import Metrics
from jaxdaw.agents.ppo import accumulation, recurrence, splits
from jaxdaw.agents.ppo.networks import Networks
from jaxdaw.agents.ppo.recurrence import Memories
from jaxdaw.agents.ppo.state import Critic, PPOState, PPOTrainState, Samples
from jaxdaw.core.clock import Clock
from jaxdaw.core.optimiser import OptimiserState, ScheduledOptimiser
from jaxdaw.core.rollouts import Shuffle
from jaxdaw.core.steps import select
from jaxdaw.policies.actor import Actor
from jaxdaw.settings.ppo import PPO

PerSample = Float[Array, "*batch"]

METRICS = ("loss", "policy_loss", "value_loss", "entropy", "approx_kl", "clip_fraction")
# An advantage of more standard deviations than this widens its own clip in proportion.
_USUAL_ADVANTAGE = 3


def clipped_policy_loss(*, ratio: PerSample, advantage: PerSample, clip: Any) -> Float[Array, ""]:
    """Returns the clipped surrogate objective, negated so that it can be minimised."""
    unclipped = ratio * advantage
    clipped = jnp.clip(ratio, 1 - clip, 1 + clip) * advantage
    return -jnp.minimum(unclipped, clipped).mean()


def value_loss(*, value: PerSample, old_value: PerSample, target: PerSample, clip: float | None) -> Float[Array, ""]:
    """Returns half the mean squared error. With `clip`, moving further than that from `old_value` gains nothing."""
    error = (value - target) ** 2
    if clip is not None:
        clipped_value = old_value + jnp.clip(value - old_value, -clip, clip)
        error = jnp.maximum(error, (clipped_value - target) ** 2)
    return error.mean() / 2


class Updater:
    """Trains the actor and the critic, each of which has its own optimiser."""

    def __init__(self, settings: PPO, networks: Networks, parts: Mapping[str, Any]) -> None:
        self.settings = settings
        self.networks = networks
        self.actor_optimiser = ScheduledOptimiser.of(settings.actor_optimiser, parts, settings.actor)
        self.critic_optimiser = ScheduledOptimiser.of(settings.critic_optimiser, parts, settings.critic)
        self.checks_splits = "actor" not in parts and getattr(settings.actor, "split_kl", None) is not None

    def init(self, actor: Actor, critic: Critic) -> PPOTrainState:
        return PPOTrainState(
            actor=actor,
            critic=critic,
            actor_optimiser=self.actor_optimiser.init(actor),
            critic_optimiser=self.critic_optimiser.init(critic),
            pending=accumulation.init(actor, self.settings),
            updates=jnp.int32(0),
        )

    def run_epochs(
        self, state: PPOState, blocks: Any, clock: Clock, key: PRNGKeyArray
    ) -> tuple[PPOTrainState, Metrics]:
        """Passes over the shuffled samples `epochs` times, with one update for each minibatch."""
        settings = self.settings
        # Without a memory single steps are shuffled, and with one each copy's whole block.
        sequence_steps = settings.rollout_ticks if self.networks.recurrent else 1
        shuffle = Shuffle.sample(key, settings.epochs, settings.rollout_ticks * settings.envs // sequence_steps, blocks)
        size = settings.minibatch_steps // sequence_steps

        def learn_from_minibatch(index: Int[Array, ""], carry: tuple) -> tuple[PPOTrainState, Array, Array]:
            learner, stopped, sums = carry
            learner, stopped, metrics = self._update(state, learner, stopped, shuffle.rows(index, size), clock)
            return learner, stopped, sums + jnp.stack([metrics[name] for name in METRICS])

        count = settings.epochs * shuffle.minibatches(size)
        sums = jnp.zeros(len(METRICS))
        learner, _, sums = jax.lax.fori_loop(0, count, learn_from_minibatch, (state.learner, jnp.array(False), sums))
        return learner, dict(zip(METRICS, sums / count, strict=True))

    def _update(
        self, state: PPOState, old: PPOTrainState, stopped: Bool[Array, ""], rows: Int[Array, " size"], clock: Clock
    ) -> tuple[PPOTrainState, Bool[Array, ""], Metrics]:
        """Steps the actor and the critic on one minibatch. The actor is `stopped` once it has passed `target_kl`."""
        batch, memories = self._minibatch(state, rows)
        actor = splits.with_features_of(state.learner.actor, old.actor) if self.checks_splits else old.actor
        gradients, metrics = jax.grad(self._loss, has_aux=True)((actor, old.critic), batch, memories, state, clock)
        actor_gradients, critic_gradients = gradients

        new = self._step_actor(old, actor_gradients, clock, _rate_scale(state))
        if self.settings.target_kl is not None:
            stopped = stopped | (metrics["approx_kl"] > self.settings.target_kl)
            new = _undo_actor_step(stopped, old, new)

        critic, optimiser = self.critic_optimiser.step(new.critic, new.critic_optimiser, critic_gradients, clock)
        return new._replace(critic=critic, critic_optimiser=optimiser, updates=new.updates + 1), stopped, metrics

    def _loss(
        self, networks: tuple[Actor, Critic], batch: Samples, memories: Memories, state: PPOState, clock: Clock
    ) -> tuple[Float[Array, ""], Metrics]:
        """Returns the clipped policy loss, less a bonus for entropy, plus the critic's loss."""
        settings = self.settings
        actor, critic = networks
        outputs, values = self.networks.outputs_and_values(actor, critic, batch.inputs, memories)

        distribution = actor.distribution(outputs, batch.inputs.percept.action_mask)
        log_ratio = distribution.log_prob(batch.action) - batch.log_prob
        ratio = jnp.exp(log_ratio)
        advantages, clip = self._advantages_and_clip(state, batch.advantage)
        policy_loss = clipped_policy_loss(ratio=ratio, advantage=advantages, clip=clip)
        entropy = distribution.entropy().mean()
        approx_kl = (ratio - 1 - log_ratio).mean()
        clip_fraction = (jnp.abs(ratio - 1) > clip).mean()
        entropy_bonus = settings.entropy_bonus * clock.ramp(1.0, settings.final_entropy_share)
        actor_loss = policy_loss - entropy_bonus * entropy

        returns = batch.value + batch.advantage
        error = value_loss(value=values[..., 0], old_value=batch.value, target=returns, clip=settings.value_clip)
        critic_loss = settings.value_weight * error

        loss = actor_loss + critic_loss
        return loss, {
            "loss": loss,
            "policy_loss": policy_loss,
            "value_loss": critic_loss,
            "entropy": entropy,
            "approx_kl": approx_kl,
            "clip_fraction": clip_fraction,
        }

    def _advantages_and_clip(self, state: PPOState, advantages: PerSample) -> tuple[PerSample, Any]:
        """Returns a minibatch's advantages as the actor's loss takes them, and how far each ratio may move from 1."""
        clip = self.settings.clip
        if self.settings.normalise_advantages:
            return (advantages - advantages.mean()) / (advantages.std() + 1e-8), clip
        if state.advantages is None:
            return advantages, clip
        # Advantages that are all alike have no spread to be divided by.
        advantages = advantages / jnp.maximum(state.advantages.std, jnp.abs(state.advantages.mean))
        # Under one clip for all, a disaster would move the policy no further than a small loss does.
        return advantages, clip * jnp.maximum(1, jnp.abs(advantages) / _USUAL_ADVANTAGE)

    def _minibatch(self, state: PPOState, rows: Int[Array, " size"]) -> tuple[Samples, Memories]:
        """Returns the samples in `rows`. With a memory these are sequences, which come with the memories before."""
        if state.learner_carry is None:
            return state.samples.read(rows), Memories()
        steps = recurrence.rows_of_sequences(rows, self.settings)
        return state.samples.read(steps), state.learner_carry.starts.read(rows)

    def _step_actor(self, learner: PPOTrainState, gradients: Actor, clock: Clock, rate_scale: Any) -> PPOTrainState:
        """Steps the actor at once or, if gradients accumulate, when there are enough of them."""

        def step(current: tuple[Actor, OptimiserState], gradients: Actor) -> tuple[Actor, OptimiserState]:
            actor, optimiser = current
            return self.actor_optimiser.step(actor, optimiser, gradients, clock, rate_scale)

        current = (learner.actor, learner.actor_optimiser)
        pending = learner.pending
        if pending is None:
            current = step(current, gradients)
        else:
            current, pending = accumulation.step_if_due(
                step, current, pending.including(gradients), self.settings, clock
            )
        actor, optimiser = current
        return learner._replace(actor=actor, actor_optimiser=optimiser, pending=pending)


def _rate_scale(state: PPOState) -> Float[Array, ""] | float:
    """Returns the factor by which plateaus have lowered the actor's learning rate."""
    return 1.0 if state.plateau is None else state.plateau.rate_scale


def _undo_actor_step(undo: Bool[Array, ""], old: PPOTrainState, new: PPOTrainState) -> PPOTrainState:
    if old.pending is not None and new.pending is not None:
        # The count of accumulated gradients runs on, since all seeds share it.
        old = old._replace(pending=old.pending._replace(size=new.pending.size))
    return select(undo, old, new)
