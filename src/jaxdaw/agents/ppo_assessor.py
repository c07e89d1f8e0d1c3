"""Turns PPO's rollout into samples with advantages. That is cheaper a block at a time than tick by tick."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxdaw.agents.ppo_learner import Learner, Memories, Minibatch, Samples
from jaxdaw.agents.recall import normalised
from jaxdaw.core.moments import CLIP, Moments, Normaliser
from jaxdaw.core.plateau import Plateau
from jaxdaw.core.returns import generalised_advantages, returns_so_far, td_errors
from jaxdaw.core.spaces import Spaces
from jaxdaw.core.steps import Cue, Transition, blank_percept, repeated
from jaxdaw.networks.recurrent import Recurrent, unroll
from jaxdaw.replay.table import Table
from jaxdaw.settings.ppo import PPO


class RewardScale(NamedTuple):
    moments: Moments
    returns: Float[Array, " envs"]


class Thread(NamedTuple):
    """What networks with a memory carry from one block to the next."""

    memories: Memories
    action: Array
    starts: Table
    """The memories at the start of each block, for each copy."""


class Assessment(NamedTuple):
    samples: Table
    normaliser: Normaliser
    """It moves only here, after it is used, so that learning sees observations just as acting did."""
    reward_scale: RewardScale
    plateau: Plateau | None
    thread: Thread | None


class Assessor:
    def __init__(self, settings: PPO, spaces: Spaces) -> None:
        self.settings, self.spaces, self.rows = settings, spaces, settings.rollout_ticks * settings.envs

    def init(self, learner: Learner) -> Assessment:
        settings, spaces, action, thread = self.settings, self.spaces, self.spaces.blank_action(), None
        normaliser = Normaliser.of(spaces, settings.normalise_observations)
        if settings.scales_observations:
            normaliser = Normaliser.fixed(spaces, settings.observation_centres, settings.observation_widths)
        if isinstance(learner.actor.model, Recurrent) and isinstance(learner.critic, Recurrent):
            memories = Memories(*(model.memory.blank(settings.envs) for model in (learner.actor.model, learner.critic)))
            starts = Table.empty(jax.tree.map(lambda x: x[0], memories), settings.envs << settings.rollout_doublings)
            thread = Thread(memories, repeated(action, settings.envs), starts)
        sample = Samples(normalised(Cue(blank_percept(spaces), action), normaliser), action, *jnp.zeros(3))
        return Assessment(
            Table.empty(sample, self.rows << settings.rollout_doublings),
            normaliser,
            RewardScale(Moments.empty(), jnp.zeros(settings.envs)),
            None if settings.plateau_share is None else Plateau.start(settings.envs),
            thread,
        )

    def assess(self, last: Assessment, learner: Learner, rollout: Table, blocks: Any) -> Assessment:
        settings = self.settings

        def forward(block: Array, state: Assessment) -> Assessment:
            flat: Transition = rollout.read_block(block, self.rows)
            steps, thread = self._by_tick(flat), state.thread
            scale, rewards = self._scaled_rewards(state.reward_scale, steps)
            samples, memories = self._with_errors(learner, last.normaliser, thread, steps, rewards)
            running = settings.normalise_observations and not settings.scales_observations
            return Assessment(
                state.samples.write_block(block, samples),
                state.normaliser.including(flat.before.observation) if running else state.normaliser,
                scale,
                state.plateau and state.plateau.including(steps),
                thread and Thread(memories, steps.action[-1], thread.starts.write_block(block, thread.memories)),
            )

        def backward(done: Array, carry: tuple[Table, Array]) -> tuple[Table, Array]:
            (table, later), block = carry, blocks - 1 - done
            samples: Samples = table.read_block(block, self.rows)
            errors, first = self._by_tick((samples.advantage, samples.cue.percept.first))
            decay = settings.gamma * settings.gae_lambda
            if settings.rewards.end_at_lost_life:
                decay *= ~self._by_tick(rollout.read_block(block, self.rows).terminated)
            later, advantages = generalised_advantages(errors=errors, first=first, decay=decay, later=later)
            return table.write_block(block, samples._replace(advantage=advantages.ravel())), later

        state = jax.lax.fori_loop(0, blocks, forward, last)
        samples, _ = jax.lax.fori_loop(0, blocks, backward, (state.samples, jnp.zeros(settings.envs)))
        return state._replace(samples=samples)

    def minibatch(self, assessment: Assessment, rows: Int[Array, " size"]) -> Minibatch:
        """With a memory, `rows` count sequences: one for each copy in each block."""
        if assessment.thread is None:
            return assessment.samples.read(rows), Memories()
        envs, ticks = self.settings.envs, jnp.arange(self.settings.rollout_ticks)[:, None]
        steps = rows // envs * self.rows + ticks * envs + rows % envs
        return assessment.samples.read(steps), assessment.thread.starts.read(rows)

    def _with_errors(
        self, learner: Learner, normaliser: Normaliser, thread: Thread | None, steps: Transition, rewards: Array
    ) -> tuple[Samples, Memories]:
        """Flat samples whose advantages are still one-step errors, and the memories after them."""
        previous = jnp.roll(steps.action, 1, axis=0).at[0].set(thread.action) if thread else steps.action
        before, after = (
            normalised(cue, normaliser) for cue in (Cue(steps.before, previous), Cue(steps.after, steps.action))
        )
        critic, memories = learner.critic, thread.memories if thread else Memories()
        actor_memory, outputs = unroll(learner.actor.model, memories.actor, before if thread else _flat(before))
        if isinstance(critic, Recurrent):

            def step(state: Any, cues: tuple[Cue, Cue]) -> tuple[Any, tuple[Array, Array]]:
                """The next value branches off, since after a time limit the next step is another episode's."""
                state, value = critic.step(state, cues[0])
                return state, (value, critic.step(state, cues[1])[1])

            critic_memory, values = jax.lax.scan(step, memories.critic, (before, after))
        else:
            critic_memory, values = None, [critic(_flat(cue).percept.observation) for cue in (before, after)]
        (values, next_values), before, steps = map(jnp.ravel, values), _flat(before), _flat(steps)
        errors = td_errors(
            rewards=rewards.ravel(),
            values=values,
            next_values=next_values,
            terminated=steps.terminated,
            gamma=self.settings.gamma,
        )
        log_prob = learner.actor.distribution(outputs.reshape(self.rows, -1), steps.before.action_mask).log_prob(
            steps.action
        )
        return Samples(before, steps.action, log_prob, values, errors), Memories(actor_memory, critic_memory)

    def _scaled_rewards(self, scale: RewardScale, steps: Transition) -> tuple[RewardScale, Float[Array, "time envs"]]:
        rewards, gamma = steps.after.reward, self.settings.gamma
        if not self.settings.normalise_rewards:
            return scale, rewards
        returns = returns_so_far(carried=scale.returns, rewards=rewards, first=steps.before.first, gamma=gamma)
        scale = RewardScale(scale.moments.including(returns.ravel()), returns[-1])
        return scale, jnp.clip(rewards / scale.moments.std, -CLIP, CLIP)

    def _by_tick(self, rows: Any) -> Any:
        return jax.tree.map(lambda leaf: leaf.reshape(-1, self.settings.envs, *leaf.shape[1:]), rows)


def _flat(steps: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), steps)
