"""PPO (Schulman et al. 2017): collect a rollout, compute its advantages, and pass over it in minibatches.

The actor and the critic each have an optimiser, and a shared trunk is the actor's.
A rollout is a number of blocks of one size, so that it can grow.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, Shaped

from jaxdaw.agents.common.fine_tuning import OBSERVATION_SCALE, is_among
from jaxdaw.agents.common.hooks import Status, unscaled_rewards
from jaxdaw.agents.common.pace import RolloutPace
from jaxdaw.agents.common.protocol import Metrics
from jaxdaw.agents.diagnostics import gradients_through_time
from jaxdaw.agents.diagnostics.trees import tree_outputs
from jaxdaw.core.clock import Clock, shared, when
from jaxdaw.core.normalisation import Mean, Normaliser, RewardScale
from jaxdaw.core.optimiser import OptimiserState, ScheduledOptimiser
from jaxdaw.core.outputs import EvalContext, Outputs, Tables
from jaxdaw.core.plateau import Plateau
from jaxdaw.core.returns import generalised_advantages, td_errors
from jaxdaw.core.rollouts import Shuffle, phase_at
from jaxdaw.core.spaces import Spaces
from jaxdaw.core.steps import Percept, RecurrentInput, Transition, blank_transition, preprocess_transition, select
from jaxdaw.errors import InputError
from jaxdaw.networks.encoder import flat_width
from jaxdaw.networks.layers import Dense
from jaxdaw.networks.models import Feedforward, Model, build_model, working_bytes
from jaxdaw.networks.recurrent import Recurrent, recurrent_mlp, unroll
from jaxdaw.policies.actor import Actor, ActorPolicy, named_policies
from jaxdaw.policies.protocol import Policy
from jaxdaw.policies.recurrent import ActorCarry, normalised
from jaxdaw.replay.table import Table
from jaxdaw.settings.groups import Network
from jaxdaw.settings.memory import NoMemory, working_floats
from jaxdaw.settings.ppo import PPO

PerSample = Float[Array, "*batch"]

# A small last layer makes the first policy nearly uniform.
_ACTOR_OUTPUT_GAIN = 0.01


class PPOTrainState(NamedTuple):
    actor: Actor
    critic: Model | Recurrent
    actor_optimiser: OptimiserState
    critic_optimiser: OptimiserState
    pending: Mean | None
    """The actor's gradients since its last step."""
    updates: Int[Array, ""]


class Samples(NamedTuple):
    """Steps of a rollout, as the policy that collected them saw them. With a memory, time is their first axis."""

    inputs: RecurrentInput
    action: Shaped[Array, "*batch size"]
    log_prob: Float[Array, "*batch"]
    value: Float[Array, "*batch"]
    advantage: Float[Array, "*batch"]


class Memories(NamedTuple):
    actor: Any = None
    critic: Any = None


class LearnerCarry(NamedTuple):
    """What networks with a memory carry from one block to the next."""

    memories: Memories
    action: Array
    starts: Table
    """The memories at the start of each block, for each copy."""


class PPOState(NamedTuple):
    learner: PPOTrainState
    rollout: Table
    samples: Table
    normaliser: Normaliser
    """It moves only after a rollout is used, so that learning sees observations just as acting did."""
    reward_scale: RewardScale
    plateau: Plateau | None
    actor_carry: ActorCarry | None
    learner_carry: LearnerCarry | None
    average: Mean | None
    """Of the actor over the last rounds, or until they begin, the actor itself."""


def clipped_policy_loss(*, ratio: PerSample, advantage: PerSample, clip: float) -> Float[Array, ""]:
    """The clipped surrogate objective, negated."""
    return -jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - clip, 1 + clip) * advantage).mean()


def value_loss(*, value: PerSample, old_value: PerSample, target: PerSample, clip: float | None) -> Float[Array, ""]:
    """Half the mean squared error. With `clip`, moving further than that from `old_value` gains nothing."""
    error = (value - target) ** 2
    if clip is not None:
        error = jnp.maximum(error, (old_value + jnp.clip(value - old_value, -clip, clip) - target) ** 2)
    return error.mean() / 2


class PPOAgent:
    metrics = ("loss", "policy_loss", "value_loss", "entropy", "approx_kl", "clip_fraction")

    def __init__(self, settings: PPO, spaces: Spaces, parts: Mapping[str, Any]) -> None:
        self.settings, self.spaces, self.parts, self.pace = settings, spaces, parts, RolloutPace(settings)
        self.actor_optimiser = ScheduledOptimiser.of(settings.actor_optimiser, parts, settings.actor)
        self.critic_optimiser = ScheduledOptimiser.of(settings.critic_optimiser, parts, settings.critic)
        self.block_rows = settings.rollout_ticks * settings.envs
        self.recurrent = "memory" in parts or not isinstance(settings.memory, NoMemory)
        if self.recurrent and parts.keys() & {"actor", "critic"}:
            raise InputError("A memory goes inside jaxdaw's own actor and critic. Leave out either it or yours.")
        self.shares_trunk = settings.can_share_trunk(parts) and settings.shared_trunk
        if "memory" in parts:
            settings.check_for_memory()

    def act(self, state: PPOState, percept: Percept, clock: Clock, key: PRNGKeyArray) -> tuple[PPOState, Array]:
        carry, action = ActorPolicy(state.learner.actor, state.normaliser)(state.actor_carry, percept, key)
        return state._replace(actor_carry=carry), action

    def observe(self, state: PPOState, transitions: Transition, clock: Clock) -> PPOState:
        rows = (clock.tick - self.pace.rollout_at(clock).start) * clock.envs + jnp.arange(clock.envs)
        transitions = preprocess_transition(transitions, self.settings.rewards)
        return state._replace(rollout=state.rollout.write(rows, transitions))

    def learn(self, state: PPOState, clock: Clock, key: PRNGKeyArray) -> tuple[PPOState, Metrics]:
        settings, (start, blocks) = self.settings, self.pace.rollout_at(clock.back(1))
        state = self.compute_advantages(state, blocks)
        if state.plateau is not None:
            period = jnp.maximum(clock.ticks_of(settings.plateau_share), 1)
            due = clock.tick // period > start // period
            plateau = state.plateau.checked(due, patience=settings.plateau_patience, factor=settings.plateau_factor)
            state = state._replace(plateau=plateau)
        # Schedules are read at the rollout's start, so that a rate which falls to zero wastes no round.
        learner, metrics = self._run_epochs(state, blocks, clock._replace(tick=start), key)
        if (average := state.average) is not None:
            begun = clock.tick > clock.horizon - clock.ticks_of(settings.averaged_share)
            average = select(begun, average.including(learner.actor), Mean(learner.actor, jnp.int32(0)))
        return state._replace(learner=learner, average=average), metrics

    def _run_epochs(self, state: PPOState, blocks: Any, clock: Clock, key: Array) -> tuple[PPOTrainState, Metrics]:
        settings, rate_scale = self.settings, 1.0 if state.plateau is None else state.plateau.rate_scale
        # With a memory, what is shuffled is each copy's whole block.
        length = settings.rollout_ticks if self.recurrent else 1
        shuffle = Shuffle.sample(key, settings.epochs, self.block_rows // length, blocks)
        size = settings.minibatch_steps // length

        def update(index: Array, carry: tuple[PPOTrainState, Array, Array]) -> tuple[PPOTrainState, Array, Array]:
            (old, stopped, sums), batch = carry, self._minibatch(state, shuffle.rows(index, size))
            gradients, metrics = jax.grad(self._loss, has_aux=True)((old.actor, old.critic), *batch, clock)
            new = self._step_actor(old, gradients[0], clock, rate_scale)
            if settings.target_kl is not None:
                stopped = stopped | (metrics["approx_kl"] > settings.target_kl)
                # The actor's step is undone, but the count of gradients runs on, since seeds share it.
                pending = old.pending and new.pending and old.pending._replace(size=new.pending.size)
                new = select(stopped, old._replace(pending=pending), new)
            critic, optimiser = self.critic_optimiser.step(new.critic, new.critic_optimiser, gradients[1], clock)
            new = new._replace(critic=critic, critic_optimiser=optimiser, updates=new.updates + 1)
            return new, stopped, sums + jnp.stack([metrics[name] for name in self.metrics])

        count, sums = settings.epochs * shuffle.minibatches(size), jnp.zeros(len(self.metrics))
        learner, _, sums = jax.lax.fori_loop(0, count, update, (state.learner, jnp.array(False), sums))
        return learner, dict(zip(self.metrics, sums / count, strict=True))

    def _loss(
        self, networks: tuple[Any, Any], batch: Samples, memories: Memories, clock: Clock
    ) -> tuple[Array, Metrics]:
        settings, (actor, critic) = self.settings, networks
        if self.shares_trunk:
            features = actor.model.trunk(batch.inputs.percept.observation)
            outputs, values = actor.model.mlp.layers[-1](features, exact=False), critic(features)
        else:
            _, outputs = unroll(actor.model, memories.actor, batch.inputs)
            _, values = unroll(critic, memories.critic, batch.inputs)
        loss, metrics = self._actor_loss(actor, batch, outputs, clock)
        returns = batch.value + batch.advantage
        error = value_loss(value=values[..., 0], old_value=batch.value, target=returns, clip=settings.value_clip)
        metrics["value_loss"] = settings.value_weight * error
        metrics["loss"] = loss + metrics["value_loss"]
        return metrics["loss"], metrics

    def _actor_loss(self, actor: Actor, batch: Samples, outputs: Array, clock: Clock) -> tuple[Array, Metrics]:
        settings, distribution = self.settings, actor.distribution(outputs, batch.inputs.percept.action_mask)
        log_ratio = distribution.log_prob(batch.action) - batch.log_prob
        ratio, advantages = jnp.exp(log_ratio), batch.advantage
        if settings.normalise_advantages:
            advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        metrics = {
            "policy_loss": clipped_policy_loss(ratio=ratio, advantage=advantages, clip=settings.clip),
            "entropy": distribution.entropy().mean(),
            "approx_kl": (ratio - 1 - log_ratio).mean(),
            "clip_fraction": (jnp.abs(ratio - 1) > settings.clip).mean(),
        }
        entropy_coef = settings.entropy_bonus * clock.ramp(1.0, settings.final_entropy_share)
        return metrics["policy_loss"] - entropy_coef * metrics["entropy"], metrics

    def _step_actor(self, learner: PPOTrainState, gradients: Actor, clock: Clock, rate_scale: Any) -> PPOTrainState:
        def step(carry: tuple, gradients: Actor) -> tuple:
            return self.actor_optimiser.step(carry[0], carry[1], gradients, clock, rate_scale)

        carry, pending = (learner.actor, learner.actor_optimiser), learner.pending
        if pending is None:
            actor, optimiser = step(carry, gradients)
        else:
            mean, count = pending.including(gradients)
            due = shared(count) >= self.settings.accumulate << phase_at(clock, self.settings.batch_doublings)
            actor, optimiser = when(due, lambda carry: step(carry, mean), carry)
            pending = Mean(mean, jnp.where(due, 0, count))
        return learner._replace(actor=actor, actor_optimiser=optimiser, pending=pending)

    def _minibatch(self, state: PPOState, rows: Int[Array, " size"]) -> tuple[Samples, Memories]:
        """Samples, and the memories before them. With a memory, `rows` count sequences: one a copy in each block."""
        if state.learner_carry is None:
            return state.samples.read(rows), Memories()
        envs, ticks = self.settings.envs, jnp.arange(self.settings.rollout_ticks)[:, None]
        steps = rows // envs * self.block_rows + ticks * envs + rows % envs
        return state.samples.read(steps), state.learner_carry.starts.read(rows)

    def compute_advantages(self, state: PPOState, blocks: Any) -> PPOState:
        """Fills `samples`: one-step errors forwards through the blocks, then GAE backwards."""
        settings, rows = self.settings, self.block_rows

        def forward(block: Array, new: PPOState) -> PPOState:
            flat: Transition = state.rollout.read_block(block, rows)
            steps, carry = self._by_tick(flat), new.learner_carry
            scale, rewards = new.reward_scale, steps.after.reward
            if settings.normalise_rewards:
                scale, rewards = scale.normalise(rewards, steps.before.first, settings.gamma)
            samples, memories = self._td_errors(state, carry, steps, rewards)
            if carry is not None:
                carry = LearnerCarry(memories, steps.action[-1], carry.starts.write_block(block, carry.memories))
            if settings.normalise_observations and not settings.scales_observations:
                new = new._replace(normaliser=new.normaliser.including(flat.before.observation, whole_rollout=True))
            samples, plateau = new.samples.write_block(block, samples), new.plateau and new.plateau.including(steps)
            return new._replace(samples=samples, reward_scale=scale, plateau=plateau, learner_carry=carry)

        def backward(done: Array, carry: tuple[Table, Array]) -> tuple[Table, Array]:
            (table, later), block = carry, blocks - 1 - done
            samples: Samples = table.read_block(block, rows)
            errors, first = self._by_tick((samples.advantage, samples.inputs.percept.first))
            decay = settings.gamma * settings.gae_lambda
            if settings.rewards.end_at_lost_life:
                decay *= ~self._by_tick(state.rollout.read_block(block, rows).terminated)
            later, advantages = generalised_advantages(errors=errors, first=first, decay=decay, later=later)
            return table.write_block(block, samples._replace(advantage=advantages.ravel())), later

        new = jax.lax.fori_loop(0, blocks, forward, state)
        samples, _ = jax.lax.fori_loop(0, blocks, backward, (new.samples, jnp.zeros(settings.envs)))
        return new._replace(samples=samples)

    def _td_errors(
        self, state: PPOState, carry: LearnerCarry | None, steps: Transition, rewards: Float[Array, "time envs"]
    ) -> tuple[Samples, Memories]:
        """Flat samples whose advantages are still one-step errors, and the memories after them."""
        actor, critic, memories = state.learner.actor, self.whole_critic(state), carry.memories if carry else Memories()
        previous = jnp.roll(steps.action, 1, axis=0).at[0].set(carry.action) if carry else steps.action
        before = normalised(RecurrentInput(steps.before, previous), state.normaliser)
        after = normalised(RecurrentInput(steps.after, steps.action), state.normaliser)
        actor_memory, outputs = unroll(actor.model, memories.actor, before if carry else _flat(before))
        if isinstance(critic, Recurrent):

            def step(memory: Any, inputs: tuple[RecurrentInput, RecurrentInput]) -> tuple[Any, tuple[Array, Array]]:
                """The next value branches off, since after a time limit the next step is another episode's."""
                memory, value = critic.step(memory, inputs[0])
                return memory, (value, critic.step(memory, inputs[1])[1])

            critic_memory, both = jax.lax.scan(step, memories.critic, (before, after))
        else:
            critic_memory, both = None, [critic(_flat(inputs).percept.observation) for inputs in (before, after)]
        values, next_values = map(jnp.ravel, both)
        before, steps, gamma = _flat(before), _flat(steps), self.settings.gamma
        errors = td_errors(
            rewards=rewards.ravel(), values=values, next_values=next_values, terminated=steps.terminated, gamma=gamma
        )
        distribution = actor.distribution(outputs.reshape(self.block_rows, -1), steps.before.action_mask)
        samples = Samples(before, steps.action, distribution.log_prob(steps.action), values, errors)
        return samples, Memories(actor_memory, critic_memory)

    def whole_critic(self, state: PPOState) -> Model | Recurrent:
        model, critic = state.learner.actor.model, state.learner.critic
        return eqx.tree_at(lambda each: each.mlp.layers[-1], model, critic) if self.shares_trunk else critic

    def _by_tick(self, rows: Any) -> Any:
        return jax.tree.map(lambda leaf: leaf.reshape(-1, self.settings.envs, *leaf.shape[1:]), rows)

    def init(self, key: PRNGKeyArray) -> PPOState:
        settings, spaces, zero = self.settings, self.spaces, jnp.int32(0)
        actor_key, critic_key = jax.random.split(key)
        model = self._model("actor", flat_width(spaces.action), actor_key, _ACTOR_OUTPUT_GAIN)
        actor = Actor(model, spaces.action, settings.initial_std)
        if self.shares_trunk and isinstance(model, Feedforward):
            critic: Any = Dense(len(model.mlp.layers[-1].weight), 1, "orthogonal", 1.0, critic_key)
        else:
            critic = self._model("critic", 1, critic_key, 1.0)
        optimisers = self.actor_optimiser.init(actor), self.critic_optimiser.init(critic)
        accumulates = settings.accumulate > 1 or settings.batch_doublings
        pending = Mean(jax.tree.map(jnp.zeros_like, actor), zero) if accumulates else None
        normaliser, blank = Normaliser.of_settings(spaces, settings), blank_transition(spaces)
        actor_carry, learner_carry = ActorPolicy(actor, normaliser).blank_memory(settings.envs), None
        if actor_carry is not None and isinstance(critic, Recurrent):
            memories = Memories(actor_carry.state, critic.memory.blank(settings.envs))
            starts = Table.of(memories).blank(settings.envs << settings.rollout_doublings)
            learner_carry = LearnerCarry(memories, actor_carry.action, starts)
        inputs = normalised(RecurrentInput(blank.before, blank.action), normaliser)
        return PPOState(
            PPOTrainState(actor, critic, *optimisers, pending, zero),
            Table.empty(blank, self.block_rows << settings.rollout_doublings),
            Table.empty(Samples(inputs, blank.action, *jnp.zeros(3)), self.block_rows << settings.rollout_doublings),
            normaliser,
            RewardScale.start(settings.envs, spaces.rules),
            None if settings.plateau_share is None else Plateau.start(settings.envs),
            actor_carry,
            learner_carry,
            None if settings.averaged_share is None else Mean(actor, zero),
        )

    def _model(self, name: str, outputs: int, key: PRNGKeyArray, gain: float) -> Model | Recurrent:
        shape = getattr(self.settings, name)
        if self.recurrent and isinstance(shape, Network):
            return recurrent_mlp(self.spaces, outputs, shape, self.settings, self.parts, key, gain)
        return build_model(self.parts.get(name), self.spaces, outputs, shape, key, gain)

    def start_from(self, state: PPOState, source: PPOState) -> PPOState:
        """The scale of rewards comes too, since the critic's values are in its units."""
        actor = self.final_policy(source).actor
        return state._replace(
            learner=state.learner._replace(actor=actor, critic=source.learner.critic),
            normaliser=source.normaliser,
            reward_scale=source.reward_scale._replace(returns=state.reward_scale.returns),
            average=state.average and state.average._replace(value=actor),
        )

    def inherits(self, setting: str) -> bool:
        return is_among(setting, f"actor critic shared_trunk memory inputs initial_std {OBSERVATION_SCALE}")

    def reward_warning(self, largest: float, final: bool) -> str | None:
        settings, remedy = self.settings, "Turn agent.normalise_rewards on."
        return None if settings.normalise_rewards else unscaled_rewards(largest, final, remedy, settings.rewards.clip)

    def working_bytes(self) -> int:
        models = (self.settings.actor, self.settings.critic)
        remembering = 4 * self.settings.minibatch_steps * working_floats(self.settings.memory)
        return sum(working_bytes(model, self.spaces, self.block_rows) + remembering for model in models)

    def updates(self, state: PPOState) -> Int[Array, ""]:
        return state.learner.updates

    def final_policy(self, state: PPOState) -> ActorPolicy:
        return ActorPolicy(state.learner.actor if state.average is None else state.average.value, state.normaliser)

    def policies(self, state: PPOState) -> dict[str, Policy]:
        return named_policies(self.final_policy(state), self.settings.actor)

    def status(self, state: PPOState, clock: Clock) -> Status:
        return Status({} if state.plateau is None else {"rate_scale": state.plateau.rate_scale}, {})

    def measurements(self, context: EvalContext) -> Tables:
        wanted = self.recurrent and self.settings.gradients_through_time
        return gradients_through_time.measure(context) if wanted else {}

    def outputs(self, context: EvalContext) -> Outputs:
        return tree_outputs(context) | gradients_through_time.outputs(context)


def _flat(steps: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), steps)
