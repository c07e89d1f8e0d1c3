"""PPO's losses and updates, for an actor and a critic that share nothing."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, Shaped

from jaxdaw.agents.actor import Actor, output_count
from jaxdaw.agents.protocol import Metrics
from jaxdaw.core.clock import Clock, shared, when
from jaxdaw.core.descent import Descent
from jaxdaw.core.losses import clipped_policy_loss, value_loss
from jaxdaw.core.moments import Mean
from jaxdaw.core.spaces import Spaces
from jaxdaw.core.steps import Cue, select
from jaxdaw.errors import InputError
from jaxdaw.networks.models import Model, build_model, own_rates
from jaxdaw.networks.recurrent import Recurrent, recurrent_mlp, unroll
from jaxdaw.settings.groups import Network
from jaxdaw.settings.memory import NoMemory
from jaxdaw.settings.ppo import PPO

METRICS = ("loss", "policy_loss", "value_loss", "entropy", "approx_kl", "clip_fraction")

# A small last layer makes the first policy nearly uniform.
_ACTOR_OUTPUT_GAIN = 0.01


class Learner(NamedTuple):
    actor: Actor
    critic: Model | Recurrent
    actor_optimiser: optax.OptState
    critic_optimiser: optax.OptState
    pending: Mean | None
    """The actor's gradients since its last step."""
    updates: Int[Array, ""]


class Memories(NamedTuple):
    actor: Any = None
    critic: Any = None


class Samples(NamedTuple):
    """Steps of a rollout, as the policy that collected them saw them. With a memory, time is their first axis."""

    cue: Cue
    action: Shaped[Array, "*batch size"]
    log_prob: Float[Array, "*batch"]
    value: Float[Array, "*batch"]
    advantage: Float[Array, "*batch"]


Minibatch = tuple[Samples, Memories]
"""Samples, and the memories before their first step."""


class Learning:
    def __init__(self, settings: PPO, spaces: Spaces, parts: Mapping[str, Any]) -> None:
        self.settings, self.spaces, self.parts = settings, spaces, parts
        self.actor_descent = Descent.of(settings.actor_optimiser, parts, own_rates(settings.actor))
        self.critic_descent = Descent.of(settings.critic_optimiser, parts, own_rates(settings.critic))
        self.remembers = "memory" in parts or not isinstance(settings.memory, NoMemory)
        if self.remembers and parts.keys() & {"actor", "critic"}:
            raise InputError("A memory goes inside jaxdaw's own actor and critic. Leave out either it or yours.")
        if "memory" in parts:
            settings.check_for_memory()

    def init(self, key: PRNGKeyArray) -> Learner:
        settings, spaces, zero = self.settings, self.spaces, jnp.int32(0)
        actor_key, critic_key = jax.random.split(key)
        model = self._model("actor", output_count(spaces.action), actor_key, _ACTOR_OUTPUT_GAIN)
        actor, critic = Actor(model, spaces.action, settings.initial_std), self._model("critic", 1, critic_key, 1.0)
        accumulates = settings.accumulate > 1 or settings.batch_doublings
        pending = Mean(jax.tree.map(jnp.zeros_like, actor), zero) if accumulates else None
        return Learner(actor, critic, self.actor_descent.init(actor), self.critic_descent.init(critic), pending, zero)

    def _model(self, name: str, outputs: int, key: PRNGKeyArray, gain: float) -> Model | Recurrent:
        shape = getattr(self.settings, name)
        if self.remembers and isinstance(shape, Network):
            return recurrent_mlp(self.spaces, outputs, shape, self.settings, self.parts, key, gain)
        return build_model(self.parts.get(name), self.spaces, outputs, shape, key, gain)

    def round(
        self,
        learner: Learner,
        minibatch: Callable[[Array], Minibatch],
        count: Any,
        *,
        clock: Clock,
        accumulate: Any,
        rate_scale: Any,
    ) -> tuple[Learner, Metrics]:
        """Updates on `count` minibatches. The actor steps on the mean gradient of each `accumulate` of them."""

        def update(index: Array, carry: tuple[Learner, Array, Array]) -> tuple[Learner, Array, Array]:
            (learner, stopped, sums), batch = carry, minibatch(index)
            (loss, metrics), gradients = jax.value_and_grad(self._actor_loss, has_aux=True)(learner.actor, batch, clock)
            moved = self._step_actor(learner, gradients, clock, accumulate, rate_scale)
            if self.settings.target_kl is not None:
                stopped = stopped | (metrics["approx_kl"] > self.settings.target_kl)
                moved = _unless(stopped, learner, moved)
            learner, critic_loss = self._step_critic(moved, batch, clock)
            metrics |= {"loss": loss + critic_loss, "value_loss": critic_loss}
            return learner, stopped, sums + jnp.stack([metrics[name] for name in METRICS])

        learner, _, sums = jax.lax.fori_loop(0, count, update, (learner, jnp.array(False), jnp.zeros(len(METRICS))))
        return learner, dict(zip(METRICS, sums / count, strict=True))

    def _step_actor(self, learner: Learner, gradients: Actor, clock: Clock, accumulate: Any, scale: Any) -> Learner:
        def step(carry: tuple, gradients: Actor) -> tuple:
            return self.actor_descent.step(carry[0], carry[1], gradients, clock, scale)

        carry, pending = (learner.actor, learner.actor_optimiser), learner.pending
        if pending is None:
            actor, optimiser = step(carry, gradients)
        else:
            mean, count = pending.including(gradients)
            due = shared(count) >= accumulate
            actor, optimiser = when(due, lambda carry: step(carry, mean), carry)
            pending = Mean(mean, jnp.where(due, 0, count))
        return learner._replace(actor=actor, actor_optimiser=optimiser, pending=pending)

    def _step_critic(self, learner: Learner, batch: Minibatch, clock: Clock) -> tuple[Learner, Float[Array, ""]]:
        loss, gradients = jax.value_and_grad(self._critic_loss)(learner.critic, batch)
        critic, optimiser = self.critic_descent.step(learner.critic, learner.critic_optimiser, gradients, clock)
        return learner._replace(critic=critic, critic_optimiser=optimiser, updates=learner.updates + 1), loss

    def _actor_loss(self, actor: Actor, minibatch: Minibatch, clock: Clock) -> tuple[Float[Array, ""], Metrics]:
        settings, (batch, memories) = self.settings, minibatch
        distribution = actor.distribution(
            unroll(actor.model, memories.actor, batch.cue)[1], batch.cue.percept.action_mask
        )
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

    def _critic_loss(self, critic: Model | Recurrent, minibatch: Minibatch) -> Float[Array, ""]:
        batch, memories = minibatch
        return self.settings.value_weight * value_loss(
            value=unroll(critic, memories.critic, batch.cue)[1][..., 0],
            old_value=batch.value,
            target=batch.value + batch.advantage,
            clip=self.settings.value_clip,
        )


def _unless(stopped: Bool[Array, ""], before: Learner, after: Learner) -> Learner:
    """Undoes the actor's step once the KL stop has fired. The count of gradients runs on, since seeds share it."""
    pending = before.pending and after.pending and before.pending._replace(size=after.pending.size)
    return select(stopped, before._replace(pending=pending), after)
