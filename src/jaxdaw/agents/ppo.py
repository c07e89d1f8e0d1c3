"""PPO (Schulman et al. 2017): collect a rollout, compute its advantages, and pass over it in minibatches.

Plain PPO comes first, from `act` to `_update`. The networks and the options that are off by default follow it.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, Shaped

from jaxdaw.agents.common.fine_tuning import OBSERVATION_SCALE, is_among
from jaxdaw.agents.common.hooks import Status, unscaled_rewards
from jaxdaw.agents.common.pace import RolloutPace
from jaxdaw.agents.common.protocol import Metrics
from jaxdaw.agents.diagnostics import gradients_through_time
from jaxdaw.agents.diagnostics.trees import tree_outputs
from jaxdaw.agents.ppo_options import accumulation, recurrence
from jaxdaw.agents.ppo_options.recurrence import LearnerCarry, Memories
from jaxdaw.core.clock import Clock
from jaxdaw.core.normalisation import Mean, Normaliser, RewardScale, RunningMeanStd
from jaxdaw.core.optimiser import OptimiserState, ScheduledOptimiser
from jaxdaw.core.outputs import EvalContext, Outputs, Tables
from jaxdaw.core.plateau import Plateau
from jaxdaw.core.returns import generalised_advantages, td_errors
from jaxdaw.core.rollouts import Shuffle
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
Critic = Model | Recurrent

# A small last layer makes the first policy nearly uniform.
_ACTOR_OUTPUT_GAIN = 0.01
# An advantage of more standard deviations than this widens its own clip in proportion.
_USUAL_ADVANTAGE = 3


class Samples(NamedTuple):
    """Steps of a rollout, as the networks that collected them saw them."""

    inputs: RecurrentInput
    action: Shaped[Array, "*batch size"]
    log_prob: Float[Array, "*batch"]
    value: Float[Array, "*batch"]
    advantage: Float[Array, "*batch"]


class PPOTrainState(NamedTuple):
    """The part of the state that an update changes."""

    actor: Actor
    critic: Critic
    actor_optimiser: OptimiserState
    critic_optimiser: OptimiserState
    pending: Mean | None
    """The mean of the actor's gradients since its last step, if gradients accumulate."""
    updates: Int[Array, ""]


class PPOState(NamedTuple):
    """One seed's state. Each of the last five fields belongs to an option, and is `None` without it."""

    learner: PPOTrainState
    rollout: Table
    """The transitions collected so far, with a row for each copy of the environment at each tick."""
    samples: Table
    """The latest whole rollout, as `Samples`."""
    normaliser: Normaliser
    """The statistics move only after a rollout is used, so that learning sees observations just as acting did."""
    reward_scale: RewardScale
    advantages: RunningMeanStd | None
    """The moments of all advantages so far."""
    plateau: Plateau | None
    actor_carry: ActorCarry | None
    learner_carry: LearnerCarry | None
    average: Mean | None
    """The mean of the actor's weights over the last rounds. Until those begin, it is the actor itself."""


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


class PPOAgent:
    """PPO with an actor and a critic, each of which has its own optimiser."""

    metrics = ("loss", "policy_loss", "value_loss", "entropy", "approx_kl", "clip_fraction")

    def __init__(self, settings: PPO, spaces: Spaces, parts: Mapping[str, Any]) -> None:
        self.settings = settings
        self.spaces = spaces
        self.parts = parts
        self.pace = RolloutPace(settings)
        self.actor_optimiser = ScheduledOptimiser.of(settings.actor_optimiser, parts, settings.actor)
        self.critic_optimiser = ScheduledOptimiser.of(settings.critic_optimiser, parts, settings.critic)
        self.block_rows = settings.rollout_ticks * settings.envs
        self.recurrent = _is_recurrent(settings, parts)
        self.shares_trunk = settings.can_share_trunk(parts) and settings.shared_trunk

    # Plain PPO.

    def act(self, state: PPOState, percept: Percept, clock: Clock, key: PRNGKeyArray) -> tuple[PPOState, Array]:
        """Samples an action for each copy of the environment."""
        policy = ActorPolicy(state.learner.actor, state.normaliser)
        carry, action = policy(state.actor_carry, percept, key)
        return state._replace(actor_carry=carry), action

    def observe(self, state: PPOState, transitions: Transition, clock: Clock) -> PPOState:
        """Writes one tick's transitions into the rollout."""
        ticks_collected = clock.tick - self.pace.rollout_at(clock).start
        rows = ticks_collected * clock.envs + jnp.arange(clock.envs)
        transitions = preprocess_transition(transitions, self.settings.rewards)
        return state._replace(rollout=state.rollout.write(rows, transitions))

    def learn(self, state: PPOState, clock: Clock, key: PRNGKeyArray) -> tuple[PPOState, Metrics]:
        """Learns from the rollout that has just ended.

        A rollout is one block of `rollout_ticks` ticks. It has more blocks only if `rollout_doublings` makes it grow.
        """
        start, blocks = self.pace.rollout_at(clock.back(1))
        # Schedules are read at the rollout's start, so that a rate which falls to zero wastes no round.
        start_clock = clock._replace(tick=start)
        old_normaliser = state.normaliser
        state = self.compute_advantages(state, blocks)
        state = self._check_plateau(state, start, clock)
        learner, metrics = self._run_epochs(state, blocks, start_clock, key)
        # Statistics that moved under weights that do not would spoil the policy.
        normaliser = select(self.actor_optimiser.may_have_stopped(start_clock), old_normaliser, state.normaliser)
        state = state._replace(learner=learner, normaliser=normaliser)
        return self._average_actor(state, clock), metrics

    def compute_advantages(self, state: PPOState, blocks: Any) -> PPOState:
        """Fills `samples` by generalised advantage estimation: TD errors forwards, then their sums backwards."""
        settings = self.settings

        def forward(block: Int[Array, ""], new: PPOState) -> PPOState:
            flat: Transition = state.rollout.read_block(block, self.block_rows)
            steps = self._by_tick(flat)
            new, rewards = self._scale_rewards(new, steps)
            samples, memories = self._samples_with_td_errors(state, new.learner_carry, steps, rewards)
            new = self._track_block(new, block, flat, steps, memories)
            return new._replace(samples=new.samples.write_block(block, samples))

        def backward(blocks_done: Int[Array, ""], carry: tuple[PPOState, Array]) -> tuple[PPOState, Array]:
            new, later = carry
            block = blocks - 1 - blocks_done
            samples: Samples = new.samples.read_block(block, self.block_rows)
            errors = self._by_tick(samples.advantage)
            first = self._by_tick(samples.inputs.percept.first)
            decay = settings.gamma * settings.gae_lambda
            if settings.rewards.end_at_lost_life:
                # A lost life ends the sum, although no new episode starts.
                decay *= ~self._by_tick(state.rollout.read_block(block, self.block_rows).terminated)
            later, advantages = generalised_advantages(errors=errors, first=first, decay=decay, later=later)
            table = new.samples.write_block(block, samples._replace(advantage=advantages.ravel()))
            moments = None if new.advantages is None else new.advantages.including(advantages.ravel())
            return new._replace(samples=table, advantages=moments), later

        new = jax.lax.fori_loop(0, blocks, forward, state)
        new, _ = jax.lax.fori_loop(0, blocks, backward, (new, jnp.zeros(settings.envs)))
        return new

    def _samples_with_td_errors(
        self, state: PPOState, carry: LearnerCarry | None, steps: Transition, rewards: Float[Array, "time envs"]
    ) -> tuple[Samples, Memories]:
        """Returns a block's samples, whose advantages are still one-step errors, and the memories after it."""
        actor = state.learner.actor
        critic: Any = self.whole_critic(state)
        before = normalised(RecurrentInput(steps.before, recurrence.previous_actions(carry, steps)), state.normaliser)
        after = normalised(RecurrentInput(steps.after, steps.action), state.normaliser)
        if carry is None:
            _, outputs = unroll(actor.model, None, _flat(before))
            values = critic(_flat(before).percept.observation)
            next_values = critic(_flat(after).percept.observation)
            memories = Memories()
        else:
            outputs, values, next_values, memories = recurrence.replay_block(actor, critic, carry, before, after)

        values = values.ravel()
        next_values = next_values.ravel()
        before = _flat(before)
        steps = _flat(steps)
        errors = td_errors(
            rewards=rewards.ravel(),
            values=values,
            next_values=next_values,
            terminated=steps.terminated,
            gamma=self.settings.gamma,
        )
        distribution = actor.distribution(outputs.reshape(self.block_rows, -1), steps.before.action_mask)
        log_prob = distribution.log_prob(steps.action)
        return Samples(inputs=before, action=steps.action, log_prob=log_prob, value=values, advantage=errors), memories

    def _loss(
        self, networks: tuple[Actor, Critic], batch: Samples, memories: Memories, state: PPOState, clock: Clock
    ) -> tuple[Float[Array, ""], Metrics]:
        """Returns the clipped policy loss, less a bonus for entropy, plus the critic's loss."""
        settings = self.settings
        actor, critic = networks
        outputs, values = self._outputs_and_values(actor, critic, batch.inputs, memories)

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

    def _run_epochs(
        self, state: PPOState, blocks: Any, clock: Clock, key: PRNGKeyArray
    ) -> tuple[PPOTrainState, Metrics]:
        """Passes over the shuffled samples `epochs` times, with one update for each minibatch."""
        settings = self.settings
        # Without a memory single steps are shuffled, and with one each copy's whole block.
        sequence_steps = settings.rollout_ticks if self.recurrent else 1
        shuffle = Shuffle.sample(key, settings.epochs, self.block_rows // sequence_steps, blocks)
        size = settings.minibatch_steps // sequence_steps

        def learn_from_minibatch(index: Int[Array, ""], carry: tuple) -> tuple[PPOTrainState, Array, Array]:
            learner, stopped, sums = carry
            learner, stopped, metrics = self._update(state, learner, stopped, shuffle.rows(index, size), clock)
            return learner, stopped, sums + jnp.stack([metrics[name] for name in self.metrics])

        count = settings.epochs * shuffle.minibatches(size)
        sums = jnp.zeros(len(self.metrics))
        learner, _, sums = jax.lax.fori_loop(0, count, learn_from_minibatch, (state.learner, jnp.array(False), sums))
        return learner, dict(zip(self.metrics, sums / count, strict=True))

    def _update(
        self, state: PPOState, old: PPOTrainState, stopped: Bool[Array, ""], rows: Int[Array, " size"], clock: Clock
    ) -> tuple[PPOTrainState, Bool[Array, ""], Metrics]:
        """Steps the actor and the critic on one minibatch. The actor is `stopped` once it has passed `target_kl`."""
        batch, memories = self._minibatch(state, rows)
        gradients, metrics = jax.grad(self._loss, has_aux=True)((old.actor, old.critic), batch, memories, state, clock)
        actor_gradients, critic_gradients = gradients

        new = self._step_actor(old, actor_gradients, clock, _rate_scale(state))
        if self.settings.target_kl is not None:
            stopped = stopped | (metrics["approx_kl"] > self.settings.target_kl)
            new = _undo_actor_step(stopped, old, new)

        critic, optimiser = self.critic_optimiser.step(new.critic, new.critic_optimiser, critic_gradients, clock)
        return new._replace(critic=critic, critic_optimiser=optimiser, updates=new.updates + 1), stopped, metrics

    # The networks and the first state.

    def init(self, key: PRNGKeyArray) -> PPOState:
        settings = self.settings
        spaces = self.spaces
        actor, critic = self._build_networks(key)
        learner = PPOTrainState(
            actor=actor,
            critic=critic,
            actor_optimiser=self.actor_optimiser.init(actor),
            critic_optimiser=self.critic_optimiser.init(critic),
            pending=accumulation.init(actor, settings),
            updates=jnp.int32(0),
        )
        normaliser = Normaliser.of_settings(spaces, settings)
        blank = blank_transition(spaces)
        actor_carry = ActorPolicy(actor, normaliser).blank_memory(settings.envs)
        learner_carry = recurrence.init(actor_carry, critic, settings)
        inputs = normalised(RecurrentInput(blank.before, blank.action), normaliser)
        zero = jnp.zeros(())
        blank_sample = Samples(inputs=inputs, action=blank.action, log_prob=zero, value=zero, advantage=zero)
        most_rows = self.block_rows * 2**settings.rollout_doublings
        return PPOState(
            learner=learner,
            rollout=Table.empty(blank, most_rows),
            samples=Table.empty(blank_sample, most_rows),
            normaliser=normaliser,
            reward_scale=RewardScale.start(settings.envs, spaces.rules, centred=settings.centres_rewards),
            advantages=RunningMeanStd.empty() if settings.scales_advantages else None,
            plateau=None if settings.plateau_share is None else Plateau.start(settings.envs),
            actor_carry=actor_carry,
            learner_carry=learner_carry,
            average=None if settings.averaged_share is None else Mean(actor, jnp.int32(0)),
        )

    def _build_networks(self, key: PRNGKeyArray) -> tuple[Actor, Any]:
        """Builds the actor and the critic. A shared trunk belongs to the actor, and the critic is then one layer."""
        actor_key, critic_key = jax.random.split(key)
        model = self._build_model("actor", flat_width(self.spaces.action), actor_key, _ACTOR_OUTPUT_GAIN)
        actor = Actor(model, self.spaces.action, self.settings.initial_std)
        if self.shares_trunk and isinstance(model, Feedforward):
            trunk_width = len(model.mlp.layers[-1].weight)
            return actor, Dense(trunk_width, 1, initialiser="orthogonal", gain=1.0, key=critic_key)
        return actor, self._build_model("critic", 1, critic_key, 1.0)

    def _build_model(self, name: str, outputs: int, key: PRNGKeyArray, output_gain: float) -> Model | Recurrent:
        network = getattr(self.settings, name)
        if self.recurrent and isinstance(network, Network):
            return recurrent_mlp(
                self.spaces, outputs, network, agent=self.settings, parts=self.parts, key=key, output_gain=output_gain
            )
        return build_model(self.parts.get(name), self.spaces, outputs, network, key=key, output_gain=output_gain)

    def _outputs_and_values(
        self, actor: Any, critic: Any, inputs: RecurrentInput, memories: Memories
    ) -> tuple[Float[Array, "*batch outputs"], Float[Array, "*batch 1"]]:
        """Passes a minibatch through both networks, and through a shared trunk only once."""
        if self.shares_trunk:
            features = actor.model.trunk(inputs.percept.observation)
            return actor.model.mlp.layers[-1](features, exact=False), critic(features)
        _, outputs = unroll(actor.model, memories.actor, inputs)
        _, values = unroll(critic, memories.critic, inputs)
        return outputs, values

    def whole_critic(self, state: PPOState) -> Critic:
        """Returns the critic as a network from observations to values, with any shared trunk included."""
        if not self.shares_trunk:
            return state.learner.critic
        return eqx.tree_at(lambda model: model.mlp.layers[-1], state.learner.actor.model, state.learner.critic)

    def _by_tick(self, rows: Any) -> Any:
        """Splits the rows of a block into the axes time and copy."""
        return jax.tree.map(lambda leaf: leaf.reshape(-1, self.settings.envs, *leaf.shape[1:]), rows)

    # The options: normalisation, a memory, accumulated gradients, plateaus and averaging.

    def _scale_rewards(self, state: PPOState, steps: Transition) -> tuple[PPOState, Float[Array, "time envs"]]:
        if not self.settings.normalise_rewards:
            return state, steps.after.reward
        scale, rewards = state.reward_scale.normalise(steps, self.settings.gamma)
        if (clip := self.settings.scaled_reward_clip) is not None:
            rewards = rewards.clip(-clip, clip)
        return state._replace(reward_scale=scale), rewards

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

    def _track_block(
        self, state: PPOState, block: Int[Array, ""], flat: Transition, steps: Transition, memories: Memories
    ) -> PPOState:
        """Moves the memories and the running statistics past one block, which is given both `flat` and by tick."""
        if state.learner_carry is not None:
            state = state._replace(learner_carry=state.learner_carry.after_block(block, memories, steps.action[-1]))
        if self.settings.normalise_observations and not self.settings.scales_observations:
            state = state._replace(normaliser=state.normaliser.including(flat.before.observation, whole_rollout=True))
        if state.plateau is not None:
            state = state._replace(plateau=state.plateau.including(steps))
        return state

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

    def _check_plateau(self, state: PPOState, rollout_start: Any, clock: Clock) -> PPOState:
        """Lowers the actor's learning rate if a check fell in this rollout, and returns have stopped rising."""
        if state.plateau is None:
            return state
        settings = self.settings
        period = jnp.maximum(clock.ticks_of(settings.plateau_share), 1)
        due = clock.tick // period > rollout_start // period
        plateau = state.plateau.checked(due, patience=settings.plateau_patience, factor=settings.plateau_factor)
        return state._replace(plateau=plateau)

    def _average_actor(self, state: PPOState, clock: Clock) -> PPOState:
        """Adds the actor's weights to their mean, during the last `averaged_share` of the run."""
        if state.average is None:
            return state
        actor = state.learner.actor
        begun = clock.tick > clock.horizon - clock.ticks_of(self.settings.averaged_share)
        return state._replace(average=select(begun, state.average.including(actor), Mean(actor, jnp.int32(0))))

    # What a run asks of the agent besides learning.

    def final_policy(self, state: PPOState) -> ActorPolicy:
        """Returns the policy that is evaluated and saved, whose actor is the averaged one if there is that."""
        actor = state.learner.actor if state.average is None else state.average.value
        return ActorPolicy(actor, state.normaliser.ignoring_constants())

    def policies(self, state: PPOState) -> dict[str, Policy]:
        return named_policies(self.final_policy(state), self.settings.actor)

    def updates(self, state: PPOState) -> Int[Array, ""]:
        return state.learner.updates

    def start_from(self, state: PPOState, source: PPOState) -> PPOState:
        """Takes the source's networks and statistics. The critic's values are in the units of its scale of rewards."""
        actor = self.final_policy(source).actor
        return state._replace(
            learner=state.learner._replace(actor=actor, critic=source.learner.critic),
            normaliser=source.normaliser,
            reward_scale=state.reward_scale.starting_from(source.reward_scale),
            average=None if state.average is None else state.average._replace(value=actor),
        )

    def inherits(self, setting: str) -> bool:
        networks = ("actor", "critic", "shared_trunk", "memory", "inputs", "initial_std")
        return is_among(setting, *networks, *OBSERVATION_SCALE)

    def check(self, clock: Clock) -> None:
        accumulation.require_a_step(self.settings, clock, "agent")

    def reward_warning(self, largest: float, final: bool) -> str | None:
        if self.settings.normalise_rewards:
            return None
        return unscaled_rewards(largest, final, "Turn agent.normalise_rewards on.", self.settings.rewards.clip)

    def working_bytes(self) -> int:
        settings = self.settings
        memory_bytes = 4 * settings.minibatch_steps * working_floats(settings.memory)
        actor_bytes = working_bytes(settings.actor, self.spaces, self.block_rows)
        critic_bytes = working_bytes(settings.critic, self.spaces, self.block_rows)
        return actor_bytes + critic_bytes + 2 * memory_bytes

    def status(self, state: PPOState, clock: Clock) -> Status:
        gauges = {} if state.plateau is None else {"rate_scale": state.plateau.rate_scale}
        return Status(gauges, {})

    def measurements(self, context: EvalContext) -> Tables:
        if self.recurrent and self.settings.gradients_through_time:
            return gradients_through_time.measure(context)
        return {}

    def outputs(self, context: EvalContext) -> Outputs:
        return tree_outputs(context) | gradients_through_time.outputs(context)


def _is_recurrent(settings: PPO, parts: Mapping[str, Any]) -> bool:
    """Says whether the networks have a memory, and refuses one that does not go with the rest."""
    recurrent = "memory" in parts or not isinstance(settings.memory, NoMemory)
    if recurrent and ("actor" in parts or "critic" in parts):
        raise InputError("A memory goes inside jaxdaw's own actor and critic. Leave out either it or yours.")
    if "memory" in parts:
        settings.check_for_memory()
    return recurrent


def _rate_scale(state: PPOState) -> Float[Array, ""] | float:
    """Returns the factor by which plateaus have lowered the actor's learning rate."""
    return 1.0 if state.plateau is None else state.plateau.rate_scale


def _undo_actor_step(undo: Bool[Array, ""], old: PPOTrainState, new: PPOTrainState) -> PPOTrainState:
    if old.pending is not None and new.pending is not None:
        # The count of accumulated gradients runs on, since all seeds share it.
        old = old._replace(pending=old.pending._replace(size=new.pending.size))
    return select(undo, old, new)


def _flat(steps: Any) -> Any:
    """Joins the axes time and copy into one."""
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), steps)
